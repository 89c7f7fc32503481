//! What Open MPI holds for each window: a table of entry points, with the window behind it.

pub mod entry_points;
pub mod timer;

use super::monitoring::Monitor;
use crate::library::{Release, ompi};
use crate::{Win, Window};
use entry_points::{Integer, table};
use ferry_cabi::thread_sanitizer;
use parking_lot::Mutex;
use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

const ENTRIES: usize = 29;

/// `ompi_osc_base_module_t`: the entry points, in order.
pub(crate) type Entries = [*mut (); ENTRIES];

/// The part of a module that is the same for every type of window.
#[repr(C)]
struct Header {
    /// Relaxed: an entry changes only between two functions that serve the same call.
    entries: [AtomicPtr<()>; ENTRIES],
    /// The address of [`LIVE`], which no other component's module holds.
    mark: usize,
    fastest: fn() -> Entries,
    without_shortcuts: fn() -> Entries,
    innermost: unsafe fn(*const Header) -> *const dyn Any,
    drop: unsafe fn(*mut Header),
}

#[repr(C)]
struct Module<W> {
    header: Header,
    window: W,
    monitor: Option<Monitor>,
    /// Watched by the window's requests.
    is_live: Arc<()>,
}

/// The address of every module.
static LIVE: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// Relaxed: it changes under [`LIVE`], and the tool orders its own calls with the operations.
static WATCHERS: AtomicUsize = AtomicUsize::new(0);

/// Whether a tool holds a handle to a [`Counter`](crate::Counter). No window has shortcuts then.
#[inline(always)]
pub fn is_watched() -> bool {
    WATCHERS.load(Relaxed) > 0
}

/// Relaxed: it is used under [`LIVE`].
static ARE_WITHDRAWN: AtomicBool = AtomicBool::new(false);

/// Takes the shortcuts from every window, live or later. It calls neither MPI nor the loader, so any
/// thread may call it at any time.
pub fn withdraw_shortcuts() {
    change_tables(|| ARE_WITHDRAWN.store(true, Relaxed));
}

/// Counts a handle that a tool has allocated or freed.
pub(crate) fn change_watchers(by: isize) {
    change_tables(|| _ = WATCHERS.fetch_add(by as usize, Relaxed));
}

fn allows_shortcuts() -> bool {
    !is_watched() && !ARE_WITHDRAWN.load(Relaxed)
}

fn change_tables(change: impl FnOnce()) {
    let live = LIVE.lock();
    let before = allows_shortcuts();
    change();
    if allows_shortcuts() != before {
        // SAFETY: a module stays allocated while it is listed.
        live.iter().for_each(|&module| unsafe { (*(module as *const Header)).fill() });
    }
}

impl Header {
    fn fill(&self) {
        let entries = if allows_shortcuts() { self.fastest } else { self.without_shortcuts };
        self.entries.iter().zip(entries()).for_each(|(entry, to)| entry.store(to, Relaxed));
    }

    fn new<W: Window, N: Integer>(has_shortcuts: bool) -> Self {
        Self {
            entries: Default::default(),
            mark: (&raw const LIVE).addr(),
            fastest: if has_shortcuts { table::<W, N, true> } else { table::<W, N, false> },
            without_shortcuts: table::<W, N, false>,
            // SAFETY: it is called with the header that holds it, which begins a `Module<W>`.
            innermost: |header| unsafe { (*header.cast::<Module<W>>()).window.innermost() },
            // SAFETY: likewise.
            drop: |header| drop(unsafe { Box::from_raw(header.cast::<Module<W>>()) }),
        }
    }
}

/// # Safety
/// `win` must be under construction.
pub(crate) unsafe fn install<W: Window>(win: Win, window: W, monitor: Option<Monitor>) {
    let has_shortcuts =
        window.has_shortcuts() && monitor.is_none() && !thread_sanitizer::is_present();
    let header = match ompi().release {
        Release::V6_0 => Header::new::<W, i64>(has_shortcuts),
        _ => Header::new::<W, i32>(has_shortcuts),
    };
    let module = Box::into_raw(Box::new(Module { header, window, monitor, is_live: Arc::new(()) }));
    // SAFETY: no other thread knows the window yet, and one that finds it listed reads the header.
    unsafe {
        let mut live = LIVE.lock();
        (*module).header.fill();
        live.insert(module as usize);
        drop(live);
        (*win.tail()).module = module.cast();
        (*module).window.on_installed(win);
    }
}

/// # Safety
/// `module` must be from [`install`], and no call may reach it any more.
unsafe fn remove(module: *mut Header) {
    LIVE.lock().remove(&(module as usize));
    // SAFETY: the header has the function for its module, which nothing reaches any more.
    unsafe { ((*module).drop)(module) };
}

/// Frees the windows whose `MPI_Win_free` has failed. Open MPI forgets those.
///
/// # Safety
/// MPI must be finalizing, and have freed the windows that it knows.
pub(crate) unsafe fn free_forgotten() {
    let forgotten = std::mem::take(&mut *LIVE.lock());
    // SAFETY: nothing can reach them any more.
    forgotten.into_iter().for_each(|module| unsafe { remove(module as *mut Header) });
}

/// The window's [`Window::innermost`], unless it has no module yet, or another component's.
///
/// # Safety
/// `win` must outlive the result.
pub(crate) unsafe fn try_window<'a, W: Any>(win: Win) -> Option<&'a W> {
    // SAFETY: every component's module goes on after its table, and the mark shows that this one is
    // from `install`.
    unsafe {
        let header = (*win.tail()).module.cast::<Header>();
        let is_ours = !header.is_null() && (*header).mark == (&raw const LIVE).addr();
        is_ours.then(|| (*((*header).innermost)(header)).downcast_ref())?
    }
}
