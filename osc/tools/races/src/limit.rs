//! Keeps the checker's memory within `osc_ferry_races_memory`.

use ferry_ffi::{say, world_rank};
use std::hint::black_box;
use std::sync::Once;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// What one range takes in a `RangeSet`, or one run in a list, at most.
pub const RANGE_BYTES: usize = 48;

/// Relaxed: they order nothing.
static LIMIT: AtomicUsize = AtomicUsize::new(0);
static USED: AtomicUsize = AtomicUsize::new(0);

pub fn set(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
}

/// A use of memory.
pub struct Purpose {
    /// Of the limit. Conflicts are found with the ledger alone, so the others leave room for that.
    eighths: usize,
    /// What goes unchecked past it.
    loss: &'static str,
    warning: Once,
}

const fn purpose(eighths: usize, loss: &'static str) -> Purpose {
    Purpose { eighths, loss, warning: Once::new() }
}

/// An origin's copies of buffers and of target bytes.
pub static OPERATIONS: Purpose = purpose(
    6,
    "operations that do not fit are carried out early, and their buffers are not \
     checked after that",
);
/// A target's record of the bytes that are accessed.
pub static LEDGER: Purpose = purpose(
    8,
    "accesses that do not fit are not checked against later ones, nor is their window for \
     this rank's stores",
);
/// The same of those that are complete.
pub static HISTORY: Purpose =
    purpose(4, "complete accesses that do not fit are not checked against later ones");
/// A target's copies of other ranks' clocks.
pub static CLOCKS: Purpose = purpose(
    8,
    "windows whose ranks' clocks do not fit are checked only for accesses that are in flight together",
);
/// A target's copy of its window.
pub static SNAPSHOT: Purpose = purpose(
    4,
    "windows that do not fit are not checked for this rank's stores in fence and \
     exposure epochs",
);
/// A target's copies of the bytes that other hosts access under locks.
pub static WATCHES: Purpose = purpose(
    6,
    "other hosts' accesses that do not fit are not checked for this rank's stores under locks",
);

/// A share of the limit.
#[derive(Default)]
pub struct Charge(usize);

impl Charge {
    pub fn new(bytes: usize, purpose: &Purpose) -> Option<Self> {
        let mut charge = Self::default();
        charge.try_grow(bytes, purpose).then_some(charge)
    }

    /// If it cannot, it says once what goes unchecked.
    pub fn try_grow(&mut self, bytes: usize, purpose: &Purpose) -> bool {
        let most = LIMIT.load(Relaxed) / 8 * purpose.eighths;
        let add = |used: usize| used.checked_add(bytes).filter(|&used| used <= most);
        // Under `ulimit -v` there may be less.
        let is_to_be_had =
            || bytes < 1 << 20 || black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes).is_ok();
        let fits = is_to_be_had() && USED.fetch_update(Relaxed, Relaxed, add).is_ok();
        if fits {
            self.0 += bytes
        } else {
            purpose.warning.call_once(|| warn(purpose.loss))
        }
        fits
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let spare = self.0.saturating_sub(bytes);
        USED.fetch_sub(spare, Relaxed);
        self.0 -= spare;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

fn warn(loss: &str) {
    let (rank, limit) = (world_rank().unwrap_or(0), LIMIT.load(Relaxed) >> 20);
    say!("warning: rank {rank} has reached osc_ferry_races_memory ({limit} MiB): {loss}");
}
