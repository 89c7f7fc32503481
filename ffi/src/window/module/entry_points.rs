//! The entry points of every call on a window.

use super::timer::Timer;
use super::{Entries, Module, remove};
use crate::CallKind::{self, Accumulate, CompareAndSwap, FetchAndOp, Get, GetAccumulate, Put};
use crate::error::catch_panic;
use crate::library::abi::{self, Handle};
use crate::library::ompi;
use crate::{
    Assertions, Buffer, Call, Datatype, FlushScope, Group, InsideMpi, LockKind, OpHandle, Request,
    Result, Target, Win, Window, error,
};
use ferry_cabi::thread_sanitizer;
use std::ffi::c_int;

/// The type of counts and displacement units, which is all that differs between versions 3 and 4 of
/// the osc interface. A `size_t` count is a negative one that the bindings have not checked if it
/// exceeds `isize::MAX`.
pub trait Integer: Copy + From<i32> + Into<i64> {}
impl Integer for i32 {}
impl Integer for i64 {}

/// Defines the entry points and their table. Each has a body, and perhaps a shortcut that is tried
/// first. Both see the `Module` and the value after `with`, and the body has an `InsideMpi` too.
macro_rules! entry_points {
    ($win:ident, $module:ident, $mpi:ident; $(
        fn $name:ident($($argument:ident: $type:ty),*)
        $(with $call:pat = $value:expr; try $shortcut:block else)? { $($body:tt)* }
    )*) => {
        pub fn table<W: Window, N: Integer, const SHORTCUTS: bool>() -> Entries {
            [$($name::<W, N, SHORTCUTS> as *mut ()),*]
        }

        $(unsafe extern "C" fn $name<W: Window, N: Integer, const SHORTCUTS: bool>(
            $($argument: $type),*
        ) -> c_int {
            #[inline(never)]
            unsafe extern "C" fn in_full<W: Window, N: Integer>($($argument: $type),*) -> c_int {
                // SAFETY: as below.
                unsafe {
                    let $module = (*$win.tail()).module.cast::<Module<W>>();
                    #[allow(unused_variables)]
                    let $mpi = InsideMpi::assume();
                    $(let $call = $value;)?
                    match catch_panic(|| { $($body)* }) {
                        Ok(()) => abi::SUCCESS,
                        Err(error) => $win.raise(error, (*$module).window.is_verbose()),
                    }
                }
            }
            // SAFETY: Open MPI found this function through the module that `install` gave this
            // window, and passes the arguments of the user's call, with valid outputs.
            unsafe {
                $(
                    let $module = (*$win.tail()).module.cast::<Module<W>>();
                    let $call = $value;
                    if SHORTCUTS && $shortcut {
                        return abi::SUCCESS;
                    }
                )?
                let _ignored = if SHORTCUTS { None } else { thread_sanitizer::ignore() };
                let _timer = if SHORTCUTS { None } else { Timer::start(stringify!($name)) };
                in_full::<W, N>($($argument),*)
            }
        })*
    };
}

#[inline(always)]
fn buffer(address: usize, count: impl Integer, datatype: Datatype) -> Buffer {
    Buffer { address, count: count.into() as isize, datatype }
}

#[inline(always)]
fn target(rank: i32, displacement: isize, count: impl Integer, datatype: Datatype) -> Target {
    Target { rank, displacement, count: count.into() as isize, datatype }
}

#[inline(always)]
fn lock_kind(number: c_int) -> Option<LockKind> {
    match number {
        1 => Some(LockKind::Exclusive),
        2 => Some(LockKind::Shared),
        _ => None,
    }
}

/// A call with one buffer.
#[inline(always)]
fn simple<'a>(kind: CallKind, buffer: Buffer<'a>, target: Target<'a>) -> Call<'a> {
    Call { kind, origin: buffer, result: buffer, target }
}

#[inline(always)]
fn fetching<'a>(kind: CallKind, from: Buffer<'a>, result: Buffer<'a>, at: Target<'a>) -> Call<'a> {
    Call { kind, origin: from, result, target: at }
}

