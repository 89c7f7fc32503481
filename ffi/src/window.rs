//! What a component implements for each window.

use crate::{Datatype, Group, OpHandle, Request, Result, Win};
use std::ffi::{CStr, c_int};

/// Memory of the calling process. The address is zero for `MPI_BOTTOM`.
#[derive(Clone, Copy)]
pub struct Buffer<'call> {
    pub address: usize,
    pub count: i32,
    pub datatype: Datatype<'call>,
}

/// Memory in a window.
#[derive(Clone, Copy)]
pub struct Target<'call> {
    pub rank: i32,
    pub displacement: isize,
    pub count: i32,
    pub datatype: Datatype<'call>,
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
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Origin,
    Target,
}

/// `MPI_MODE_*` flags.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Assertions(c_int);

impl Assertions {
    pub fn no_check(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn no_succeed(self) -> bool {
        self.0 & 16 != 0
    }
}

/// The calls on a window. Ranks, counts and types are as the user gave them.
///
/// # Safety
/// The callers of the unsafe methods vouch that the memory they name stays valid for as long as
/// MPI requires of the user.
#[allow(clippy::missing_safety_doc)]
pub trait Window: Shortcuts + Sync + Sized + 'static {
    unsafe fn put(&self, origin: Buffer, target: Target) -> Result;
    unsafe fn get(&self, result: Buffer, target: Target) -> Result;
    unsafe fn accumulate(
        &self,
        origin: Buffer,
        result: Option<Buffer>,
        target: Target,
        op: OpHandle,
    ) -> Result;
    unsafe fn fetch_and_op(
        &self,
        origin: Buffer,
        result: Buffer,
        target: Target,
        op: OpHandle,
    ) -> Result;
    unsafe fn compare_and_swap(
        &self,
        new: usize,
        compare: usize,
        result: usize,
        target: Target,
    ) -> Result;

    /// Follows the operation of a request call. If that has not finished with its buffers, this
    /// calls `start` and completes the request once it has.
    fn track(&self, rank: i32, fetches: bool, start: impl FnOnce() -> Result<Request>) -> Result;

    fn fence(&self, assertions: Assertions) -> Result;
    fn start(&self, targets: &Group, assertions: Assertions) -> Result;
    fn complete(&self) -> Result;
    fn post(&self, origins: &Group, assertions: Assertions) -> Result;
    fn wait(&self) -> Result;
    fn test(&self) -> Result<bool>;

    fn lock(&self, kind: LockKind, rank: i32, assertions: Assertions) -> Result;
    fn unlock(&self, rank: i32) -> Result;
    fn lock_all(&self, assertions: Assertions) -> Result;
    fn unlock_all(&self) -> Result;
    fn sync(&self) -> Result;
    fn flush(&self, rank: i32, reach: Reach) -> Result;
    fn flush_all(&self, reach: Reach) -> Result;

    fn shared_query(&self, rank: i32) -> Result<Segment>;
    unsafe fn attach(&self, base: usize, size: usize) -> Result;
    fn detach(&self, base: usize) -> Result;

    /// `MPI_Win_free`. The window is dropped if this succeeds. One that is still alive when MPI
    /// finalizes is dropped without this call.
    fn close(&self) -> Result;

    /// Called once, as soon as `win` holds this window.
    fn on_installed(&self, win: Win);

    /// Follows that, just before the user gets the window.
    fn on_ready(&mut self, win: Win);

    /// Follows a successful [`Self::close`].
    fn on_freed(&mut self, win: Win);

    /// The value in effect, if it is not the one requested. There is no window yet for the hints
    /// that are declared during its creation.
    fn overrule_hint(window: Option<&Self>, key: &CStr, requested: &CStr) -> Option<&'static CStr>;

    /// Whether errors are printed even though the program handles them.
    fn is_verbose(&self) -> bool;
}

/// The commonest calls, tried first and without a stack frame. Each either does the whole call and
/// returns true, or does nothing and leaves it to [`Window`]. None may panic.
///
/// # Safety
/// As for [`Window`].
#[allow(clippy::missing_safety_doc)]
pub trait Shortcuts {
    unsafe fn try_put(&self, origin: Buffer, target: Target) -> bool;
    unsafe fn try_get(&self, result: Buffer, target: Target) -> bool;
    /// Takes only predefined types, so that it serves fetch-and-op too.
    unsafe fn try_accumulate(
        &self,
        origin: Buffer,
        result: Option<Buffer>,
        target: Target,
        op: OpHandle,
    ) -> bool;
    unsafe fn try_compare_and_swap(
        &self,
        new: usize,
        compare: usize,
        result: usize,
        target: Target,
    ) -> bool;
    fn try_flush(&self, rank: i32, reach: Reach) -> bool;
    fn try_flush_all(&self, reach: Reach) -> bool;

    /// Whether a request call on `rank` may try its operation's shortcut, which finishes at once.
    fn may_skip_tracking(&self, rank: i32) -> bool;
}
