//! Tells whether a rank polls its own part of a window, and whether a small write may be a flag.
//!
//! A load is no call, so this goes by the calls that a polling loop makes meanwhile, and by what the writer
//! has just done.

use ferry_stacks::Site;
use parking_lot::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

/// A call that does nothing but let the program look again.
#[derive(Clone, Copy)]
pub enum Idle {
    Sync = 1,
    /// Of no operations, to this rank itself or to all.
    Flush = 2,
}

/// Of one window. Relaxed, here and below: threads that race only change a guess.
#[derive(Default)]
pub struct Polling {
    /// The kinds of idle call since the last call that was not.
    recent: AtomicU8,
    has_polled: AtomicBool,
    has_synced: AtomicBool,
}

/// In a row.
static FAILED_PROBES: AtomicU8 = AtomicU8::new(0);

pub fn note_probe(has_found: bool) {
    FAILED_PROBES
        .store(if has_found { 0 } else { FAILED_PROBES.load(Relaxed).min(1) + 1 }, Relaxed);
}

impl Polling {
    pub fn note_idle(&self, call: Idle) {
        let is_repeated = self.recent.fetch_or(call as u8, Relaxed) & call as u8 != 0;
        self.has_polled.fetch_or(is_repeated, Relaxed);
        self.has_synced.fetch_or(matches!(call, Idle::Sync), Relaxed);
    }

    pub fn note_busy(&self) {
        self.recent.store(0, Relaxed);
    }

    pub fn is_certain(&self) -> bool {
        self.has_polled.load(Relaxed) || FAILED_PROBES.load(Relaxed) > 1
    }

    /// A loop may have ended after one turn.
    pub fn is_possible_now(&self) -> bool {
        self.is_certain() || self.recent.load(Relaxed) != 0
    }

    /// Whether a later loop may yet show that it polls.
    pub fn may_become_certain(&self) -> bool {
        self.has_synced.load(Relaxed)
    }
}

/// An operation's site, and its first byte: by window, rank and offset.
type Operation = (Site, [usize; 3]);

/// This process's last operation, and the last that it has completed, since its last message or collective.
static LATEST: Mutex<[Option<Operation>; 2]> = Mutex::new([None; 2]);

/// Returns whether the operation follows the completion of a different one, of which it may be to tell.
pub fn note_operation(site: Site, first_byte: [usize; 3]) -> bool {
    let [called, completed] = &mut *LATEST.lock();
    *called = Some((site, first_byte));
    completed.is_some_and(|it| it.0 != site && it.1 != first_byte)
}

pub fn note_completion() {
    let [called, completed] = &mut *LATEST.lock();
    *completed = *called;
}

pub fn note_message() {
    *LATEST.lock() = [None; 2];
}
