//! What the program has set for a window without ferry hearing of it.

use crate::library::abi::Handle;
use crate::library::ompi;
use crate::{InsideMpi, Win};
use std::ffi::CStr;

/// Reads a window's name or error handler whenever that is needed.
#[derive(Clone, Copy)]
pub struct WinRef(Handle);

// SAFETY: any thread inside MPI may ask a window for those.
unsafe impl Send for WinRef {}
// SAFETY: likewise.
unsafe impl Sync for WinRef {}

impl WinRef {
    /// # Safety
    /// The result must not be read once the window's module has been dropped.
    pub unsafe fn of(win: Win) -> Self {
        Self(win.0)
    }

    pub fn ends_job_on_error(self) -> bool {
        Win::new(self.0).ends_job_on_error()
    }

    /// Empty if it has none, and while MPI finalizes.
    pub fn name(self, mpi: InsideMpi) -> String {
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
