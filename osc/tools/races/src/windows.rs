//! What every checked window does when this rank is about to tell another of itself, or has heard from one.

use crate::Checked;
use crate::clock::{self, Entry};
use crate::progress::ProgressHandle;
use crate::{polling, tsan};
use ferry_ffi::InsideMpi;
use parking_lot::Mutex;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A visit keeps the list as it was, since it may wait.
static ALL: Mutex<Option<Arc<[Arc<ProgressHandle>]>>> = Mutex::new(None);

/// Whether the program has a window that ferry does not see, whose locks and fences may order anything.
/// Relaxed: the program orders its creation before its use.
static HAS_UNSEEN_WINDOW: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The members of the window that this thread creates, if their order is followed.
    static CREATING: Cell<Option<Option<Arc<[u32]>>>> = const { Cell::new(None) };
}

/// `create` returns MPI's code.
pub fn while_creating(members: Option<Arc<[u32]>>, create: impl FnOnce() -> usize) -> usize {
    _ = CREATING.try_with(|it| it.set(Some(members)));
    let code = create();
    if matches!(CREATING.try_with(Cell::take), Ok(Some(_))) && code as i32 == 0 {
        HAS_UNSEEN_WINDOW.store(true, Relaxed);
    }
    code
}

/// `None` too if the program has reached MPI past the hooks, as its other calls then will.
pub fn take_members() -> Option<Arc<[u32]>> {
    CREATING.try_with(Cell::take).ok()??
}

pub fn add(window: &Arc<ProgressHandle>) {
    let mut all = ALL.lock();
    *all = Some(all.as_deref().unwrap_or_default().iter().chain([window]).cloned().collect());
}

pub fn remove(window: &Arc<ProgressHandle>) {
    let mut all = ALL.lock();
    let others = all.as_deref().unwrap_or_default().iter().filter(|it| !Arc::ptr_eq(it, window));
    *all = Some(others.cloned().collect());
}

fn each(mut work: impl FnMut(&Checked)) {
    let all = ALL.lock().clone();
    all.as_deref().unwrap_or_default().iter().for_each(|it| _ = it.visit(&mut work));
}

/// `call` is about to let those ranks of `MPI_COMM_WORLD` hear from this one.
pub fn before_telling(mpi: InsideMpi, call: &'static str, hears: impl Fn(u32) -> bool) {
    enter_call(mpi, true);
    polling::note_message();
    each(|window| {
        window.await_watches(mpi);
        window.hint_at_unflushed(call, &hears);
    });
    clock::tick();
}

/// Without entries, it assumes that this rank has heard from all.
pub fn learn(mpi: InsideMpi, entries: Option<Vec<Entry>>) {
    enter_call(mpi, true);
    clock::merge_or_assume(entries);
    leave_call(mpi);
}

/// Takes in the flags that the program may have loaded since its last call.
pub fn enter_call(mpi: InsideMpi, is_busy: bool) {
    let are_loads_remembered = tsan::is_on() && tsan::history::is_whole();
    let mut has_flags = HAS_UNSEEN_WINDOW.load(Relaxed);
    if has_flags {
        clock::assume_order();
    }
    each(|window| {
        has_flags |= window.take_in_flags(mpi, are_loads_remembered);
        if is_busy {
            window.inbox.polling.note_busy();
        }
    });
    if has_flags && tsan::is_on() {
        // The program may have accessed their bytes since, and rightly.
        each(|window| window.replay(mpi, false));
    }
}

/// The clock may have gained.
pub fn leave_call(mpi: InsideMpi) {
    each(|window| window.replay(mpi, true));
    tsan::fibers::acquire_completed();
}
