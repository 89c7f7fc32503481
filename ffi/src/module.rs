//! The table behind each window, and the entry points of every call on one.

use crate::abi::{self, Handle};
use crate::error::contained;
use crate::host::host;
use crate::{Datatype, Group, OpHandle, Request, Result, Win, error};
use std::ffi::{CStr, c_int};
use std::sync::Arc;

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
pub trait Window: Sync + Sized + 'static {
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
        origin: usize,
        result: usize,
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
    fn flush(&self, rank: i32) -> Result;
    fn flush_all(&self) -> Result;
    fn flush_local(&self, rank: i32) -> Result;
    fn flush_local_all(&self) -> Result;

    fn shared_query(&self, rank: i32) -> Result<Segment>;
    unsafe fn attach(&self, base: usize, size: usize) -> Result;
    fn detach(&self, base: usize) -> Result;

    /// `MPI_Win_free`. The window is dropped if this succeeds. One that is still alive when MPI
    /// finalizes is dropped without this call.
    fn close(&self) -> Result;

    /// Called once, as soon as `win` holds this window.
    fn on_installed(&self, win: Win);

    /// The value in effect, if it is not the one requested. There is no window yet for the hints
    /// that are declared during its creation.
    fn overrule_hint(window: Option<&Self>, key: &CStr, requested: &CStr) -> Option<&'static CStr>;

    /// Whether errors are printed even though the program handles them.
    fn is_verbose(&self) -> bool;
}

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

/// # Safety
/// `win` must be under construction.
pub(crate) unsafe fn install<W: Window>(win: Win, window: W) {
    let module =
        Box::into_raw(Box::new(Module { table: table::<W>(), window, is_live: Arc::new(()) }));
    // SAFETY: no other thread knows the window yet.
    unsafe {
        (*win.tail()).module = module.cast();
        (*module).window.on_installed(win);
    }
}

/// # Safety
/// `win` must be under construction or hold a `W`, and outlive the result.
pub(crate) unsafe fn try_window<'a, W>(win: Win) -> Option<&'a W> {
    // SAFETY: the pointer is null or from `install`.
    unsafe { (*win.tail()).module.cast::<Module<W>>().as_ref().map(|module| &module.window) }
}

/// Defines the entry points and their table. Each body sees the `Module` under the given name.
macro_rules! entry_points {
    ($win:ident, $module:ident; $(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {
        fn table<W: Window>() -> ModuleTable {
            ModuleTable([$($name::<W> as *const ()),*])
        }

        $(unsafe extern "C" fn $name<W: Window>($($argument: $type),*) -> c_int {
            // SAFETY: the host found this function through the module that `install` gave this
            // window, and passes the arguments of the user's call, with valid outputs.
            unsafe {
                let $module = (*$win.tail()).module.cast::<Module<W>>();
                match contained(|| $body) {
                    Ok(()) => abi::SUCCESS,
                    Err(error) => $win.raise(error, (*$module).window.is_verbose()),
                }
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
    fn request(&self, win: Win, rank: i32, fetches: bool, request: &mut Handle) -> Result {
        *request = host().symbols.ompi_request_empty;
        self.window.track(rank, fetches, || {
            let (pending, handle) = Request::start(win, &self.is_live)?;
            *request = handle;
            Ok(pending)
        })
    }
}

// `a`, `n` and `t` are the origin's address, count and type; `ra`, `rn` and `rt` the result's;
// `rank`, `d`, `tn` and `tt` the target's rank, displacement, count and type.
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
            (*m).window.close()?;
        }
        drop(Box::from_raw(m));
        Ok(())
    }

    fn put(a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, win: Win) {
        (*m).window.put(buffer(a, n, t), target(rank, d, tn, tt))
    }
    fn get(a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, win: Win) {
        (*m).window.get(buffer(a, n, t), target(rank, d, tn, tt))
    }
    fn accumulate(
        a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, op: OpHandle,
        win: Win
    ) {
        (*m).window.accumulate(buffer(a, n, t), None, target(rank, d, tn, tt), op)
    }
    fn compare_and_swap(a: usize, compare: usize, ra: usize, t: Datatype, rank: i32, d: isize, win: Win) {
        (*m).window.compare_and_swap(a, compare, ra, target(rank, d, 1, t))
    }
    fn fetch_and_op(a: usize, ra: usize, t: Datatype, rank: i32, d: isize, op: OpHandle, win: Win) {
        (*m).window.fetch_and_op(a, ra, target(rank, d, 1, t), op)
    }
    fn get_accumulate(
        a: usize, n: i32, t: Datatype, ra: usize, rn: i32, rt: Datatype, rank: i32, d: isize,
        tn: i32, tt: Datatype, op: OpHandle, win: Win
    ) {
        let result = Some(buffer(ra, rn, rt));
        (*m).window.accumulate(buffer(a, n, t), result, target(rank, d, tn, tt), op)
    }

    fn rput(
        a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, win: Win,
        request: *mut Handle
    ) {
        (*m).window.put(buffer(a, n, t), target(rank, d, tn, tt))?;
        (*m).request(win, rank, false, &mut *request)
    }
    fn rget(
        a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, win: Win,
        request: *mut Handle
    ) {
        (*m).window.get(buffer(a, n, t), target(rank, d, tn, tt))?;
        (*m).request(win, rank, true, &mut *request)
    }
    fn raccumulate(
        a: usize, n: i32, t: Datatype, rank: i32, d: isize, tn: i32, tt: Datatype, op: OpHandle,
        win: Win, request: *mut Handle
    ) {
        (*m).window.accumulate(buffer(a, n, t), None, target(rank, d, tn, tt), op)?;
        (*m).request(win, rank, false, &mut *request)
    }
    fn rget_accumulate(
        a: usize, n: i32, t: Datatype, ra: usize, rn: i32, rt: Datatype, rank: i32, d: isize,
        tn: i32, tt: Datatype, op: OpHandle, win: Win, request: *mut Handle
    ) {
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
    fn flush(rank: i32, win: Win) { (*m).window.flush(rank) }
    fn flush_all(win: Win) { (*m).window.flush_all() }
    fn flush_local(rank: i32, win: Win) { (*m).window.flush_local(rank) }
    fn flush_local_all(win: Win) { (*m).window.flush_local_all() }
}
