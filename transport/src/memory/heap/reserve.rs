//! How much address space a process keeps mapped for blocks that it does not have yet.
//!
//! Mapping memory on every rank of a host takes several times as long as the rest of a window.

use rustix::process::{Resource, getrlimit};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

/// Shared out among the heaps that a process maps: its own, and each peer's.
const TOTAL: usize = 64 << 20;
/// No share is smaller, so that small windows stay cheap among any number of ranks.
pub const LEAST_SHARE: usize = 4 << 20;

/// Relaxed: the counts only steer caching, and publish nothing.
#[derive(Default)]
pub struct Reserve {
    pub peers: AtomicUsize,
    /// How often an arena of a peer has been unmapped, modulo 2^32.
    pub unmappings: AtomicU32,
    /// Of all peers' arenas.
    pub mapped_bytes: AtomicUsize,
}

impl Reserve {
    /// Whether to map that much for speed alone. Under `ulimit -v` the program may need the address space for
    /// itself, so such mappings get a sixteenth of it at most.
    pub fn can_spare(&self, bytes: usize) -> bool {
        let limit = getrlimit(Resource::As).current;
        limit.is_none_or(|limit| self.mapped_bytes.load(Relaxed) + bytes <= limit as usize / 16)
    }

    /// For one heap.
    pub fn share(&self) -> usize {
        (TOTAL / (self.peers.load(Relaxed) + 1)).max(LEAST_SHARE)
    }
}
