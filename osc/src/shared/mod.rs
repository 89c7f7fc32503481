//! The synchronisation state that each rank keeps for a window, in memory that its host's other
//! ranks map. A rank waits only on its own block, except for locks.

mod gate;
mod holdoff;
mod line;
mod lock;
mod region_table;
mod regions;
mod signals;
mod split_copy;
mod stripes;

pub use gate::{Entries, Gate, GateAnswer, GateCommand, GateUser, Side};
pub use holdoff::{Holdoff, next_allowance};
pub use lock::{FairLock, Held, LockRequest, LockState, LockWord, QueuePosition};
pub use region_table::{Region, Slot};
pub use regions::Regions;
pub use signals::{Signal, Signals};
pub use split_copy::Turn;
pub use stripes::Stripes;

use ferry_transport::api::Mapping;
use line::Line;
use region_table::RegionTable;
use signals::SignalWords;
use split_copy::SplitCopy;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU32, AtomicU64, Ordering};

/// The most ranks in a window: each can hold a share of one lock.
pub const MAX_RANKS: usize = lock::MAX_READERS;
/// The most ranks of a window on one host: each can queue for one lock.
pub const MAX_RANKS_ON_HOST: usize = lock::MAX_WRITERS / 2;
/// The rest of that queue. Further ranks of other hosts wait outside it.
pub const MAX_REMOTE_WRITERS: usize = lock::MAX_WRITERS - MAX_RANKS_ON_HOST;
/// The most ranks of a window whose locks NICs work: nothing keeps writers outside the queue there.
pub const MAX_NIC_LOCK_RANKS: usize = lock::MAX_WRITERS;
const _: () = assert!(MAX_RANKS < 1 << signals::BARRIER_ROUNDS);

/// Zeros are its initial state. A bit for each rank follows it: see [`Signals::post_parity`].
#[repr(C)]
pub struct ControlBlock {
    pub lock: Line<FairLock>,
    pub from_peers: Line<FromPeers>,
    pub own: Line<Own>,
    pub split_copy: Line<SplitCopy>,
    pub regions: Line<RegionTable>,
    pub stripes: Stripes,
}

/// They share lines, since no signal changes in a passive epoch.
#[repr(C)]
pub struct FromPeers {
    signals: SignalWords,
    /// The host's, in the block of its first rank.
    pub gate: Gate,
    /// How many notes of a tool have been sent to this rank, if all ranks share its host.
    pub notes: AtomicU64,
}

/// What only the block's own rank writes.
#[repr(C)]
pub struct Own {
    /// How many locks of the window it holds or awaits. Others read it only once it has died.
    pub locks: AtomicIsize,
    pub entries: Entries,
    /// How many barriers it has entered. Relaxed: the user orders a window's collective calls.
    pub barriers: AtomicU32,
    /// Whether it answers questions about long waits. Relaxed: they come seconds after it is set.
    pub answers_questions: AtomicBool,
}

/// One rank's block, which it keeps mapped.
#[derive(Clone)]
pub struct Control {
    address: usize,
    _mapping: Mapping,
}

impl Control {
    pub fn bytes(ranks: usize) -> usize {
        size_of::<ControlBlock>() + ranks.div_ceil(64) * size_of::<AtomicU64>()
    }

    /// # Safety
    /// While the mapping lives, the address must hold a block for all the window's ranks, aligned to 64 and
    /// zeroed before its first use.
    pub unsafe fn new(address: usize, _mapping: Mapping) -> Self {
        Self { address, _mapping }
    }

    /// # Safety
    /// The window must have that many ranks.
    pub unsafe fn signals(&self, ranks: usize) -> Signals<'_> {
        let first = (self.address + size_of::<ControlBlock>()) as *const AtomicU64;
        // SAFETY: see `new`.
        let posts = unsafe { std::slice::from_raw_parts(first, ranks.div_ceil(64)) };
        Signals { words: &self.from_peers.signals, posts }
    }

    pub fn has_locks(&self) -> bool {
        // Relaxed: the count orders nothing.
        self.own.locks.load(Ordering::Relaxed) > 0
    }
}

impl std::ops::Deref for Control {
    type Target = ControlBlock;

    #[inline(always)]
    fn deref(&self) -> &ControlBlock {
        // SAFETY: see `new`.
        unsafe { &*(self.address as *const ControlBlock) }
    }
}

#[cfg(test)]
#[path = "../../tests/unit/words.rs"]
mod tests;
