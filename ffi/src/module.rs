//! The table behind each window, and the entry points of every call on one.

use crate::abi::{self, Handle};
use crate::error::catch_panic;
use crate::ompi::ompi;
use crate::{
    Accumulate, Assertions, Buffer, CompareAndSwap, Datatype, FlushScope, Group, InsideMpi,
    LockKind, OpHandle, Request, Result, Target, Win, Window, error,
};
use parking_lot::Mutex;
use std::ffi::c_int;
use std::sync::Arc;

/// `ompi_osc_base_module_3_0_0_t`: the entry points below, in order.
#[repr(C)]
pub(crate) struct ModuleTable([*const (); 29]);

#[repr(C)]
struct Module<W> {
    table: ModuleTable,
    window: W,
    /// Watched by the window's requests.
    is_live: Arc<()>,
}

/// The modules of windows whose `MPI_Win_free` has failed. Open MPI will not free those at finalize.
static FORGOTTEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// # Safety
/// MPI must be finalizing, and every window must be a `W`.
pub(crate) unsafe fn free_forgotten<W>() {
    for module in std::mem::take(&mut *FORGOTTEN.lock()) {
        // SAFETY: it is from `install`, and nothing can reach it any more.
        drop(unsafe { Box::from_raw(module as *mut Module<W>) });
    }
}

/// # Safety
/// `win` must be under construction.
pub(crate) unsafe fn install<W: Window>(win: Win, window: W) {
    let table = if window.has_shortcuts() { table::<W, true>() } else { table::<W, false>() };
    let module = Box::into_raw(Box::new(Module { table, window, is_live: Arc::new(()) }));
    // SAFETY: no other thread knows the window yet.
    unsafe {
        (*win.tail()).module = module.cast();
        (*module).window.on_installed(win);
        (*module).window.on_ready(win);
    }
}

/// # Safety
/// `win` must be under construction or hold a `W`, and outlive the result.
pub(crate) unsafe fn try_window<'a, W>(win: Win) -> Option<&'a W> {
    // SAFETY: the pointer is null or from `install`.
    unsafe { (*win.tail()).module.cast::<Module<W>>().as_ref().map(|module| &module.window) }
}

/// Defines the entry points and their table. Each has a body, and perhaps a shortcut that is tried
/// first. Both see the `Module` and the value after `with`, and the body has an `InsideMpi` too.
macro_rules! entry_points {
    ($win:ident, $module:ident, $mpi:ident; $(
        fn $name:ident($($argument:ident: $type:ty),*)
        $(with $call:pat = $value:expr; try $shortcut:block else)? { $($body:tt)* }
    )*) => {
        fn table<W: Window, const SHORTCUTS: bool>() -> ModuleTable {
            ModuleTable([$($name::<W, SHORTCUTS> as *const ()),*])
        }

        $(unsafe extern "C" fn $name<W: Window, const SHORTCUTS: bool>(
            $($argument: $type),*
        ) -> c_int {
            #[inline(never)]
            unsafe extern "C" fn in_full<W: Window>($($argument: $type),*) -> c_int {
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
                in_full::<W>($($argument),*)
            }
        })*
    };
}

#[inline(always)]
fn buffer(address: usize, count: i32, datatype: Datatype) -> Buffer {
    Buffer { address, count: count as isize, datatype }
}

