//! The window lock, worked by NIC atomics. It is the same fair lock, in a word that no CPU touches.

use crate::control::{Held, LockState, Step, Waiter};
use crate::protocol::{Channel, pause};
use crate::runtime::Progress;
use crate::window::Window;
use ferry_ffi::{LockKind, Result, error};
use ferry_transport::verbs::{Atomic, Remote};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The word does not say who holds the lock, so after this long every rank is looked for.
const FIRST_SEARCH: Duration = Duration::from_secs(1);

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

    fn acquire(&self, kind: LockKind, mut on_wait: impl FnMut(Duration)) -> Result<Held> {
        let mut waiter = match self.update(|state| Some(state.join(kind)))?.outcome_of(kind) {
            Ok(held) => return Ok(held),
            Err(place) => Waiter::new(place),
        };
        let (since, mut next_search) = (Instant::now(), FIRST_SEARCH);
        loop {
            match waiter.step(self.add(0)?, Instant::now) {
                Step::Enter(held) => return Ok(held),
                Step::Make(change) => _ = self.update(change)?,
                Step::Wait => pause::<Progress>(since.elapsed()),
            }
            on_wait(since.elapsed());
            if since.elapsed() > next_search {
                next_search = (2 * next_search).min(next_search + 10 * FIRST_SEARCH);
                if let Some(rank) = self.window.find_lost(0..self.window.members.len()) {
                    return Err(self.window.lost(rank));
                }
            }
        }
    }

    fn release(&self, held: Held) -> Result {
        match held {
            Held::Shared { phase } => self.add(LockState::reader(phase).wrapping_neg()).map(drop),
            Held::Exclusive => self.update(|state| Some(state.without_writer())).map(drop),
        }
    }
}

impl Window {
    fn with_nic_lock<T>(&self, rank: usize, work: impl FnOnce(NicLock) -> Result<T>) -> Result<T> {
        let channel = self.nic_channel(rank);
        let word = channel.borrow_lock::<Progress>(self.local.switchboard()).and_then(|word| {
            word.ok_or_else(|| {
                error!(Other, "NIC locks need verbs, which did not reach rank {rank}")
            })
        });
        word.and_then(|word| work(NicLock { window: self, channel, word }))
            .inspect_err(|_| channel.write_off())
    }

    pub(in crate::window) fn acquire_by_nic(
        &self,
        rank: usize,
        kind: LockKind,
        on_wait: impl FnMut(Duration),
    ) -> Result<Held> {
        self.with_nic_lock(rank, |lock| lock.acquire(kind, on_wait))
    }

    /// The operations under the lock must be complete.
    pub(in crate::window) fn release_by_nic(&self, rank: usize, held: Held) -> Result {
        // SeqCst: this rank's own stores come before the request that the NIC reads.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        self.with_nic_lock(rank, |lock| lock.release(held))
    }
}
