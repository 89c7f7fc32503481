//! Whether an address lies in an arena of whole pages that this process has allocated.
//!
//! The question comes from inside the program's `free` and `madvise`, and so from inside other
//! allocators. It takes no lock.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// A heap's arenas grow once they are many, so it has a few hundred at most.
const MOST: usize = 1024;
/// Each entry packs a start and a length in this unit, and cuts the length off at a TiB.
const UNIT: usize = 4096;
const LENGTH_BITS: u32 = 28;

/// Relaxed: a thread asks only about a block that it has been given, after the entry was made.
static ENTRIES: [AtomicU64; MOST] = [const { AtomicU64::new(0) }; MOST];
static USED: AtomicUsize = AtomicUsize::new(0);

/// An arena's place in the table, until it is dropped.
pub struct Entry(&'static AtomicU64);

impl Entry {
    /// `None` if the table is full.
    pub fn new(arena: &Range<usize>) -> Option<Self> {
        let length = (arena.len() / UNIT).min((1 << LENGTH_BITS) - 1);
        let packed = ((arena.start / UNIT) << LENGTH_BITS | length) as u64;
        let claim = |entry: &AtomicU64| entry.compare_exchange(0, packed, Relaxed, Relaxed).is_ok();
        let index = ENTRIES.iter().position(claim)?;
        USED.fetch_max(index + 1, Relaxed);
        Some(Self(&ENTRIES[index]))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.store(0, Relaxed);
    }
}

pub fn hold(address: usize) -> bool {
    ENTRIES.iter().take(USED.load(Relaxed)).any(|entry| {
        let packed = entry.load(Relaxed) as usize;
        (address / UNIT).wrapping_sub(packed >> LENGTH_BITS) < packed % (1 << LENGTH_BITS)
    })
}
