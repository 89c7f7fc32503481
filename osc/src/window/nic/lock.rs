//! The window lock, worked by NIC atomics. It is the same fair lock, in a word that no CPU touches.

use crate::control::LockState;
use crate::protocol::{Backoff, Channel};
use crate::runtime::Progress;
use crate::window::Window;
use ferry_ffi::{LockKind, Result, error};
use ferry_transport::verbs::{Atomic, Remote};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The word does not say who holds the lock, so after this long every rank is looked for.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

struct NicLock<'a> {
    window: &'a Window,
    channel: &'a Arc<Channel>,
    word: Remote,
}

impl NicLock<'_> {
    fn add(&self, amount: u64) -> Result<LockState> {
        self.channel
            .atomic::<Progress>(self.window.local.switchboard(), self.word, Atomic::Add(amount))
            .map(LockState)
    }

    fn update(&self, change: impl Fn(LockState) -> Option<LockState>) -> Result<LockState> {
        let change = |word| change(LockState(word)).map(|state| state.0);
        self.channel
            .update::<Progress>(self.window.local.switchboard(), self.word, change)
            .map(LockState)
    }

    fn acquire(&self, kind: LockKind) -> Result {
        let Some(queued) = self.update(|state| Some(state.join(kind)))?.place_of(kind) else {
            return Ok(());
        };
        let (since, mut patience, mut backoff) =
            (Instant::now(), FIRST_PATIENCE, Backoff::default());
        while !self.add(0)?.is_turn_of(queued) {
            backoff.pause::<Progress>();
            if since.elapsed() > patience {
                patience = (2 * patience).min(patience + 10 * FIRST_PATIENCE);
                self.update(|state| state.overtaken_by(queued))?;
                if let Some(rank) = self.window.find_lost(0..self.window.members.len()) {
                    return Err(self.window.lost(rank));
                }
            }
        }
        Ok(())
    }

    fn release(&self, kind: LockKind) -> Result {
        match kind {
            LockKind::Shared => self.add(LockState::READER.wrapping_neg()).map(drop),
            LockKind::Exclusive => self.update(|state| Some(state.without_writer())).map(drop),
        }
    }
}

impl Window {
    fn with_nic_lock(&self, rank: usize, work: impl FnOnce(NicLock) -> Result) -> Result {
        let channel = self.nic_channel(rank);
        let word = channel.borrow_lock::<Progress>(self.local.switchboard()).and_then(|word| {
            word.ok_or_else(|| {
                error!(Other, "NIC locks need verbs, which did not reach rank {rank}")
            })
        });
        word.and_then(|word| work(NicLock { window: self, channel, word }))
            .inspect_err(|_| channel.write_off())
    }

    pub(in crate::window) fn acquire_by_nic(&self, rank: usize, kind: LockKind) -> Result {
        self.with_nic_lock(rank, |lock| lock.acquire(kind))
    }

    /// The operations under the lock must be complete.
    pub(in crate::window) fn release_by_nic(&self, rank: usize, kind: LockKind) -> Result {
        // SeqCst: this rank's own stores come before the request that the NIC reads.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        self.with_nic_lock(rank, |lock| lock.release(kind))
    }
}
