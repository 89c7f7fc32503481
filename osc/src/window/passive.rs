//! Passive-target synchronisation: the epochs of locks. `locking` has the way to take them.

use super::Window;
use super::epoch::{Epoch, Hold};
use super::flush::order_memory;
use super::member::Member;
use crate::control::Held;
use crate::locking::{self, LockRoutes};
use ferry_ffi::{Assertions, LockKind, Reach, Result, error};

impl Window {
    #[inline(always)]
    pub(super) fn lock_one(&self, kind: LockKind, rank: i32, assertions: Assertions) -> Result {
        let member = self.member(rank)?;
        if let Err(error) = self.epochs.begin_lock(&member.claim, rank) {
            return self.lock_leniently(kind, rank, assertions, error);
        }
        self.take_lock(member, kind, rank as usize, assertions)
    }

    /// The target must be reserved for this thread.
    #[inline(always)]
    pub(super) fn take_lock(
        &self,
        member: &Member,
        kind: LockKind,
        rank: usize,
        assertions: Assertions,
    ) -> Result {
        let hold = match kind {
            _ if assertions.no_check() => Ok(Hold::Unchecked),
            LockKind::Shared => self.acquire(rank, kind, |_| {}).map(Hold::of),
            LockKind::Exclusive => locking::lock_exclusive(self, rank).map(|()| Hold::Exclusive),
        };
        member.claim.set(hold.inspect_err(|_| self.epochs.end_lock(&member.claim))?);
        Ok(())
    }

    /// Ends the epoch even if an operation in it has failed.
    #[inline(always)]
    pub(super) fn unlock_one(&self, rank: i32) -> Result {
        let member = self.member(rank)?;
        let held = match self.epochs.begin_unlock(&member.claim, rank) {
            Ok(hold) => hold.held(),
            Err(error) => return self.end_without_beginning(error),
        };
        let outcome = match held {
            Some(held) => self.release(rank as usize, held),
            None => {
                order_memory(Reach::Target);
                self.complete_for_unlock(member)
            }
        };
        if held == Some(Held::Exclusive) {
            locking::end_exclusive(self);
        }
        self.epochs.end_lock(&member.claim);
        self.flush_all_passes.withdraw();
        // Last, since progress may yield the core, and all that queue for the lock would wait.
        member.ticker.tick();
        outcome
    }

    pub(super) fn lock_every(&self, assertions: Assertions) -> Result {
        let epoch = Epoch::all(assertions);
        if let Err(error) = self.epochs.open(epoch, "MPI_Win_lock_all") {
            return self.lock_all_leniently(assertions, error);
        }
        self.take_all_locks(epoch);
        Ok(())
    }

    pub(super) fn take_all_locks(&self, epoch: Epoch) {
        if epoch == Epoch::AllLocked {
            self.local.runtime.lock_history.note_lock_all();
            locking::lock_all(self);
        }
    }

    pub(super) fn unlock_every(&self) -> Result {
        let epoch = self.epochs.mode.get();
        if epoch < Epoch::AllLocked || !self.epochs.mode.change(epoch, Epoch::Closed) {
            return self.end_without_beginning(error!(
                RmaSync,
                "MPI_Win_unlock_all without MPI_Win_lock_all"
            ));
        }
        self.flush_all_passes.withdraw();
        let outcome = self.complete_everywhere(Reach::Target).inspect_err(|_| self.write_off());
        if epoch == Epoch::AllLocked {
            locking::unlock_all(self);
        }
        outcome
    }
}
