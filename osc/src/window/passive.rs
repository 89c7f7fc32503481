//! Passive-target synchronisation: locks.

use super::Window;
use super::epoch::{Epoch, Hold};
use super::flush::order_memory;
use super::loss::wait_unless_lost;
use super::member::Member;
use crate::control::{FairLock, Queued};
use crate::protocol::{Channel, died_locking};
use crate::runtime::Progress;
use ferry_ffi::{Assertions, LockKind, Reach, Result, error};
use std::sync::Arc;
use std::time::Duration;

/// How long `MPI_Win_lock_all` keeps the locks that it has while it waits for another.
const HOLD_WHILE_WAITING: Duration = Duration::from_millis(100);

impl Window {
    /// Takes a mapped lock. If that means waiting, tells `on_wait` now and then for how long.
    #[inline(always)]
    fn acquire(&self, lock: &FairLock, kind: LockKind, on_wait: impl FnMut(Duration)) -> Result {
        lock.request(kind).map_or(Ok(()), |queued| self.wait_in_queue(lock, queued, on_wait))
    }

    #[inline(never)]
    fn wait_in_queue(
        &self,
        lock: &FairLock,
        queued: Queued,
        mut on_wait: impl FnMut(Duration),
    ) -> Result {
        let on_wait = |waited| {
            on_wait(waited);
            lock.overtake(queued, waited);
        };
        let find_dead = || {
            let dead = self.neighbours().find(|(_, link, control)| died_locking(link, *control));
            dead.map(|(rank, ..)| rank)
        };
        wait_unless_lost(|| lock.try_enter(queued), on_wait, find_dead)
            .map_err(|rank| self.lost(rank))
    }

    #[inline(never)]
    fn acquire_remotely(&self, rank: usize, kind: LockKind) -> Result {
        if self.nic.has_locks {
            return self.acquire_by_nic(rank, kind);
        }
        let channel = self.channel(rank);
        channel
            .lock::<Progress>(self.local.switchboard(), kind)
            .inspect_err(|_| channel.write_off())
    }

    #[inline(always)]
    pub(super) fn lock_one(&self, kind: LockKind, rank: i32, assertions: Assertions) -> Result {
        let member = self.member(rank)?;
        self.epochs.begin_lock(&member.claim, rank)?;
        if assertions.no_check() {
            member.claim.set(Hold::Unchecked);
            return Ok(());
        }
        let acquired = match &member.control {
            Some(control) if !self.nic.has_locks => self.acquire(control.lock(), kind, |_| {}),
            _ => self.acquire_remotely(rank as usize, kind),
        };
        acquired.inspect_err(|_| self.epochs.end_lock(&member.claim))?;
        member.claim.set(if kind == LockKind::Shared { Hold::Shared } else { Hold::Exclusive });
        Ok(())
    }

    /// Ends the epoch even if an operation in it has failed.
    #[inline(always)]
    pub(super) fn unlock_one(&self, rank: i32) -> Result {
        let member = self.member(rank)?;
        let hold = self.epochs.begin_unlock(&member.claim, rank)?;
        let mut outcome = member
            .channel
            .get()
            .map_or(Ok(()), |channel| self.finish_channel(channel, member, hold));
        match (hold.lock(), member.control) {
            (Some(kind), _) if self.nic.has_locks => {
                outcome = outcome.and(self.release_by_nic(rank as usize, kind))
            }
            (Some(kind), Some(control)) => control.lock().release(kind),
            _ => order_memory(Reach::Target),
        }
        self.epochs.end_lock(&member.claim);
        self.flush_all_passes.withdraw();
        // Last, since progress may yield the core, and all that queue for the lock would wait.
        member.ticker.tick();
        outcome
    }

    #[inline(never)]
    fn finish_channel(&self, channel: &Arc<Channel>, member: &Member, hold: Hold) -> Result {
        if hold.lock().is_some() && member.control.is_none() && !self.nic.has_locks {
            channel.unlock::<Progress>(self.local.switchboard());
        }
        self.complete_channel(channel, Reach::Target).inspect_err(|_| channel.write_off())
    }

