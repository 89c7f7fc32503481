//! What the origins of a process leave for the next turn of progress.

use super::Origin;
use crate::message::wire::WindowId;
use ferry_ffi::{InsideMpi, Result};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Completes the request of a request call. Helper threads cannot call it.
pub type Completion = Box<dyn FnOnce(InsideMpi, Result) + Send>;

#[derive(Default)]
pub struct Backlog {
    /// Every origin with operations or an error outstanding, and some that have since finished.
    origins: List<Arc<Origin>>,
    finished: List<(Completion, Result)>,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.origins.is_empty() && self.finished.is_empty()
    }

    #[inline(never)]
    pub(super) fn add(&self, origin: Arc<Origin>) {
        self.origins.edit(|all| all.push(origin));
    }

    pub fn remove(&self, origin: &Arc<Origin>) {
        self.origins.edit(|all| all.retain(|other| !Arc::ptr_eq(other, origin)));
    }

    pub fn of_window(&self, window: WindowId) -> SmallVec<[Arc<Origin>; 8]> {
        self.origins
            .edit(|all| all.iter().filter(|origin| origin.window.id == window).cloned().collect())
    }

    /// Sends batches that nobody has flushed, and wakes targets that keep requests waiting.
    pub fn advance(&self, mpi: InsideMpi) {
        if !self.origins.is_empty() {
            self.origins.edit(|all| all.retain(|origin| origin.advance(mpi)));
        }
    }

    pub(super) fn finish(&self, completion: Completion, outcome: Result) {
        self.finished.edit(|finished| finished.push((completion, outcome)));
    }

    /// Returns how many there were.
    pub fn complete_requests(&self, mpi: InsideMpi) -> usize {
        if self.finished.is_empty() {
            return 0;
        }
        self.finished
            .edit(|all| all.drain(..).map(|(complete, outcome)| complete(mpi, outcome)).count())
    }
}

/// A list that costs one load while it is empty.
struct List<T> {
    items: Mutex<Vec<T>>,
    /// Stored with Release under the lock, and loaded with Acquire: whoever finds the list empty
    /// also sees what was done with its items.
    has_items: AtomicBool,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { items: Mutex::default(), has_items: AtomicBool::new(false) }
    }
}

impl<T> List<T> {
    fn is_empty(&self) -> bool {
        !self.has_items.load(Ordering::Acquire)
    }

    fn edit<R>(&self, edit: impl FnOnce(&mut Vec<T>) -> R) -> R {
        let mut items = self.items.lock();
        let result = edit(&mut items);
        self.has_items.store(!items.is_empty(), Ordering::Release);
        result
    }
}
