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

/// The windows that have asked, and when they were last visited.
static ASKING: Mutex<(Vec<Arc<ProgressHandle>>, Option<Instant>)> = Mutex::new((Vec::new(), None));
/// Whether there are any. Relaxed: it changes under the lock, and a late look only delays a visit.
static IS_ASKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The window whose call this thread is in. It may hold that one's locks as it drives progress.
    static CALLED: Cell<*const Checked> = const { Cell::new(std::ptr::null()) };
    static IS_VISITING: Cell<bool> = const { Cell::new(false) };
}

/// A way to a window, which may outlive it.
#[derive(Default)]
pub struct ProgressHandle {
    /// The window's address, or zero.
    window: RwLock<usize>,
    is_asking: Mutex<bool>,
}

impl ProgressHandle {
    /// # Safety
    /// The window must stay where it is, and be only shared, until [`Self::detach`].
    pub unsafe fn attach(&self, window: &Checked) {
        *self.window.write() = std::ptr::from_ref(window) as usize;
    }

    /// Returns once no visit is under way.
    pub fn detach(&self) {
        *self.window.write() = 0;
    }

    /// `None` if the window is gone.
    pub fn visit<T>(&self, work: impl FnOnce(&Checked) -> T) -> Option<T> {
        let window = self.window.read_recursive();
        // SAFETY: see `attach`.
        unsafe { (*window as *const Checked).as_ref() }.map(work)
    }

    /// Has `Checked::make_progress` called soon, if any thread drives progress. Any thread may ask.
    pub fn ask(self: &Arc<Self>) {
        if !std::mem::replace(&mut *self.is_asking.lock(), true) {
            let mut asking = ASKING.lock();
            asking.0.push(self.clone());
            IS_ASKED.store(true, Relaxed);
        }
    }
}

/// Keeps this thread's turns of progress away from a window, until it is dropped.
pub struct InCall(*const Checked);

impl InCall {
    pub fn of(window: &Checked) -> Self {
        Self(CALLED.replace(window))
    }
}

impl Drop for InCall {
    fn drop(&mut self) {
        CALLED.set(self.0);
    }
}

pub struct Progress;

impl Poller for Progress {
    fn is_idle(_: InsideMpi) -> bool {
        !IS_ASKED.load(Relaxed)
    }

    fn poll(mpi: InsideMpi) -> usize {
        if IS_VISITING.get() {
            return 0;
        }
        let due = {
            let (asking, visited_at) = &mut *ASKING.lock();
            if visited_at.is_some_and(|it| it.elapsed() < INTERVAL) || mpi.is_finalizing() {
                return 0;
            }
            *visited_at = Some(Instant::now());
            IS_ASKED.store(false, Relaxed);
            std::mem::take(asking)
        };
        IS_VISITING.set(true);
        for progress in due {
            *progress.is_asking.lock() = false;
            progress.visit(|window| match std::ptr::eq(window, CALLED.get()) {
                true => progress.ask(),
                false => window.make_progress(mpi),
            });
        }
        IS_VISITING.set(false);
        0
    }
}
