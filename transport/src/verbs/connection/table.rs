//! The connections of one device, by the number of their queue pair.

use super::Connection;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

#[derive(Default)]
pub struct ConnectionTable {
    by_number: RwLock<FxHashMap<u32, Weak<Connection>>>,
    /// Those that failed while posting, until a poll announces it. Their callers go on to wait, and
    /// so to poll.
    failed: Mutex<Vec<u32>>,
    /// Relaxed: the list has its lock.
    has_failed: AtomicBool,
}

impl ConnectionTable {
    pub fn insert(&self, connection: &Arc<Connection>) {
        self.by_number.write().insert(connection.number, Arc::downgrade(connection));
    }

    /// Its number may be another connection's by now.
    pub fn remove(&self, connection: &Connection) {
        let mut all = self.by_number.write();
        if all.get(&connection.number).is_some_and(|it| std::ptr::eq(it.as_ptr(), connection)) {
            all.remove(&connection.number);
        }
    }

    #[cold]
    pub fn note_failure(&self, number: u32) {
        let mut failed = self.failed.lock();
        if !failed.contains(&number) {
            failed.push(number);
        }
        self.has_failed.store(true, Relaxed);
    }

    pub fn announce_failures(&self) {
        if self.has_failed.load(Relaxed) && self.has_failed.swap(false, Relaxed) {
            let numbers = std::mem::take(&mut *self.failed.lock());
            numbers.into_iter().filter_map(|it| self.find(it)).for_each(|it| it.announce(None));
        }
    }

    pub fn find(&self, number: u32) -> Option<Arc<Connection>> {
        self.by_number.read().get(&number)?.upgrade()
    }

    pub fn all(&self) -> Vec<Arc<Connection>> {
        self.by_number.read().values().filter_map(Weak::upgrade).collect()
    }

    pub fn count(&self) -> usize {
        self.by_number.read().len()
    }
}
