//! What a component implements for each window.

pub mod hint_state;
pub mod info;
pub mod module;
pub mod monitoring;

use crate::{Datatype, Group, InsideMpi, OpHandle, Request, Result, Win};
use serde::{Deserialize, Serialize};
use std::any::Any;
use std::ffi::c_int;

/// Memory of the calling process. The address is zero for `MPI_BOTTOM`.
#[derive(Clone, Copy)]
pub struct Buffer<'call> {
    pub address: usize,
    pub count: isize,
    pub datatype: Datatype<'call>,
}

/// Memory in a window.
#[derive(Clone, Copy)]
pub struct Target<'call> {
    pub rank: i32,
    pub displacement: isize,
    pub count: isize,
    pub datatype: Datatype<'call>,
}

#[derive(Clone, Copy)]
pub enum CallKind {
    Put,
    Get,
    Accumulate(OpHandle),
    GetAccumulate(OpHandle),
    FetchAndOp(OpHandle),
    /// With the address of the element that it expects.
    CompareAndSwap(usize),
}

/// A call that moves data. Ranks, counts and types are as the user gave them.
#[derive(Clone, Copy)]
pub struct Call<'call> {
    pub kind: CallKind,
    /// A call with one buffer has it as both.
    pub origin: Buffer<'call>,
    pub result: Buffer<'call>,
    pub target: Target<'call>,
}

impl Call<'_> {
    #[inline(always)]
    pub fn fetches(&self) -> bool {
        !matches!(self.kind, CallKind::Put | CallKind::Accumulate(_))
    }
}

/// The answer of `MPI_Win_shared_query`.
pub struct SharedPart {
    pub address: usize,
    pub size: usize,
    pub displacement_unit: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockKind {
    Shared,
    Exclusive,
}

/// Where a flush completes operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushScope {
    Origin,
    Target,
}

/// `MPI_MODE_*` flags.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Assertions(c_int);

impl Assertions {
    pub fn no_check(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn no_precede(self) -> bool {
        self.0 & 2 != 0
    }

    pub fn no_put(self) -> bool {
        self.0 & 4 != 0
    }

    pub fn no_store(self) -> bool {
        self.0 & 8 != 0
    }

    pub fn no_succeed(self) -> bool {
        self.0 & 16 != 0
    }
}

pub type StartRequest<'a> = &'a mut dyn FnMut() -> Result<Request>;

/// A method that begins with `try_` is a shortcut, here and in [`PassiveTarget`]: it is tried first, and
/// without a stack frame. It either does the whole call and returns true, or does nothing. None may panic.
pub trait Communication {
    /// # Safety
    /// The call's buffers must stay valid for as long as MPI requires of the user.
    unsafe fn operate(&self, mpi: InsideMpi, call: Call) -> Result;

    /// # Safety
    /// As for [`Self::operate`].
    unsafe fn try_operate(&self, _call: Call) -> bool {
        false
    }

    /// Whether a request call on `rank` may try its operation's shortcut, which finishes at once.
    fn try_skip_request(&self, _rank: i32) -> bool {
        false
    }

    /// Follows the operation of a request call. If that has not finished with its buffers, this
    /// calls `start` and completes the request once it has.
    fn track_request(&self, mpi: InsideMpi, call: Call, start: StartRequest) -> Result;
}

pub trait ActiveTarget {
    fn fence(&self, mpi: InsideMpi, assertions: Assertions) -> Result;
    fn start(&self, mpi: InsideMpi, targets: &Group, assertions: Assertions) -> Result;
    fn complete(&self, mpi: InsideMpi) -> Result;
    fn post(&self, mpi: InsideMpi, origins: &Group, assertions: Assertions) -> Result;
    fn wait(&self, mpi: InsideMpi) -> Result;
    fn test(&self, mpi: InsideMpi) -> Result<bool>;
}

pub trait PassiveTarget {
    fn lock(&self, mpi: InsideMpi, kind: LockKind, rank: i32, assertions: Assertions) -> Result;
    fn unlock(&self, mpi: InsideMpi, rank: i32) -> Result;
    fn lock_all(&self, mpi: InsideMpi, assertions: Assertions) -> Result;
    fn unlock_all(&self, mpi: InsideMpi) -> Result;
    fn sync(&self, mpi: InsideMpi) -> Result;
    fn flush(&self, mpi: InsideMpi, rank: i32, scope: FlushScope) -> Result;
    fn flush_all(&self, mpi: InsideMpi, scope: FlushScope) -> Result;

    fn try_lock(&self, _kind: LockKind, _rank: i32, _assertions: Assertions) -> bool {
        false
    }
    fn try_unlock(&self, _rank: i32) -> bool {
        false
    }
    fn try_flush(&self, _rank: i32, _scope: FlushScope) -> bool {
        false
    }

    fn try_flush_all(&self, _scope: FlushScope) -> bool {
        false
    }
}

pub trait Window: Communication + ActiveTarget + PassiveTarget + Sync + Sized + 'static {
    fn shared_query(&self, rank: i32) -> Result<SharedPart>;
    /// # Safety
    /// The memory must stay valid until it is detached.
    unsafe fn attach(&self, mpi: InsideMpi, base: usize, size: usize) -> Result;
    fn detach(&self, mpi: InsideMpi, base: usize) -> Result;

    /// The window is dropped if this succeeds. One that is still alive when MPI finalizes is dropped
    /// without this call.
    fn free(&self, mpi: InsideMpi, win: Win) -> Result;

    /// Called once, as soon as `win` holds this window, which then stays where it is.
    fn on_installed(&self, win: Win);

    /// What hints are asked of: this window, or the one that it wraps.
    fn innermost(&self) -> &dyn Any;

    /// Whether errors are printed even though the program handles them.
    fn is_verbose(&self) -> bool;

    /// Asked once. Without shortcuts, every call takes the full path.
    fn has_shortcuts(&self) -> bool;
}