#[inline(always)]
fn target(rank: i32, displacement: isize, count: i32, datatype: Datatype) -> Target {
    Target { rank, displacement, count: count as isize, datatype }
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
    fn shared_query(win: Win, rank: i32, size: *mut usize, unit: *mut i32, address: *mut usize) {
        let segment = (*m).window.shared_query(rank)?;
        (*size, *unit, *address) = (segment.size, segment.displacement_unit, segment.address);
        Ok(())
    }
    fn attach(win: Win, base: usize, size: usize) { (*m).window.attach(base, size) }
    fn detach(win: Win, base: usize) { (*m).window.detach(mpi, base) }
    fn free(win: Win) {
        if !ompi().is_finalizing() {
            FORGOTTEN.lock().retain(|&module| module != m as usize);
            (*m).window.free(mpi).inspect_err(|_| FORGOTTEN.lock().push(m as usize))?;
            (*m).window.on_freed(win);
        }
        drop(Box::from_raw(m));
        Ok(())
    }

    fn put(a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, win: Win)
    with (origin, target) = (buffer(a, n, t), target(rank, d, tn, tt));
    try { (*m).window.try_put(origin, target) } else { (*m).window.put(mpi, origin, target) }

    fn get(a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, win: Win)
    with (result, target) = (buffer(a, n, t), target(rank, d, tn, tt));
    try { (*m).window.try_get(result, target) } else { (*m).window.get(mpi, result, target) }

    fn accumulate(
        a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, op: OpHandle,
        win: Win
    ) with call = atomic(buffer(a, n, t), None, target(rank, d, tn, tt), op);
    try { (*m).window.try_accumulate(call) } else { (*m).window.accumulate(mpi, call) }

    fn compare_and_swap(a: usize, c: usize, ra: usize, t: Datatype, rank: i32, d: isize, win: Win)
    with call = CompareAndSwap { origin: a, compare: c, result: ra, target: target(rank, d, 1, t) };
    try { (*m).window.try_compare_and_swap(call) } else { (*m).window.compare_and_swap(mpi, call) }

    fn fetch_and_op(a: usize, ra: usize, t: Datatype, rank: i32, d: isize, op: OpHandle, win: Win)
    with call = atomic(buffer(a, 1, t), Some(buffer(ra, 1, t)), target(rank, d, 1, t), op);
    try { (*m).window.try_accumulate(call) } else { (*m).window.fetch_and_op(mpi, call) }

    fn get_accumulate(
        a: usize, n: i32, t: Datatype, ra: usize, rn: i32, rt: Datatype, rank: i32, d: isize,
        tn: i32, tt: Datatype, op: OpHandle, win: Win
    ) with call = atomic(buffer(a, n, t), Some(buffer(ra, rn, rt)), target(rank, d, tn, tt), op);
    try { (*m).window.try_accumulate(call) } else { (*m).window.accumulate(mpi, call) }

    fn rput(
        a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, win: Win,
        request: *mut Handle
    ) with (origin, target) = (buffer(a, n, t), target(rank, d, tn, tt));
    try { (*m).may_skip_request(rank, &mut *request) && (*m).window.try_put(origin, target) }
    else { (*m).request(mpi, win, rank, false, &mut *request, (*m).window.put(mpi, origin, target)) }

    fn rget(
        a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, win: Win,
        request: *mut Handle
    ) with (result, target) = (buffer(a, n, t), target(rank, d, tn, tt));
    try { (*m).may_skip_request(rank, &mut *request) && (*m).window.try_get(result, target) }
    else { (*m).request(mpi, win, rank, true, &mut *request, (*m).window.get(mpi, result, target)) }

    fn raccumulate(
        a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, op: OpHandle,
        win: Win, request: *mut Handle
    ) with call = atomic(buffer(a, n, t), None, target(rank, d, tn, tt), op);
    try { (*m).may_skip_request(rank, &mut *request) && (*m).window.try_accumulate(call) }
    else { (*m).request(mpi, win, rank, false, &mut *request, (*m).window.accumulate(mpi, call)) }

    fn rget_accumulate(
        a: usize, n: i32, t: Datatype, ra: usize, rn: i32, rt: Datatype, rank: i32, d: isize,
        tn: i32, tt: Datatype, op: OpHandle, win: Win, request: *mut Handle
    ) with call = atomic(buffer(a, n, t), Some(buffer(ra, rn, rt)), target(rank, d, tn, tt), op);
    try { (*m).may_skip_request(rank, &mut *request) && (*m).window.try_accumulate(call) }
    else { (*m).request(mpi, win, rank, true, &mut *request, (*m).window.accumulate(mpi, call)) }

    fn fence(assertions: Assertions, win: Win) { (*m).window.fence(mpi, assertions) }
    // `MPI_MODE_NOCHECK` changes nothing for start and post: the post that it vouches for has then
    // arrived already, and a program that asserts it on one side only still works.
    fn start(handle: Handle, _assertions: Assertions, win: Win) {
        (*m).window.start(mpi, &Group { handle, win: win.0 })
    }
    fn complete(win: Win) { (*m).window.complete(mpi) }
    fn post(handle: Handle, _assertions: Assertions, win: Win) {
        (*m).window.post(mpi, &Group { handle, win: win.0 })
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
