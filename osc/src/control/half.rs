//! Lets a target that is idle inside MPI copy half of a large transfer, while the origin copies the
//! other. If it has not begun by then, the origin takes that half back, and waits for nobody.

use std::sync::atomic::{AtomicU64, Ordering};

const FREE: u64 = 0;
const OFFERED: u64 = 1;
const TAKEN: u64 = 2;
const COPIED: u64 = 3;
const STATES: u64 = 4;

/// One offer at a time. It holds the offer's number and its state.
#[repr(C)]
pub struct HalfCopy(AtomicU64);

/// All orderings are AcqRel, Acquire or Release: whoever has the half next sees the other's copy.
impl HalfCopy {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_half_is_copied_only_while_its_own_offer_stands() {
        let half = HalfCopy(AtomicU64::new(0));
        assert!(half.offer(1) && !half.offer(2));
        assert_eq!(half.try_settle(), Some(false));
        for (number, succeeds) in [(2, false), (3, true)] {
            assert!(half.offer(number));
            half.accept(number - 1, || unreachable!("it was taken back"));
            half.accept(number, || half.try_settle().is_none() && succeeds);
            assert_eq!(half.try_settle(), Some(succeeds));
        }
    }
}
