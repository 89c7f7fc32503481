//! Open MPI's window object: its module pointer and error handler.

use crate::library::abi::{self, Handle};
use crate::library::ompi;
use crate::{Error, InsideMpi};
use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A live `MPI_Win`, for the length of one call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Win<'call>(pub(crate) Handle, PhantomData<&'call ()>);

/// A copy of `Ompi::win_tail` that the hot path reads with one load.
static TAIL_OFFSET: AtomicUsize = AtomicUsize::new(0);

impl Win<'_> {
    /// # Safety
    /// It must be a window, and be live whenever the result is used.
    pub(crate) unsafe fn new(handle: Handle) -> Self {
        Self(handle, PhantomData)
    }

    pub(crate) fn learn_layout() {
        // Relaxed: stored while MPI starts, which precedes every window.
        TAIL_OFFSET.store(ompi().win_tail, Ordering::Relaxed);
    }

    pub(crate) fn tail(self) -> *mut abi::WinTail {
        // Relaxed: see `learn_layout`.
        self.0.wrapping_byte_add(TAIL_OFFSET.load(Ordering::Relaxed)).cast()
    }

    /// Whether a window under construction has the expected values in the expected places.
    pub(crate) fn looks_new(self) -> bool {
        // SAFETY: the tail lies inside the window, by the size of its class.
        let tail = unsafe { &*self.tail() };
        tail.errhandler == ompi().symbols.ompi_mpi_errors_are_fatal
            && tail.errhandler_type == abi::ERRHANDLER_TYPE_WIN
            && tail.module.is_null()
    }

    /// The code to return for `error`. Its message is printed if the job is about to end, since Open
    /// MPI's own report of a fatal error is often lost.
    #[cold]
    pub(crate) fn raise(self, error: Error, verbose: bool) -> c_int {
        if verbose || self.ends_job_on_error() {
            error.print();
        }
        error.publish()
    }

    pub(crate) fn ends_job_on_error(self) -> bool {
        // SAFETY: as in `looks_new`.
        let handler = unsafe { (*self.tail()).errhandler };
        handler == ompi().symbols.ompi_mpi_errors_are_fatal
            || Some(handler.addr()) == ompi().errors_abort
    }
}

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
        // SAFETY: the window is live, by `of`.
        unsafe { Win::new(self.0) }.ends_job_on_error()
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
