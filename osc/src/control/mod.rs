//! The synchronisation state that each rank keeps for a window, in memory that its host's other
//! ranks map. A rank waits only on its own block, except for locks.

mod gate;
mod half;
mod holdoff;
mod known_region;
mod lock;
mod stripes;

pub use gate::{Entrant, Entries, Gate, GateAnswer, GateCommand, Side};
pub use holdoff::{Holdoff, next_allowance};
pub use lock::{FairLock, Held, LockState, Place, Step, Waiter};
pub use stripes::Stripes;

use std::sync::atomic::{AtomicIsize, AtomicU32, AtomicU64, Ordering};

/// The most ranks in a window: each can hold a share of one lock.
pub const MAX_RANKS: usize = lock::MAX_READERS;
/// The most ranks of a window on one host: each can queue for one lock.
pub const MAX_RANKS_ON_HOST: usize = lock::MAX_WRITERS / 2;
/// The rest of that queue. Further ranks of other hosts wait outside it.
pub const MAX_REMOTE_WRITERS: usize = lock::MAX_WRITERS - MAX_RANKS_ON_HOST;
/// The most ranks of a window whose locks NICs work: nothing keeps writers outside the queue there.
pub const MAX_NIC_LOCK_RANKS: usize = lock::MAX_WRITERS;
const BARRIER_ROUNDS: usize = MAX_RANKS.ilog2() as usize + 1;

/// A cache line of its own. Pairs of lines, as in `CachePadded`, would add a tenth to a small window.
#[derive(Default)]
#[repr(C, align(64))]
struct Line<T>(T);

impl<T> std::ops::Deref for Line<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Zeros are its initial state. A bit for each rank follows it: see [`Control::post_parity`].
#[repr(C)]
struct Block {
    lock: Line<FairLock>,
    signals: Line<Signals>,
    own: Line<Own>,
    single_copy: Line<SingleCopy>,
    stripes: Stripes,
}

/// What only the block's own rank writes.
#[repr(C)]
struct Own {
    /// How many locks of the window it holds or awaits. Others read it only once it has died.
    locks: AtomicIsize,
    entries: Entries,
}

#[repr(C)]
struct SingleCopy {
    half: half::HalfCopy,
    known_region: known_region::KnownRegion,
}

#[repr(C)]
struct Signals {
    /// Counts the access epochs that origins have completed.
    completions: AtomicU32,
    /// How many barriers the partner of each round has reached.
    arrivals: [AtomicU32; BARRIER_ROUNDS],
    /// One more than a rank that a partner knows to be lost, or zero.
    lost: AtomicU32,
    /// The host's, in the block of its first rank. Nothing else here changes in a passive epoch.
    gate: Gate,
}

/// What one rank tells another in active-target synchronisation.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Arrived { round: u8, barrier: u32, lost: Option<u32> },
    Posted { rank: u32 },
    Completed,
}

/// The address of one rank's block.
#[derive(Clone, Copy)]
pub struct Control(std::num::NonZeroUsize);

impl Control {
    pub fn bytes(ranks: usize) -> usize {
        size_of::<Block>() + ranks.div_ceil(64) * size_of::<AtomicU64>()
    }

    /// # Safety
    /// The address must be aligned to 64 and hold a block for all the window's ranks, zeroed
    /// before its first use, for as long as the result is used.
    pub unsafe fn at(address: usize) -> Self {
        Self(address.try_into().expect("mappings are not at zero"))
    }

    pub fn address(self) -> usize {
        self.0.get()
    }

    #[inline]
    fn block(&self) -> &Block {
        // SAFETY: see `at`.
        unsafe { &*(self.0.get() as *const Block) }
    }

    #[inline]
    pub fn lock(&self) -> &FairLock {
        &self.block().lock
    }

    #[inline]
    pub fn stripes(&self) -> &Stripes {
        &self.block().stripes
    }

    pub fn half_copy(&self) -> &half::HalfCopy {
        &self.block().single_copy.half
    }

    #[inline]
    pub fn known_region(&self) -> &known_region::KnownRegion {
        &self.block().single_copy.known_region
    }

    /// # Safety
    /// `rank` must be in the window.
    unsafe fn post_bit(&self, rank: usize) -> (&AtomicU64, u64) {
        let words = (self.0.get() + size_of::<Block>()) as *const AtomicU64;
        // SAFETY: see `at`.
        (unsafe { &*words.add(rank / 64) }, 1 << (rank % 64))
    }

    /// # Safety
    /// A posting rank must be in the window.
    #[inline]
    pub unsafe fn deliver(&self, signal: Signal) {
        // Release, each time: pairs with the Acquire of the method below that looks for it, so
        // that the owner sees what the sender did before.
        match signal {
            Signal::Arrived { round, barrier, lost } => {
                if let Some(rank) = lost {
                    // Relaxed: the arrival publishes it.
                    self.block().signals.lost.store(rank + 1, Ordering::Relaxed);
                }
                self.block().signals.arrivals[usize::from(round)].store(barrier, Ordering::Release);
            }
            Signal::Posted { rank } => {
                // SAFETY: passed on.
                let (word, bit) = unsafe { self.post_bit(rank as usize) };
                word.fetch_xor(bit, Ordering::Release);
            }
            Signal::Completed => {
                _ = self.block().signals.completions.fetch_add(1, Ordering::Release)
            }
        }
    }

    /// The partner may be one barrier ahead already.
    #[inline]
    pub fn has_arrived(&self, round: u8, barrier: u32) -> bool {
        // Acquire: see `deliver`.
        let reached = self.block().signals.arrivals[usize::from(round)].load(Ordering::Acquire);
        reached.wrapping_sub(barrier) as i32 >= 0
    }

    /// A rank without which some barrier has gone ahead.
    #[inline]
    pub fn lost_rank(&self) -> Option<u32> {
        // Relaxed: see `deliver`.
        self.block().signals.lost.load(Ordering::Relaxed).checked_sub(1)
    }

    #[inline(always)]
    pub fn own_locks(&self) -> &AtomicIsize {
        &self.block().own.locks
    }

    #[inline(always)]
    pub fn entries(&self) -> &Entries {
        &self.block().own.entries
    }

    #[inline(always)]
    pub fn gate(&self) -> &Gate {
        &self.block().signals.gate
    }

    #[inline(always)]
    pub fn has_locks(&self) -> bool {
        // Relaxed: the count orders nothing.
        self.own_locks().load(Ordering::Relaxed) > 0
    }

    /// Flips with each post of `rank`, which posts again only after this rank has completed. So
    /// the owner can tell a new post without writing to the line.
    ///
    /// # Safety
    /// `rank` must be in the window.
    #[inline]
    pub unsafe fn post_parity(&self, rank: usize) -> bool {
        // SAFETY: passed on.
        let (word, bit) = unsafe { self.post_bit(rank) };
        // Acquire: see `deliver`.
        word.load(Ordering::Acquire) & bit != 0
    }

    /// How many completions have ever arrived, modulo 2^32.
    #[inline]
    pub fn completions(&self) -> u32 {
        // Acquire: see `deliver`.
        self.block().signals.completions.load(Ordering::Acquire)
    }
}
