//! The name that the program has given to a window.

use crate::abi::Handle;
use crate::ompi::ompi;
use crate::{InsideMpi, Win};
use std::ffi::CStr;

/// Reads a window's name whenever it is needed, since ferry does not hear of `MPI_Win_set_name`.
#[derive(Clone, Copy)]
pub struct WinName(Handle);

// SAFETY: any thread inside MPI may ask for a window's name.
unsafe impl Send for WinName {}
// SAFETY: likewise.
unsafe impl Sync for WinName {}

impl WinName {
    /// # Safety
    /// The result must not be read once the window's module has been dropped.
    pub unsafe fn of(win: Win) -> Self {
        Self(win.0)
    }

    /// Empty if it has none, and while MPI finalizes.
    pub fn read(self, mpi: InsideMpi) -> String {
        // Larger than MPI_MAX_OBJECT_NAME.
        let mut text = [0_u8; 256];
        if !mpi.is_finalizing() {
            // SAFETY: the window is live, by `of`, and the buffer is large enough.
            unsafe { (ompi().symbols.PMPI_Win_get_name)(self.0, text.as_mut_ptr().cast(), &mut 0) };
        }
        CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into()
    }
}

impl InsideMpi<'_> {
    /// Whether the call is `MPI_Finalize`, in which other ranks may be gone.
    pub fn is_finalizing(self) -> bool {
        ompi().is_finalizing()
    }
}
