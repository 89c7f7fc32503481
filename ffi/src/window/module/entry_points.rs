//! The entry points of every call on a window.

use super::{Entries, Module, remove};
use crate::error::catch_panic;
use crate::library::abi::{self, Handle};
use crate::library::ompi;
use crate::{
    Accumulate, Assertions, Buffer, CompareAndSwap, Datatype, FlushScope, Group, InsideMpi,
    LockKind, OpHandle, Request, Result, Target, Win, Window, error,
};
use ferry_cabi::thread_sanitizer;
use std::ffi::c_int;

/// The type of counts and displacement units, which is all that differs between versions 3 and 4 of
/// the osc interface. A `size_t` count is a negative one that the bindings have not checked if it
/// exceeds `isize::MAX`.
pub trait Integer: Copy + From<i32> {
    fn widen(self) -> isize;
}

impl Integer for i32 {
    #[inline(always)]
    fn widen(self) -> isize {
        self as isize
    }
}

impl Integer for i64 {
    #[inline(always)]
    fn widen(self) -> isize {
        self as isize
    }
}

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
                in_full::<W, N>($($argument),*)
            }
        })*
    };
}

#[inline(always)]
fn buffer(address: usize, count: impl Integer, datatype: Datatype) -> Buffer {
    Buffer { address, count: count.widen(), datatype }
}

#[inline(always)]
fn target(rank: i32, displacement: isize, count: impl Integer, datatype: Datatype) -> Target {
    Target { rank, displacement, count: count.widen(), datatype }
}

#[inline(always)]
fn atomic<'a>(
    origin: Buffer<'a>,
    result: Option<Buffer<'a>>,
    target: Target<'a>,
    op: OpHandle,
) -> Accumulate<'a> {
    Accumulate { origin, result, target, op }
}

impl<W: Window> Module<W> {
    #[inline(always)]
    unsafe fn put(&self, mpi: InsideMpi, origin: Buffer, target: Target) -> Result {
        // SAFETY: passed on.
        unsafe { self.window.put(mpi, origin, target) }?;
        self.record(target.rank, Some(origin), None)
    }

    #[inline(always)]
    unsafe fn get(&self, mpi: InsideMpi, result: Buffer, target: Target) -> Result {
        // SAFETY: passed on.
        unsafe { self.window.get(mpi, result, target) }?;
        self.record(target.rank, None, Some(result))
    }

    #[inline(always)]
    unsafe fn accumulate(&self, mpi: InsideMpi, call: Accumulate) -> Result {
        // SAFETY: passed on.
        unsafe { self.window.accumulate(mpi, call) }?;
        self.record(call.target.rank, Some(call.origin), call.result)
    }

    #[inline(always)]
    fn record(&self, rank: i32, sent: Option<Buffer>, received: Option<Buffer>) -> Result {
        if let Some(monitor) = &self.monitor {
            monitor.record(rank, sent, received);
        }
        Ok(())
    }

    #[inline(always)]
    fn may_skip_request(&self, rank: i32, request: &mut Handle) -> bool {
        *request = ompi().symbols.ompi_request_empty;
        self.window.may_skip_tracking(rank)
    }

