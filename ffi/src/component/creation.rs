//! A call that creates a window, and the two ways to finish it.

use crate::library::abi::Handle;
use crate::window::module;
use crate::window::monitoring::Monitor;
use crate::{Comm, InsideMpi, Result, Win, Window, error};
use std::ffi::{CString, c_int};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Create = 1,
    Allocate,
    Dynamic,
    Shared,
}

/// The arguments of a call that creates a window.
pub struct Creation<'call> {
    pub mpi: InsideMpi<'call>,
    pub win: Win<'call>,
    pub comm: Comm,
    pub flavor: Flavor,
    /// The user's memory, for [`Flavor::Create`].
    pub base: usize,
    pub size: usize,
    /// Meaningless unless [`Self::check_displacement_unit`] passes.
    pub displacement_unit: i32,
    /// Whether the user gave hints.
    pub has_info: bool,
    /// The kinds of memory that Open MPI has promised the program, such as `mpi,system,cuda`.
    pub memory_kinds: Option<CString>,
    pub(crate) raw: Arguments<'call>,
}

/// What Open MPI passes to `osc_select`, but for the info, of which the window has a copy.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'call> {
    pub win: Win<'call>,
    /// An input for a created window, null for a dynamic one and an output otherwise.
    pub base: *mut usize,
    pub size: usize,
    pub displacement_unit: isize,
    pub comm: Handle,
    pub flavor: c_int,
    /// An output.
    pub model: *mut c_int,
}

/// Shows that the window has its module.
pub struct Created(pub(crate) ());

impl<'call> Creation<'call> {
    /// # Safety
    /// The arguments must be those of the `osc_select` that this thread is in.
    pub(crate) unsafe fn new(raw: Arguments<'call>) -> Self {
        let flavor = [Flavor::Create, Flavor::Allocate, Flavor::Dynamic, Flavor::Shared]
            [raw.flavor as usize - 1];
        let memory_kinds = raw.win.memory_kinds();
        // SAFETY: `comm` is the intracommunicator of the user's call, and `base` is as described.
        unsafe {
            Self {
                mpi: InsideMpi::assume(),
                win: raw.win,
                comm: Comm::new(raw.comm),
                flavor,
                base: if flavor == Flavor::Create { *raw.base } else { 0 },
                size: raw.size,
                displacement_unit: raw.displacement_unit.try_into().unwrap_or(0),
                has_info: raw
                    .win
                    .key_list()
                    .is_some_and(|(_, keys)| keys > memory_kinds.iter().len()),
                memory_kinds,
                raw,
            }
        }
    }

    pub fn has_unit_zero(&self) -> bool {
        self.raw.displacement_unit == 0
    }

    /// 6.0 takes wider units than the attribute `MPI_WIN_DISP_UNIT` can report.
    pub fn check_displacement_unit(&self) -> Result {
        const MOST: isize = i32::MAX as isize;
        match self.raw.displacement_unit {
            1..=MOST => Ok(()),
            unit @ ..=0 => Err(error!(Disp, "the displacement unit is {unit}")),
            unit => Err(error!(Disp, "the displacement unit is {unit}, and the most is {MOST}")),
        }
    }

    /// Makes `window` serve the user's calls. `address` is that of this rank's memory in it.
    pub fn install<W: Window>(&self, window: W, address: usize) -> Created {
        const WIN_UNIFIED: c_int = 0;
        // The window works without it, and the other ranks have theirs by now.
        let monitor = Monitor::of(&self.comm).inspect_err(|error| error.print()).ok().flatten();
        // SAFETY: the window is under construction, and the outputs are valid during the call.
        unsafe {
            module::install(self.win, window, monitor);
            if self.flavor != Flavor::Dynamic {
                *self.raw.base = address;
            }
            *self.raw.model = WIN_UNIFIED;
        }
        Created(())
    }
}