    /// Takes the mapped locks. Those of other ranks wait for [`Self::lock_on_first_use`], so that a
    /// rank that is never accessed costs no message and no connection.
    pub(super) fn lock_every(&self, assertions: Assertions) -> Result {
        if assertions.no_check() {
            return self.epochs.open(Epoch::AllUnchecked, "MPI_Win_lock_all");
        }
        self.epochs.open(Epoch::AllLocked, "MPI_Win_lock_all")?;
        self.epochs.count_locks(1);
        if self.nic.has_locks {
            let acquired =
                self.team.mapped.iter().try_for_each(|&rank| self.lock_as_part_of_all(rank));
            return acquired.inspect_err(|_| _ = self.unlock_every());
        }
        // The writer that holds the next lock may be waiting for one of the earlier ones. So after
        // a long wait those are let go, and taken again once the awaited one is held.
        let ranks = self.team.mapped.len();
        let lock = |index: usize| self.mapped_lock(index % ranks);
        let release = |first: usize, held: usize| {
            (first..first + held).for_each(|index| lock(index).release(LockKind::Shared))
        };
        let (mut first, mut held) = (0, 0);
        while held < ranks {
            let next = first + held;
            let acquired = self.acquire(lock(next), LockKind::Shared, |waited| {
                if waited > HOLD_WHILE_WAITING {
                    release(first, held);
                    (first, held) = (next, 0);
                }
            });
            if acquired.is_err() {
                release(first, held);
                self.epochs.count_locks(-1);
                self.epochs.mode.set(Epoch::Closed);
                return acquired;
            }
            held += 1;
        }
        Ok(())
    }

    fn mapped_lock(&self, index: usize) -> &FairLock {
        self.members[self.team.mapped[index]].control.as_ref().expect("the rank is mapped").lock()
    }

    /// To be called before each operation that goes by message.
    #[inline(always)]
    pub(super) fn lock_on_first_use(&self, rank: usize, member: &Member) -> Result {
        let is_due = member.control.is_none()
            && self.epochs.mode.get() == Epoch::AllLocked
            && member.claim.get() != Hold::PartOfAll;
        if is_due { self.lock_as_part_of_all(rank) } else { Ok(()) }
    }

    #[inline(never)]
    fn lock_as_part_of_all(&self, rank: usize) -> Result {
        let claim = &self.members[rank].claim;
        Progress::wait(|| {
            claim.get() == Hold::PartOfAll || claim.change(Hold::Nothing, Hold::Changing)
        });
        if claim.get() == Hold::PartOfAll {
            return Ok(());
        }
        self.acquire_remotely(rank, LockKind::Shared).inspect_err(|_| claim.set(Hold::Nothing))?;
        self.locked_on_first_use.lock().push(rank);
        claim.set(Hold::PartOfAll);
        Ok(())
    }

    pub(super) fn unlock_every(&self) -> Result {
        let epoch = self.epochs.mode.get();
        if epoch < Epoch::AllLocked || !self.epochs.mode.change(epoch, Epoch::Closed) {
            return Err(error!(RmaSync, "MPI_Win_unlock_all without MPI_Win_lock_all"));
        }
        self.flush_all_passes.withdraw();
        let (mut locked, by_nic) = (self.locked_on_first_use.lock(), self.nic.has_locks);
        for &rank in locked.iter().filter(|_| !by_nic) {
            self.channel(rank).unlock::<Progress>(self.local.switchboard());
        }
        let mut outcome = self.complete_everywhere(Reach::Target).inspect_err(|_| self.write_off());
        for rank in locked.drain(..) {
            self.members[rank].claim.set(Hold::Nothing);
            if by_nic {
                outcome = outcome.and(self.release_by_nic(rank, LockKind::Shared));
            }
        }
        if epoch == Epoch::AllLocked {
            let mapped = if by_nic { 0 } else { self.team.mapped.len() };
            (0..mapped).for_each(|index| self.mapped_lock(index).release(LockKind::Shared));
            self.epochs.count_locks(-1);
        }
        outcome
    }
}