    /// Follows the operation, whose outcome is `issued`.
    fn request(
        &self,
        mpi: InsideMpi,
        win: Win,
        rank: i32,
        fetches: bool,
        request: &mut Handle,
        issued: Result,
    ) -> Result {
        *request = ompi().symbols.ompi_request_empty;
        issued?;
        self.window.track_request(mpi, rank, fetches, || {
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
            (*m).window.free(mpi)?;
            (*m).window.on_freed(win);
        }
        remove(m.cast());
        Ok(())
    }

    fn put(a: usize, n: N, t: Datatype, rank: i32, d: isize, tn: N, tt: Datatype, win: Win)
    with (origin, target) = (buffer(a, n, t), target(rank, d, tn, tt));
    try { (*m).window.try_put(origin, target) } else { (*m).put(mpi, origin, target) }

    fn get(a: usize, n: N, t: Datatype, rank: i32, d: isize, tn: N, tt: Datatype, win: Win)
    with (result, target) = (buffer(a, n, t), target(rank, d, tn, tt));
    try { (*m).window.try_get(result, target) } else { (*m).get(mpi, result, target) }

    fn accumulate(
        a: usize, n: N, t: Datatype, rank: i32, d: isize, tn: N, tt: Datatype, op: OpHandle,
        win: Win
    ) with call = atomic(buffer(a, n, t), None, target(rank, d, tn, tt), op);
    try { (*m).window.try_accumulate(call) } else { (*m).accumulate(mpi, call) }

    fn compare_and_swap(a: usize, c: usize, ra: usize, t: Datatype, rank: i32, d: isize, win: Win)
    with call = CompareAndSwap { origin: a, compare: c, result: ra, target: target(rank, d, 1, t) };
    try { (*m).window.try_compare_and_swap(call) } else {
        (*m).window.compare_and_swap(mpi, call)?;
        (*m).record(rank, Some(buffer(a, 1, t)), Some(buffer(ra, 1, t)))
    }

    fn fetch_and_op(a: usize, ra: usize, t: Datatype, rank: i32, d: isize, op: OpHandle, win: Win)
    with call = atomic(buffer(a, 1, t), Some(buffer(ra, 1, t)), target(rank, d, 1, t), op);
    try { (*m).window.try_accumulate(call) } else {
        (*m).window.fetch_and_op(mpi, call)?;
        (*m).record(rank, Some(call.origin), call.result)
    }

    fn get_accumulate(
        a: usize, n: N, t: Datatype, ra: usize, rn: N, rt: Datatype, rank: i32, d: isize,
        tn: N, tt: Datatype, op: OpHandle, win: Win
    ) with call = atomic(buffer(a, n, t), Some(buffer(ra, rn, rt)), target(rank, d, tn, tt), op);
    try { (*m).window.try_accumulate(call) } else { (*m).accumulate(mpi, call) }

    fn rput(
        a: usize, n: N, t: Datatype, rank: i32, d: isize, tn: N, tt: Datatype, win: Win,
        request: *mut Handle
    ) with (origin, target) = (buffer(a, n, t), target(rank, d, tn, tt));
    try { (*m).may_skip_request(rank, &mut *request) && (*m).window.try_put(origin, target) }
    else { (*m).request(mpi, win, rank, false, &mut *request, (*m).put(mpi, origin, target)) }

    fn rget(
        a: usize, n: N, t: Datatype, rank: i32, d: isize, tn: N, tt: Datatype, win: Win,
        request: *mut Handle
    ) with (result, target) = (buffer(a, n, t), target(rank, d, tn, tt));
    try { (*m).may_skip_request(rank, &mut *request) && (*m).window.try_get(result, target) }
    else { (*m).request(mpi, win, rank, true, &mut *request, (*m).get(mpi, result, target)) }

    fn raccumulate(
        a: usize, n: N, t: Datatype, rank: i32, d: isize, tn: N, tt: Datatype, op: OpHandle,
        win: Win, request: *mut Handle
    ) with call = atomic(buffer(a, n, t), None, target(rank, d, tn, tt), op);
    try { (*m).may_skip_request(rank, &mut *request) && (*m).window.try_accumulate(call) }
    else { (*m).request(mpi, win, rank, false, &mut *request, (*m).accumulate(mpi, call)) }

    fn rget_accumulate(
        a: usize, n: N, t: Datatype, ra: usize, rn: N, rt: Datatype, rank: i32, d: isize,
        tn: N, tt: Datatype, op: OpHandle, win: Win, request: *mut Handle
    ) with call = atomic(buffer(a, n, t), Some(buffer(ra, rn, rt)), target(rank, d, tn, tt), op);
    try { (*m).may_skip_request(rank, &mut *request) && (*m).window.try_accumulate(call) }
    else { (*m).request(mpi, win, rank, true, &mut *request, (*m).accumulate(mpi, call)) }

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

    fn lock(kind: c_int, rank: i32, assertions: Assertions, win: Win) {
        match kind {
            1 => (*m).window.lock(mpi, LockKind::Exclusive, rank, assertions),
            2 => (*m).window.lock(mpi, LockKind::Shared, rank, assertions),
            _ => Err(error!(LockType, "{kind} is not a lock type")),
        }
    }
    fn unlock(rank: i32, win: Win) { (*m).window.unlock(mpi, rank) }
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
