//! Passive-target synchronisation: locks.

use super::Window;
use super::epoch::{Epoch, Hold};
use super::flush::order_memory;
use super::member::Member;
use crate::control::{FairLock, Queued};
use crate::protocol::Patience;
use crate::runtime::Progress;
use ferry_ffi::{Assertions, LockKind, Reach, Result, error};
use std::time::{Duration, Instant};

/// How long `MPI_Win_lock_all` keeps the locks that it has while it waits for another.
const HOLD_WHILE_WAITING: Duration = Duration::from_millis(100);

/// Takes a lock. If that means waiting, tells `on_wait` now and then for how long.
#[inline(always)]
fn acquire(lock: &FairLock, kind: LockKind, on_wait: impl FnMut(Duration)) {
    if let Some(queued) = lock.request(kind) {
        wait_in_queue(lock, queued, on_wait);
    }
}

#[inline(never)]
fn wait_in_queue(lock: &FairLock, queued: Queued, mut on_wait: impl FnMut(Duration)) {
    let since = Instant::now();
    let remind = || {
        let waited = since.elapsed();
        on_wait(waited);
        lock.overtake(queued, waited);
    };
    Progress::until(|| lock.try_enter(queued), remind);
}

fn release_shared<'a>(members: impl IntoIterator<Item = &'a Member>) {
    members.into_iter().for_each(|member| member.control.lock().release(LockKind::Shared));
}

impl Window {
    #[inline(always)]
    pub(super) fn lock_one(&self, kind: LockKind, rank: i32, assertions: Assertions) -> Result {
        let member = self.member(rank)?;
        self.epochs.begin_lock(&member.claim, rank)?;
        if assertions.no_check() {
            member.claim.set(Hold::Unchecked);
            return Ok(());
        }
        acquire(member.control.lock(), kind, |_| {});
        member.claim.set(if kind == LockKind::Shared { Hold::Shared } else { Hold::Exclusive });
        Ok(())
    }

    /// Ends the epoch even if an operation in it has failed.
    #[inline(always)]
    pub(super) fn unlock_one(&self, rank: i32) -> Result {
        let member = self.member(rank)?;
        let hold = self.epochs.begin_unlock(&member.claim, rank)?;
        let outcome = self.complete_messages(member, Reach::Target);
        match hold.lock() {
            Some(kind) => member.control.lock().release(kind),
            None => order_memory(Reach::Target),
        }
        self.epochs.end_lock(&member.claim);
        self.flush_all_passes.withdraw();
        outcome
    }

    pub(super) fn lock_every(&self, assertions: Assertions) -> Result {
        if assertions.no_check() {
            return self.epochs.open(Epoch::AllUnchecked, "MPI_Win_lock_all");
        }
        self.epochs.open(Epoch::AllLocked, "MPI_Win_lock_all")?;
        // The writer that holds the next lock may be waiting for one of the earlier ones. So after
        // a long wait those are let go, and taken again once the awaited one is held.
        let ranks = self.members.len();
        let (mut first, mut held) = (0, 0);
        while held < ranks {
            let next = (first + held) % ranks;
            acquire(self.members[next].control.lock(), LockKind::Shared, |waited| {
                if waited > HOLD_WHILE_WAITING {
                    release_shared((first..first + held).map(|rank| &self.members[rank % ranks]));
                    (first, held) = (next, 0);
                }
            });
            held += 1;
        }
        Ok(())
    }

    pub(super) fn unlock_every(&self) -> Result {
        let epoch = self.epochs.mode.get();
        if epoch < Epoch::AllLocked || !self.epochs.mode.change(epoch, Epoch::Closed) {
            return Err(error!(RmaSync, "MPI_Win_unlock_all without MPI_Win_lock_all"));
        }
        self.flush_all_passes.withdraw();
        let outcome = self.complete_everywhere(Reach::Target);
        if epoch == Epoch::AllLocked {
            release_shared(&self.members);
        }
        outcome
    }
}
