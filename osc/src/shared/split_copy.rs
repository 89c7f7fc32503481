//! Lets a target that is idle inside MPI copy half of a large transfer, while the origin copies the
//! other. If it has not begun by then, the origin takes that half back, and waits for nobody.

use crate::primitives::{AtomicU64, Ordering};

const FREE: u64 = 0;
const OFFERED: u64 = 1;
const TAKEN: u64 = 2;
const COPIED: u64 = 3;
const STATES: u64 = 4;

/// One offer at a time. It holds the offer's number and its state.
#[derive(Default)]
#[repr(C)]
pub struct SplitCopy(AtomicU64);

/// All orderings are AcqRel, Acquire or Release: whoever has the half next sees the other's copy.
impl SplitCopy {
    /// `number` must differ from that of every earlier offer, whose message may still be on its way.
    pub fn offer(&self, number: u64) -> bool {
        self.change(FREE, number * STATES + OFFERED)
    }

    /// Runs `copy`, which says whether it succeeded, unless the offer has been taken back.
    pub fn accept(&self, number: u64, copy: impl FnOnce() -> bool) {
        let number = number.wrapping_mul(STATES);
        if self.change(number + OFFERED, number + TAKEN) {
            self.0.store(number + if copy() { COPIED } else { OFFERED }, Ordering::Release);
        }
    }

    /// Ends the offer, and says whether the target has copied the half. `None` while it is doing so.
    pub fn try_settle(&self) -> Option<bool> {
        let word = self.0.load(Ordering::Acquire);
        (word % STATES != TAKEN && self.change(word, FREE)).then_some(word % STATES == COPIED)
    }

    fn change(&self, from: u64, to: u64) -> bool {
        self.0.compare_exchange(from, to, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }
}
