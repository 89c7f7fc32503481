//! The words by which other ranks tell one rank of their barriers, posts and completes.
//!
//! Each Release in [`Signals::deliver`] pairs with the Acquire of the method that looks for that
//! signal, so that the owner sees what the sender did before.

use crate::primitives::{AtomicU32, AtomicU64, Ordering};
use serde::{Deserialize, Serialize};

pub const BARRIER_ROUNDS: usize = 18;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Signal {
    Arrived { round: u8, barrier: u32, lost: Option<u32> },
    Posted { rank: u32 },
    Completed { rank: u32 },
}

#[derive(Default)]
#[repr(C)]
pub struct SignalWords {
    /// Counts the access epochs that origins have completed.
    completions: AtomicU32,
    /// The origin of the last. Relaxed: the count publishes it.
    last_to_complete: AtomicU32,
    /// How many barriers the partner of each round has reached.
    arrivals: [AtomicU32; BARRIER_ROUNDS],
    /// One more than a rank that a partner knows to be lost, or zero. Relaxed: the arrival
    /// publishes it.
    lost: AtomicU32,
}

#[derive(Clone, Copy)]
pub struct Signals<'a> {
    pub words: &'a SignalWords,
    /// A bit for each rank.
    pub posts: &'a [AtomicU64],
}

impl Signals<'_> {
    pub fn deliver(self, signal: Signal) {
        match signal {
            Signal::Arrived { round, barrier, lost } => {
                lost.inspect(|rank| self.words.lost.store(rank + 1, Ordering::Relaxed));
                self.words.arrivals[usize::from(round)].store(barrier, Ordering::Release);
            }
            Signal::Posted { rank } => {
                self.posts[rank as usize / 64].fetch_xor(1 << (rank % 64), Ordering::Release);
            }
            Signal::Completed { rank } => {
                self.words.last_to_complete.store(rank, Ordering::Relaxed);
                self.words.completions.fetch_add(1, Ordering::Release);
            }
        }
    }

    /// The partner may be one barrier ahead already.
    pub fn has_arrived(self, round: u8, barrier: u32) -> bool {
        let reached = self.words.arrivals[usize::from(round)].load(Ordering::Acquire);
        reached.wrapping_sub(barrier) as i32 >= 0
    }

    /// A rank without which some barrier has gone ahead.
    pub fn lost_rank(self) -> Option<u32> {
        self.words.lost.load(Ordering::Relaxed).checked_sub(1)
    }

    /// Flips with each post of `rank`, which posts again only after this rank has completed. So
    /// the owner can tell a new post without writing to the line.
    pub fn post_parity(self, rank: usize) -> bool {
        self.posts[rank / 64].load(Ordering::Acquire) & 1 << (rank % 64) != 0
    }

    pub fn last_to_complete(self) -> usize {
        self.words.last_to_complete.load(Ordering::Relaxed) as usize
    }

    /// How many completions have ever arrived, modulo 2^32.
    pub fn completions(self) -> u32 {
        self.words.completions.load(Ordering::Acquire)
    }
}
