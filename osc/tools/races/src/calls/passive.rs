//! The calls of passive-target synchronisation.

use crate::note::{ALL_RANKS, Access, Channel, Kind, Note, Question};
use crate::origin::ops::Trigger;
use crate::polling::Idle;
use crate::{Checked, clock};
use ferry_ffi::{Assertions, Flavor, FlushScope, InsideMpi, LockKind, PassiveTarget, Result};
use ferry_stacks::Site;

impl PassiveTarget for Checked {
    fn lock(&self, mpi: InsideMpi, kind: LockKind, rank: i32, assertions: Assertions) -> Result {
        self.call(mpi, || {
            self.window.lock(mpi, kind, rank, assertions)?;
            let kind =
                if kind == LockKind::Shared { Kind::SharedLock } else { Kind::ExclusiveLock };
            if let Some(rank) = self.locked(rank) {
                self.note_lock(mpi, kind, rank as u64, assertions);
            }
            Ok(())
        })
    }

    fn unlock(&self, mpi: InsideMpi, rank: i32) -> Result {
        self.call(mpi, || {
            let ending = self.locked(rank).map(|rank| self.end_lock(mpi, Some(rank)));
            ending.unwrap_or(Ok(())).and(self.window.unlock(mpi, rank))
        })
    }

    fn lock_all(&self, mpi: InsideMpi, assertions: Assertions) -> Result {
        self.call(mpi, || {
            self.window.lock_all(mpi, assertions)?;
            self.note_lock(mpi, Kind::SharedLock, ALL_RANKS, assertions);
            Ok(())
        })
    }

    fn unlock_all(&self, mpi: InsideMpi) -> Result {
        self.call(mpi, || {
            let ending = self.window.has_locked_all().then(|| self.end_lock(mpi, None));
            ending.unwrap_or(Ok(())).and(self.window.unlock_all(mpi))
        })
    }

    fn sync(&self, mpi: InsideMpi) -> Result {
        self.call_as(mpi, Some(Idle::Sync), || {
            self.forget_snapshot();
            if self.window.flavor() == Flavor::Shared {
                // Its ranks may tell each other by loads and stores alone.
                clock::assume_order();
            }
            self.window.sync(mpi)
        })
    }

    fn flush(&self, mpi: InsideMpi, rank: i32, scope: FlushScope) -> Result {
        let is_own = rank as usize == self.window.rank();
        self.call_as(mpi, self.idle_flush().filter(|_| is_own), || {
            self.window.flush(mpi, rank, scope)?;
            self.locked(rank).map_or(Ok(()), |rank| self.advance(mpi, Some(rank), trigger(scope)))
        })
    }

    fn flush_all(&self, mpi: InsideMpi, scope: FlushScope) -> Result {
        self.call_as(mpi, self.idle_flush(), || {
            self.window.flush_all(mpi, scope)?;
            self.advance(mpi, None, trigger(scope))
        })
    }
}

fn trigger(scope: FlushScope) -> Trigger {
    match scope {
        FlushScope::Origin => Trigger::LocalFlush,
        FlushScope::Target => Trigger::Completion,
    }
}

impl Checked {
    /// The rank, if the window has it and this one has locked it.
    fn locked(&self, rank: i32) -> Option<usize> {
        let is_locked = |&rank: &usize| rank < self.window.size() && self.window.has_locked(rank);
        usize::try_from(rank).ok().filter(is_locked)
    }

    fn idle_flush(&self) -> Option<Idle> {
        self.origin.lock().held.is_empty().then_some(Idle::Flush)
    }

    fn note_lock(&self, mpi: InsideMpi, kind: Kind, number: u64, assertions: Assertions) {
        self.forget_snapshot();
        self.origin.lock().no_succeed = None;
        self.send(mpi, 0, Note { number, ..Note::of_call(kind, Site::here(), assertions) }, &[]);
        self.order_notes(mpi, 0);
        let channels = Channel::acquired_by_lock(number, kind == Kind::ExclusiveLock);
        self.acquire_from(mpi, 0, &Question::Releases(channels));
    }

    /// Precedes the release of the lock on one rank, or on all.
    fn end_lock(&self, mpi: InsideMpi, rank: Option<usize>) -> Result {
        let outcome = self.advance(mpi, rank, Trigger::Completion);
        let number = rank.map_or(ALL_RANKS, |rank| rank as u64);
        let is_atomic = {
            let all = &mut self.origin.lock().has_lone_accumulate;
            if rank.is_none() {
                all.clear();
            }
            rank.and_then(|rank| all.remove(&rank)) == Some(true)
        };
        let access = Access { is_atomic, ..Access::default() };
        clock::tick_often();
        self.release_to(mpi, 0, Note { number, access, ..Note::new(Kind::Unlock) });
        outcome
    }
}
