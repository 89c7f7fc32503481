//! The table behind each window, and the entry points of every call on one.

use crate::abi::{self, Handle};
use crate::error::contained;
use crate::host::host;
use crate::{
    Assertions, Buffer, Datatype, Group, LockKind, OpHandle, Reach, Request, Result, Target, Win,
    Window, error,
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

/// The modules of windows whose `MPI_Win_free` has failed. The host will not free those at finalize.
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
    let module =
        Box::into_raw(Box::new(Module { table: table::<W>(), window, is_live: Arc::new(()) }));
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

/// Defines the entry points and their table. Each has a body and perhaps a shortcut before it, and
/// both see the `Module` under the given name.
macro_rules! entry_points {
    ($win:ident, $module:ident; $(
        fn $name:ident($($argument:ident: $type:ty),*) $(try $shortcut:block else)? { $($body:tt)* }
    )*) => {
        fn table<W: Window>() -> ModuleTable {
            ModuleTable([$($name::<W> as *const ()),*])
        }

        $(unsafe extern "C" fn $name<W: Window>($($argument: $type),*) -> c_int {
            #[inline(never)]
            unsafe extern "C" fn in_full<W: Window>($($argument: $type),*) -> c_int {
                // SAFETY: as below.
                unsafe {
                    let $module = (*$win.tail()).module.cast::<Module<W>>();
                    match contained(|| { $($body)* }) {
                        Ok(()) => abi::SUCCESS,
                        Err(error) => $win.raise(error, (*$module).window.is_verbose()),
                    }
                }
            }
            // SAFETY: the host found this function through the module that `install` gave this
            // window, and passes the arguments of the user's call, with valid outputs.
            unsafe {
                $(
                    let $module = (*$win.tail()).module.cast::<Module<W>>();
                    if $shortcut {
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
    Buffer { address, count, datatype }
}

#[inline(always)]
fn target(rank: i32, displacement: isize, count: i32, datatype: Datatype) -> Target {
    Target { rank, displacement, count, datatype }
}

impl<W: Window> Module<W> {
    #[inline(always)]
    fn try_request(
        &self,
        rank: i32,
        request: &mut Handle,
        shortcut: impl FnOnce(&W) -> bool,
    ) -> bool {
        *request = host().symbols.ompi_request_empty;
        self.window.may_skip_tracking(rank) && shortcut(&self.window)
    }

    /// Follows a failed [`Self::try_request`], so the request is a finished one so far.
    fn request(&self, win: Win, rank: i32, fetches: bool, request: &mut Handle) -> Result {
        self.window.track(rank, fetches, || {
            let (pending, handle) = Request::start(win, &self.is_live)?;
            *request = handle;
            Ok(pending)
        })
    }
}

// `a`, `n` and `t` are the origin's address, count and type; `ra`, `rn` and `rt` the result's;
// `rank`, `d`, `tn` and `tt` the target's rank, displacement, count and type; `c` the comparand.
entry_points! { win, m;
    fn shared_query(win: Win, rank: i32, size: *mut usize, unit: *mut i32, address: *mut usize) {
        let segment = (*m).window.shared_query(rank)?;
        (*size, *unit, *address) = (segment.size, segment.displacement_unit, segment.address);
        Ok(())
    }
    fn attach(win: Win, base: usize, size: usize) { (*m).window.attach(base, size) }
    fn detach(win: Win, base: usize) { (*m).window.detach(base) }
    fn free(win: Win) {
        if !host().is_finalizing() {
            FORGOTTEN.lock().retain(|&module| module != m as usize);
            (*m).window.close().inspect_err(|_| FORGOTTEN.lock().push(m as usize))?;
            (*m).window.on_freed(win);
        }
        drop(Box::from_raw(m));
        Ok(())
    }

    fn put(a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, win: Win)
    try { (*m).window.try_put(buffer(a, n, t), target(rank, d, tn, tt)) }
    else { (*m).window.put(buffer(a, n, t), target(rank, d, tn, tt)) }

    fn get(a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, win: Win)
    try { (*m).window.try_get(buffer(a, n, t), target(rank, d, tn, tt)) }
    else { (*m).window.get(buffer(a, n, t), target(rank, d, tn, tt)) }

    fn accumulate(
        a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, op: OpHandle,
        win: Win
    )
    try { (*m).window.try_accumulate(buffer(a, n, t), None, target(rank, d, tn, tt), op) }
    else { (*m).window.accumulate(buffer(a, n, t), None, target(rank, d, tn, tt), op) }

    fn compare_and_swap(a: usize, c: usize, ra: usize, t: Datatype, rank: i32, d: isize, win: Win)
    try { (*m).window.try_compare_and_swap(a, c, ra, target(rank, d, 1, t)) }
    else { (*m).window.compare_and_swap(a, c, ra, target(rank, d, 1, t)) }

    fn fetch_and_op(a: usize, ra: usize, t: Datatype, rank: i32, d: isize, op: OpHandle, win: Win)
    try {
        let result = Some(buffer(ra, 1, t));
        (*m).window.try_accumulate(buffer(a, 1, t), result, target(rank, d, 1, t), op)
    } else {
        (*m).window.fetch_and_op(buffer(a, 1, t), buffer(ra, 1, t), target(rank, d, 1, t), op)
    }

    fn get_accumulate(
        a: usize, n: i32, t: Datatype, ra: usize, rn: i32, rt: Datatype, rank: i32, d: isize,
        tn: i32, tt: Datatype, op: OpHandle, win: Win
    ) try {
        let result = Some(buffer(ra, rn, rt));
        (*m).window.try_accumulate(buffer(a, n, t), result, target(rank, d, tn, tt), op)
    } else {
        let result = Some(buffer(ra, rn, rt));
        (*m).window.accumulate(buffer(a, n, t), result, target(rank, d, tn, tt), op)
    }

    fn rput(
        a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, win: Win,
        request: *mut Handle
    ) try {
        let target = target(rank, d, tn, tt);
        (*m).try_request(rank, &mut *request, |w| w.try_put(buffer(a, n, t), target))
    } else {
        (*m).window.put(buffer(a, n, t), target(rank, d, tn, tt))?;
        (*m).request(win, rank, false, &mut *request)
    }

    fn rget(
        a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, win: Win,
        request: *mut Handle
    ) try {
        let target = target(rank, d, tn, tt);
        (*m).try_request(rank, &mut *request, |w| w.try_get(buffer(a, n, t), target))
    } else {
        (*m).window.get(buffer(a, n, t), target(rank, d, tn, tt))?;
        (*m).request(win, rank, true, &mut *request)
    }

    fn raccumulate(
        a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, op: OpHandle,
        win: Win, request: *mut Handle
    ) try {
        let target = target(rank, d, tn, tt);
        (*m).try_request(rank, &mut *request, |w| w.try_accumulate(buffer(a, n, t), None, target, op))
    } else {
        (*m).window.accumulate(buffer(a, n, t), None, target(rank, d, tn, tt), op)?;
        (*m).request(win, rank, false, &mut *request)
    }

    fn rget_accumulate(
        a: usize, n: i32, t: Datatype, ra: usize, rn: i32, rt: Datatype, rank: i32, d: isize,
        tn: i32, tt: Datatype, op: OpHandle, win: Win, request: *mut Handle
    ) try {
        let (origin, result) = (buffer(a, n, t), Some(buffer(ra, rn, rt)));
        let target = target(rank, d, tn, tt);
        (*m).try_request(rank, &mut *request, |w| w.try_accumulate(origin, result, target, op))
    } else {
        let result = Some(buffer(ra, rn, rt));
        (*m).window.accumulate(buffer(a, n, t), result, target(rank, d, tn, tt), op)?;
        (*m).request(win, rank, true, &mut *request)
    }

    fn fence(assertions: Assertions, win: Win) { (*m).window.fence(assertions) }
    fn start(handle: Handle, assertions: Assertions, win: Win) {
        (*m).window.start(&Group { handle, win: win.0 }, assertions)
    }
    fn complete(win: Win) { (*m).window.complete() }
    fn post(handle: Handle, assertions: Assertions, win: Win) {
        (*m).window.post(&Group { handle, win: win.0 }, assertions)
    }
    fn wait(win: Win) { (*m).window.wait() }
    fn test(win: Win, flag: *mut c_int) { (*m).window.test().map(|done| *flag = done.into()) }

    fn lock(kind: c_int, rank: i32, assertions: Assertions, win: Win) {
        match kind {
            1 => (*m).window.lock(LockKind::Exclusive, rank, assertions),
            2 => (*m).window.lock(LockKind::Shared, rank, assertions),
            _ => Err(error!(LockType, "{kind} is not a lock type")),
        }
    }
    fn unlock(rank: i32, win: Win) { (*m).window.unlock(rank) }
    fn lock_all(assertions: Assertions, win: Win) { (*m).window.lock_all(assertions) }
    fn unlock_all(win: Win) { (*m).window.unlock_all() }
    fn sync(win: Win) { (*m).window.sync() }

    fn flush(rank: i32, win: Win)
    try { (*m).window.try_flush(rank, Reach::Target) }
    else { (*m).window.flush(rank, Reach::Target) }

    fn flush_all(win: Win)
    try { (*m).window.try_flush_all(Reach::Target) }
    else { (*m).window.flush_all(Reach::Target) }

    fn flush_local(rank: i32, win: Win)
    try { (*m).window.try_flush(rank, Reach::Origin) }
    else { (*m).window.flush(rank, Reach::Origin) }

    fn flush_local_all(win: Win)
    try { (*m).window.try_flush_all(Reach::Origin) }
    else { (*m).window.flush_all(Reach::Origin) }
}
