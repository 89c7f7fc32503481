//! What a component implements for each window.

pub mod hint_state;
pub mod info;
pub mod module;
pub mod monitoring;

use crate::{Datatype, Group, InsideMpi, OpHandle, Request, Result, Win};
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
pub struct Accumulate<'call> {
    pub origin: Buffer<'call>,
    pub result: Option<Buffer<'call>>,
    pub target: Target<'call>,
    pub op: OpHandle,
}

/// Each address is of one element of the target's type.
#[derive(Clone, Copy)]
pub struct CompareAndSwap<'call> {
    pub origin: usize,
    pub compare: usize,
    pub result: usize,
    pub target: Target<'call>,
}

/// The answer of `MPI_Win_shared_query`.
pub struct Segment {
    pub address: usize,
    pub size: usize,
    pub displacement_unit: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
#[derive(Clone, Copy, Default)]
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

/// The calls that move data. Ranks, counts and types are as the user gave them.
///
/// # Safety
/// The callers of the unsafe methods vouch that the memory they name stays valid for as long as
/// MPI requires of the user.
#[allow(clippy::missing_safety_doc)]
pub trait Communication {
    unsafe fn put(&self, mpi: InsideMpi, origin: Buffer, target: Target) -> Result;
    unsafe fn get(&self, mpi: InsideMpi, result: Buffer, target: Target) -> Result;
    /// With a result, it is `MPI_Get_accumulate`.
    unsafe fn accumulate(&self, mpi: InsideMpi, call: Accumulate) -> Result;
    unsafe fn fetch_and_op(&self, mpi: InsideMpi, call: Accumulate) -> Result;
    unsafe fn compare_and_swap(&self, mpi: InsideMpi, call: CompareAndSwap) -> Result;

    /// Follows the operation of a request call. If that has not finished with its buffers, this
    /// calls `start` and completes the request once it has.
    fn track_request(
        &self,
        mpi: InsideMpi,
        rank: i32,
        fetches: bool,
        start: impl FnOnce() -> Result<Request>,
    ) -> Result;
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
}

pub trait Window:
    Communication + ActiveTarget + PassiveTarget + Shortcuts + Sync + Sized + 'static
{
    fn shared_query(&self, rank: i32) -> Result<Segment>;
    /// # Safety
    /// The memory must stay valid until it is detached.
    unsafe fn attach(&self, mpi: InsideMpi, base: usize, size: usize) -> Result;
    fn detach(&self, mpi: InsideMpi, base: usize) -> Result;

    /// The window is dropped if this succeeds. One that is still alive when MPI finalizes is dropped
    /// without this call.
    fn free(&self, mpi: InsideMpi) -> Result;

    /// Called once, as soon as `win` holds this window.
    fn on_installed(&self, win: Win);

    /// Follows that, just before the user gets the window.
    fn on_ready(&mut self, win: Win);

    /// Follows a successful [`Self::free`].
    fn on_freed(&mut self, win: Win);

    /// What hints are asked of: this window, or the one that it wraps.
    fn innermost(&self) -> &dyn Any;

    /// Whether errors are printed even though the program handles them.
    fn is_verbose(&self) -> bool;
}

/// The commonest calls, tried first and without a stack frame. Each either does the whole call and
/// returns true, or does nothing and leaves it to [`Window`]. None may panic.
///
/// # Safety
/// As for [`Communication`].
#[allow(clippy::missing_safety_doc)]
pub trait Shortcuts {
    /// Asked once. Without shortcuts, every call takes the full path.
    fn has_shortcuts(&self) -> bool;

    unsafe fn try_put(&self, origin: Buffer, target: Target) -> bool;
    unsafe fn try_get(&self, result: Buffer, target: Target) -> bool;
    /// Takes only predefined types, so that it serves fetch-and-op too.
    unsafe fn try_accumulate(&self, call: Accumulate) -> bool;
    unsafe fn try_compare_and_swap(&self, call: CompareAndSwap) -> bool;
    fn try_flush(&self, rank: i32, scope: FlushScope) -> bool;
    fn try_flush_all(&self, scope: FlushScope) -> bool;

    /// Whether a request call on `rank` may try its operation's shortcut, which finishes at once.
    fn may_skip_tracking(&self, rank: i32) -> bool;
}
