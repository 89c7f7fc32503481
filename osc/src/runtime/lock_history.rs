//! Which side the gates of a new window start on.
//!
//! That is `MPI_Win_lock_all`'s, unless the ranks have only ever taken exclusive locks. So a program
//! that keeps to either turns no gate, but for its windows before its first exclusive lock.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

const EXCLUSIVE: u16 = 1;
const ALL: u16 = 2;

/// What this process has used. Relaxed: the ranks act only on the copies that they exchange.
#[derive(Default)]
pub struct LockHistory(AtomicU16);

impl LockHistory {
    pub fn note_exclusive(&self) {
        self.note(EXCLUSIVE);
    }

    pub fn note_lock_all(&self) {
        self.note(ALL);
    }

    fn note(&self, kind: u16) {
        if self.summary() & kind == 0 {
            self.0.fetch_or(kind, Relaxed);
        }
    }

    pub fn summary(&self) -> u16 {
        self.0.load(Relaxed)
    }

    pub fn starts_exclusive(summaries: impl Iterator<Item = u16>) -> bool {
        summaries.fold(0, |all, summary| all | summary) == EXCLUSIVE
    }
}
