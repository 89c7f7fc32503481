//! The shared structure through which peers call a process.

use super::ring::Ring;
use crossbeam_utils::CachePadded;
use rustix::thread::futex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

/// Zeroed memory is an empty mailbox, once its rings are salted.
#[repr(C)]
pub struct Mailbox {
    pub label: CachePadded<Label>,
    pub attendance: CachePadded<Attendance>,
    pub doorbell: CachePadded<Doorbell>,
    pub requests: Ring,
    /// Apart from the requests, because reading a reply never needs room elsewhere. So two
    /// processes that flood each other cannot deadlock.
    pub replies: Ring,
}

/// Relaxed: the exchange of addresses orders the first store, and the doorbell the others.
#[repr(C)]
pub struct Label {
    /// The owner's id, and zero once its node is gone.
    pub owner: AtomicU64,
    /// Set by a peer whose node is going.
    pub has_departure: AtomicBool,
}

/// Lets peers see whether the owner is reading its mail, so that they wake its helper only if not.
/// All orderings are relaxed: a stale value costs time, and whoever waits looks again.
#[repr(C)]
pub struct Attendance {
    visits: AtomicU32,
    serving: AtomicBool,
}

impl Attendance {
    /// Counts a poll by one of the program's own threads, and returns the count.
    #[inline]
    pub fn visit(&self) -> u32 {
        let visits = self.visits().wrapping_add(1);
        self.visits.store(visits, Ordering::Relaxed);
        visits
    }

    #[inline]
    pub fn visits(&self) -> u32 {
        self.visits.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn set_serving(&self, serving: bool) {
        self.serving.store(serving, Ordering::Relaxed);
    }

    pub fn is_serving(&self) -> bool {
        self.serving.load(Ordering::Relaxed)
    }
}

/// What the helper thread sleeps on.
#[repr(C)]
pub struct Doorbell(AtomicU32);

const AWAKE: u32 = 0;
const ASLEEP: u32 = 1;

impl Doorbell {
    /// Sleeps until the bell rings, unless `has_work` after announcing the sleep.
    pub fn sleep_unless(&self, has_work: impl FnOnce() -> bool) {
        // AcqRel: pairs with the swap in `ring`. If that came first, `has_work` sees what was
        // written before it; if it comes later, it sees ASLEEP and wakes this thread.
        self.0.swap(ASLEEP, Ordering::AcqRel);
        if !has_work() {
            // Whatever ends the wait, the caller looks for work again.
            let _ = futex::wait(&self.0, futex::Flags::empty(), ASLEEP, None);
        }
        // AcqRel: as above.
        self.0.swap(AWAKE, Ordering::AcqRel);
    }

    pub fn ring(&self) {
        // AcqRel: see `sleep_unless`.
        if self.0.swap(AWAKE, Ordering::AcqRel) == ASLEEP {
            // It fails only for an address that is not mapped.
            let _ = futex::wake(&self.0, futex::Flags::empty(), 1);
        }
    }
}
