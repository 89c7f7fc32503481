//! Locked memory that is set aside for the queue pairs of peers that are not yet connected.
//!
//! A window could otherwise take all that the limit allows, and leave a peer out of reach. The kernel
//! charges each registration, so one buffer that is registered many times holds the place.

use super::{Domain, MemoryRegion, RegisteredBuffer, lockable_bytes};
use crate::Result;
use crate::api::Access;
use crate::memory::registration::release_all;
use parking_lot::Mutex;
use std::sync::Arc;

/// What a peer may pin, besides receive slots of its own.
const PEER_BYTES: usize = 48 << 10;

pub struct LockedReserve {
    state: Mutex<State>,
    bytes_per_peer: usize,
    domain: Arc<Domain>,
}

#[derive(Default)]
struct State {
    regions: Vec<MemoryRegion>,
    /// Last, since the regions lie in it.
    buffer: Option<RegisteredBuffer>,
}

impl LockedReserve {
    pub fn new(domain: &Arc<Domain>, slot_bytes: usize) -> Self {
        Self {
            state: Mutex::default(),
            bytes_per_peer: PEER_BYTES + slot_bytes,
            domain: domain.clone(),
        }
    }

    /// Sets aside one more peer's worth, up to a quarter of the limit, if there is one.
    pub fn grow(&self) {
        let (State { regions, buffer }, bytes) = (&mut *self.state.lock(), self.bytes_per_peer);
        if lockable_bytes().is_none_or(|limit| (regions.len() + 2) * bytes > limit / 4) {
            return;
        }
        match buffer {
            None => *buffer = RegisteredBuffer::new(&self.domain, bytes, Access::Source).ok(),
            Some(it) => {
                // SAFETY: the regions are dropped before the buffer.
                regions.extend(unsafe { self.domain.region(it.address(), bytes, Access::Source) })
            }
        }
    }

    /// Gives up one peer's worth for `pin`, and more for as long as locked memory is what that lacks. The
    /// registrations of buffers go last.
    pub fn spend<T>(&self, mut pin: impl FnMut() -> Result<T>) -> Result<T> {
        self.shrink();
        loop {
            match pin() {
                Err(error) if error.is_locked_memory() && (self.shrink() || release_all()) => {}
                outcome => return outcome,
            }
        }
    }

    /// Returns whether there was anything to give up.
    fn shrink(&self) -> bool {
        let State { regions, buffer } = &mut *self.state.lock();
        regions.pop().is_some() || buffer.take().is_some()
    }
}
