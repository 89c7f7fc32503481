//! The word that a helper thread sleeps on, and by which other processes wake it.

use crate::primitives::{AtomicU32, Ordering, futex_wait, futex_wake};

/// Zeros are its initial state.
#[derive(Default)]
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
            futex_wait(&self.0, ASLEEP);
        }
        // AcqRel: as above.
        self.0.swap(AWAKE, Ordering::AcqRel);
    }

    pub fn ring(&self) {
        // AcqRel: see `sleep_unless`.
        if self.0.swap(AWAKE, Ordering::AcqRel) == ASLEEP {
            futex_wake(&self.0);
        }
    }
}
