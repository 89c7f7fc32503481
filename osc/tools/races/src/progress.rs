//! Brings a thread inside MPI to a window that the program is not calling: to report a race, or to send
//! writes that have been held back for too long.

use crate::Checked;
use ferry_ffi::InsideMpi;
use ferry_ffi::progress::Poller;
use parking_lot::{Mutex, RwLock};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_micros(200);

static ASKING: Mutex<Vec<Arc<ProgressHandle>>> = Mutex::new(Vec::new());
/// Whether there are any. Relaxed: it changes under the lock, and a late look only delays a visit.
static IS_ASKED: AtomicBool = AtomicBool::new(false);

/// When windows last had their turn. It is held meanwhile, since they drive progress too.
static LAST_TURN: Mutex<Option<Instant>> = Mutex::new(None);

thread_local! {
    /// The window whose call this thread is in. It may hold that one's locks as it drives progress.
    static CALLED: Cell<*const Checked> = const { Cell::new(std::ptr::null()) };
}

/// A way to a window, which may outlive it: its address, or zero.
#[derive(Default)]
pub struct ProgressHandle(RwLock<usize>);

impl ProgressHandle {
    /// # Safety
    /// The window must stay where it is, and be only shared, until [`Self::detach`].
    pub unsafe fn attach(&self, window: &Checked) {
        *self.0.write() = std::ptr::from_ref(window) as usize;
    }

    /// Returns once no visit is under way.
    pub fn detach(&self) {
        *self.0.write() = 0;
    }

    /// `None` if the window is gone.
    pub fn visit<T>(&self, work: impl FnOnce(&Checked) -> T) -> Option<T> {
        let window = self.0.read_recursive();
        // SAFETY: see `attach`.
        unsafe { (*window as *const Checked).as_ref() }.map(work)
    }

    /// Has `Checked::make_progress` called soon, if any thread drives progress. Any thread may ask.
    pub fn ask(self: &Arc<Self>) {
        let mut asking = ASKING.lock();
        if !asking.iter().any(|other| Arc::ptr_eq(other, self)) {
            asking.push(self.clone());
            IS_ASKED.store(true, Relaxed);
        }
    }
}

/// Keeps this thread's turns of progress away from the window during `work`.
pub fn in_call<T>(window: &Checked, work: impl FnOnce() -> T) -> T {
    let outer = CALLED.replace(window);
    let outcome = work();
    CALLED.set(outer);
    outcome
}

pub struct Progress;

impl Poller for Progress {
    fn is_idle(_: InsideMpi) -> bool {
        !IS_ASKED.load(Relaxed)
    }

    fn poll(mpi: InsideMpi) -> usize {
        let Some(mut last_turn) = LAST_TURN.try_lock() else { return 0 };
        if last_turn.is_some_and(|it| it.elapsed() < INTERVAL) || mpi.is_finalizing() {
            return 0;
        }
        *last_turn = Some(Instant::now());
        let mut asking = ASKING.lock();
        IS_ASKED.store(false, Relaxed);
        let due = std::mem::take(&mut *asking);
        drop(asking);
        for handle in due {
            handle.visit(|window| match std::ptr::eq(window, CALLED.get()) {
                true => handle.ask(),
                false => window.make_progress(mpi),
            });
        }
        0
    }
}
