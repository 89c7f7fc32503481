//! Deals out the chunks of a long copy. The origin takes them from the front, and a target that is
//! idle inside MPI from the back. The origin waits only for a chunk that the target has begun.

use crate::primitives::{AtomicU64, Ordering};

const FREE: u64 = 0;
/// How many chunks nobody has taken.
const UNTAKEN: u64 = 0xff;
/// Set while the target copies one.
const BUSY: u64 = 0x100;
const NUMBER_SHIFT: u32 = 9;
/// So that no offer looks like [`FREE`].
const OFFERED: u64 = 1 << 63;

/// What the origin has to do next.
pub enum Turn {
    Copy,
    Wait,
    /// The offer has ended.
    Done,
}

/// One offer at a time. It holds the offer's number and its state.
#[derive(Default)]
#[repr(C)]
pub struct SplitCopy(AtomicU64);

/// All changes are AcqRel: the target sees the origin's buffer, and the origin the target's copies.
impl SplitCopy {
    /// `number` must differ from that of every earlier offer, whose message may still be on its way.
    pub fn offer(&self, number: u64, chunks: u8) -> bool {
        self.update(|word| (word == FREE).then_some(tag(number) | u64::from(chunks))).is_ok()
    }

    /// Runs `copy` for each chunk that the target gets, until that fails and gives its chunk back.
    pub fn accept(&self, number: u64, mut copy: impl FnMut() -> bool) {
        let is_open = |word| word & !UNTAKEN == tag(number) && word & UNTAKEN > 0;
        while self.update(|word| is_open(word).then(|| word - 1 + BUSY)).is_ok() {
            let is_copied = copy();
            self.0.fetch_sub(BUSY - u64::from(!is_copied), Ordering::AcqRel);
            if !is_copied {
                return;
            }
        }
    }

    pub fn next_turn(&self) -> Turn {
        let take = |word| match word & (BUSY | UNTAKEN) {
            0 => Some(FREE),
            BUSY => None,
            _ => Some(word - 1),
        };
        match self.update(take) {
            Ok(word) if word & UNTAKEN > 0 => Turn::Copy,
            Ok(_) => Turn::Done,
            Err(_) => Turn::Wait,
        }
    }

    fn update(&self, change: impl FnMut(u64) -> Option<u64>) -> Result<u64, u64> {
        self.0.fetch_update(Ordering::AcqRel, Ordering::Acquire, change)
    }
}

fn tag(number: u64) -> u64 {
    OFFERED | number << NUMBER_SHIFT
}
