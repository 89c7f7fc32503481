//! The shared structure through which peers call a process.

use super::doorbell::Doorbell;
use super::records::SharedRing;
use crate::api::ProcessId;
use crate::memory::Location;
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Zeroed memory is an empty mailbox, once its rings are salted.
#[repr(C)]
pub struct Mailbox {
    pub presence: CachePadded<Presence>,
    pub poll_state: CachePadded<PollState>,
    pub doorbell: CachePadded<Doorbell>,
    pub requests: SharedRing,
    /// Apart from the requests, because reading a reply never needs room elsewhere. So two
    /// processes that flood each other cannot deadlock.
    pub replies: SharedRing,
}

/// Relaxed: the exchange of addresses orders the first store, and the doorbell the others.
#[repr(C)]
pub struct Presence {
    /// The owner's id, and zero once its provider is gone.
    pub owner: AtomicU64,
    /// Set by a peer whose provider is going.
    pub has_departure: AtomicBool,
}

/// Lets peers see whether the owner is polling for messages, so that they wake its helper only if not.
/// All orderings are relaxed: a stale value costs time, and whoever waits looks again.
#[repr(C)]
pub struct PollState {
    polls: AtomicU32,
    pub is_serving: AtomicBool,
    /// Whether each ring has records that it has passed over, or requests that it has deferred.
    has_leftovers: [AtomicBool; 2],
}

impl PollState {
    /// Counts a poll by one of the program's own threads, and returns the count.
    pub fn count_poll(&self) -> u32 {
        let polls = self.polls().wrapping_add(1);
        self.polls.store(polls, Ordering::Relaxed);
        polls
    }

    pub fn polls(&self) -> u32 {
        self.polls.load(Ordering::Relaxed)
    }

    pub fn set_leftovers(&self, ring: usize, has_any: bool) {
        if self.has_leftovers[ring].load(Ordering::Relaxed) != has_any {
            self.has_leftovers[ring].store(has_any, Ordering::Relaxed);
        }
    }

    #[inline(always)]
    pub fn has_leftovers(&self) -> bool {
        self.has_leftovers.iter().fold(false, |any, it| any | it.load(Ordering::Relaxed))
    }
}

/// All that another process on the host needs to connect.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ShmAddress {
    pub id: ProcessId,
    pub mailbox: Location,
    /// Where the mailbox is in its owner.
    pub mailbox_address: usize,
    pub pid: i32,
    pub allows_single_copy: u32,
    pub ipc_namespace: u64,
    /// Zero if it has none.
    pub xpmem_segment: i64,
}

impl ShmAddress {
    /// Names the process on its host. It is never -1.
    pub fn number(&self) -> i32 {
        self.mailbox.arena.segment
    }
}