/// Each method needs the arguments of the user's call, whose buffers MPI has the user keep valid.
impl<W: Window> Module<W> {
    #[inline(always)]
    unsafe fn operate(&self, mpi: InsideMpi, call: Call) -> Result {
        // SAFETY: the user keeps the buffers valid.
        unsafe { self.window.operate(mpi, call) }?;
        if let Some(monitor) = &self.monitor {
            monitor.record(&{ call });
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn try_request(&self, call: Call, request: *mut Handle) -> bool {
        // SAFETY: the request is an output, and the user keeps the buffers valid.
        unsafe {
            *request = ompi().symbols.ompi_request_empty;
            self.window.try_skip_request(call.target.rank) && self.window.try_operate(call)
        }
    }

    #[inline(always)]
    unsafe fn request(&self, mpi: InsideMpi, win: Win, call: Call, request: &mut Handle) -> Result {
        *request = ompi().symbols.ompi_request_empty;
        // SAFETY: the user keeps the buffers valid.
        unsafe { self.operate(mpi, call) }?;
        self.window.track_request(mpi, call, &mut || {
            let (pending, handle) = Request::start(win, &self.is_live)?;
            *request = handle;
            Ok(pending)
        })
    }
}

// `a`, `n` and `t` are the origin's address, count and type; `ra`, `rn` and `rt` the result's;
// `rank`, `d`, `tn` and `tt` the target's rank, displacement, count and type; `c` the comparand.
entry_points! { win, m, mpi;
    fn shared_query(win: Win, rank: i32, size: *mut usize, unit: *mut N, address: *mut usize) {
        let segment = (*m).window.shared_query(rank)?;
        (*size, *unit, *address) = (segment.size, segment.displacement_unit.into(), segment.address);
        Ok(())
    }
    fn attach(win: Win, base: usize, size: usize) { (*m).window.attach(mpi, base, size) }
    fn detach(win: Win, base: usize) { (*m).window.detach(mpi, base) }
    fn free(win: Win) {
        if !ompi().is_finalizing() {
            (*m).window.free(mpi, win)?;
        }
        remove(m.cast());
        Ok(())
    }

    fn put(a: usize, n: N, t: Datatype, rank: i32, d: isize, tn: N, tt: Datatype, win: Win)
    with call = simple(Put, buffer(a, n, t), target(rank, d, tn, tt));
    try { (*m).window.try_operate(call) } else { (*m).operate(mpi, call) }

    fn get(a: usize, n: N, t: Datatype, rank: i32, d: isize, tn: N, tt: Datatype, win: Win)
    with call = simple(Get, buffer(a, n, t), target(rank, d, tn, tt));
    try { (*m).window.try_operate(call) } else { (*m).operate(mpi, call) }

    fn accumulate(
        a: usize, n: N, t: Datatype, rank: i32, d: isize, tn: N, tt: Datatype, op: OpHandle,
        win: Win
    ) with call = simple(Accumulate(op), buffer(a, n, t), target(rank, d, tn, tt));
    try { (*m).window.try_operate(call) } else { (*m).operate(mpi, call) }

    fn compare_and_swap(a: usize, c: usize, ra: usize, t: Datatype, rank: i32, d: isize, win: Win)
    with call = fetching(CompareAndSwap(c), buffer(a, 1, t), buffer(ra, 1, t), target(rank, d, 1, t));
    try { (*m).window.try_operate(call) } else { (*m).operate(mpi, call) }

    fn fetch_and_op(a: usize, ra: usize, t: Datatype, rank: i32, d: isize, op: OpHandle, win: Win)
    with call = fetching(FetchAndOp(op), buffer(a, 1, t), buffer(ra, 1, t), target(rank, d, 1, t));
    try { (*m).window.try_operate(call) } else { (*m).operate(mpi, call) }

    fn get_accumulate(
        a: usize, n: N, t: Datatype, ra: usize, rn: N, rt: Datatype, rank: i32, d: isize,
        tn: N, tt: Datatype, op: OpHandle, win: Win
    ) with call = fetching(GetAccumulate(op), buffer(a, n, t), buffer(ra, rn, rt), target(rank, d, tn, tt));
    try { (*m).window.try_operate(call) } else { (*m).operate(mpi, call) }

    fn rput(
        a: usize, n: N, t: Datatype, rank: i32, d: isize, tn: N, tt: Datatype, win: Win,
        request: *mut Handle
    ) with call = simple(Put, buffer(a, n, t), target(rank, d, tn, tt));
    try { (*m).try_request(call, request) } else { (*m).request(mpi, win, call, &mut *request) }

    fn rget(
        a: usize, n: N, t: Datatype, rank: i32, d: isize, tn: N, tt: Datatype, win: Win,
        request: *mut Handle
    ) with call = simple(Get, buffer(a, n, t), target(rank, d, tn, tt));
    try { (*m).try_request(call, request) } else { (*m).request(mpi, win, call, &mut *request) }

    fn raccumulate(
        a: usize, n: N, t: Datatype, rank: i32, d: isize, tn: N, tt: Datatype, op: OpHandle,
        win: Win, request: *mut Handle
    ) with call = simple(Accumulate(op), buffer(a, n, t), target(rank, d, tn, tt));
    try { (*m).try_request(call, request) } else { (*m).request(mpi, win, call, &mut *request) }

    fn rget_accumulate(
        a: usize, n: N, t: Datatype, ra: usize, rn: N, rt: Datatype, rank: i32, d: isize,
        tn: N, tt: Datatype, op: OpHandle, win: Win, request: *mut Handle
    ) with call = fetching(GetAccumulate(op), buffer(a, n, t), buffer(ra, rn, rt), target(rank, d, tn, tt));
    try { (*m).try_request(call, request) } else { (*m).request(mpi, win, call, &mut *request) }

    fn fence(assertions: Assertions, win: Win) { (*m).window.fence(mpi, assertions) }
    fn start(handle: Handle, assertions: Assertions, win: Win) {
        (*m).window.start(mpi, &Group { handle, win: win.0 }, assertions)
    }
    fn complete(win: Win) { (*m).window.complete(mpi) }
    fn post(handle: Handle, assertions: Assertions, win: Win) {
        (*m).window.post(mpi, &Group { handle, win: win.0 }, assertions)
    }
    fn wait(win: Win) { (*m).window.wait(mpi) }
    fn test(win: Win, flag: *mut c_int) { (*m).window.test(mpi).map(|done| *flag = done.into()) }

    fn lock(number: c_int, rank: i32, assertions: Assertions, win: Win)
    with kind = lock_kind(number);
    try { kind.is_some_and(|kind| (*m).window.try_lock(kind, rank, assertions)) } else {
        let kind = kind.ok_or_else(|| error!(LockType, "{number} is not a lock type"))?;
        (*m).window.lock(mpi, kind, rank, assertions)
    }
    fn unlock(rank: i32, win: Win) with () = ();
    try { (*m).window.try_unlock(rank) } else { (*m).window.unlock(mpi, rank) }
    fn lock_all(assertions: Assertions, win: Win) { (*m).window.lock_all(mpi, assertions) }
    fn unlock_all(win: Win) { (*m).window.unlock_all(mpi) }
    fn sync(win: Win) { (*m).window.sync(mpi) }

    fn flush(rank: i32, win: Win) with scope = FlushScope::Target;
    try { (*m).window.try_flush(rank, scope) } else { (*m).window.flush(mpi, rank, scope) }

    fn flush_all(win: Win) with scope = FlushScope::Target;
    try { (*m).window.try_flush_all(scope) } else { (*m).window.flush_all(mpi, scope) }

    fn flush_local(rank: i32, win: Win) with scope = FlushScope::Origin;
    try { (*m).window.try_flush(rank, scope) } else { (*m).window.flush(mpi, rank, scope) }

    fn flush_local_all(win: Win) with scope = FlushScope::Origin;
    try { (*m).window.try_flush_all(scope) } else { (*m).window.flush_all(mpi, scope) }
}
