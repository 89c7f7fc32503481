//! Which side the gates of a new window start on.
//!
//! That is `MPI_Win_lock_all`'s, unless the ranks have only ever taken exclusive locks. So a program
//! that keeps to either turns no gate, but for its windows before its first exclusive lock.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

pub const EXCLUSIVE: u16 = 1;
pub const ALL: u16 = 2;

/// What this process has used. Relaxed: the ranks act only on the copies that they exchange.
static USED: AtomicU16 = AtomicU16::new(0);

pub fn note(kind: u16) {
    if summary() & kind == 0 {
        USED.fetch_or(kind, Relaxed);
    }
}

pub fn summary() -> u16 {
    USED.load(Relaxed)
}

pub fn starts_exclusive(summaries: impl Iterator<Item = u16>) -> bool {
    summaries.fold(0, |all, summary| all | summary) == EXCLUSIVE
}
