//! The calls of passive-target synchronisation.

use super::Window;
use super::lenient::Mistake;
use crate::epoch::{Epoch, Epochs, Hold};
use crate::path::{Peer, order_memory};
use crate::shared::{FairLock, Held};
use crate::sync::gating::{self, Locks};
use crate::sync::{Awaited, HAS_LOCKED_ALL, Stall, WindowLocks};
use ferry_ffi::{
    Assertions, FlushScope, InsideMpi, LockKind, PROC_NULL, PassiveTarget, Result, error,
};
use std::sync::atomic::Ordering::Relaxed;

impl PassiveTarget for Window {
    /// A free lock on this host, below `MPI_THREAD_MULTIPLE`.
    #[inline(always)]
    fn try_lock(&self, kind: LockKind, rank: i32, assertions: Assertions) -> bool {
        let Some((peer, lock)) = self.lock_for_shortcut(rank) else { return false };
        if self.epochs.current() != Epoch::Closed || peer.hold.load(Relaxed) != Hold::Nothing {
            return false;
        }
        // First, so that a death with the lock is seen as one.
        self.epochs.count_locks(1, false);
        let Epochs { gate, control, exclusive_side: side, .. } = &self.epochs;
        let (gate, entries, side) = (&gate.from_peers.gate, &control.own.entries, *side);
        let hold = match kind {
            _ if assertions.no_check() => Hold::Unchecked,
            LockKind::Shared if lock.try_shared() => Hold::SharedEven,
            LockKind::Exclusive if gating::try_exclusive(gate, entries, (side, false), lock) => {
                Hold::Exclusive
            }
            _ => {
                self.epochs.count_locks(-1, false);
                return false;
            }
        };
        peer.hold.store(hold, Relaxed);
        true
    }

    #[inline(always)]
    fn try_unlock(&self, rank: i32) -> bool {
        let Some((peer, lock)) = self.lock_for_shortcut(rank) else { return false };
        if !(peer.is_flushed_at_once.load(Relaxed) && peer.budget.try_spend()) {
            return false;
        }
        match peer.hold.load(Relaxed) {
            Hold::SharedEven if lock.try_release(Held::Shared { phase: false }) => {}
            Hold::Exclusive if lock.try_release(Held::Exclusive) => {
                self.epochs.control.own.entries.remove(self.epochs.exclusive_side, false)
            }
            Hold::Unchecked => order_memory(FlushScope::Target),
            _ => return false,
        }
        peer.hold.store(Hold::Nothing, Relaxed);
        self.epochs.count_locks(-1, false);
        self.flush_all_budget.clear();
        true
    }

    #[inline(always)]
    fn lock(&self, mpi: InsideMpi, kind: LockKind, rank: i32, assertions: Assertions) -> Result {
        let Some(peer) = self.peers.get(rank as usize) else { return self.allow_null(rank) };
        if let Err(error) = self.epochs.begin_lock(&peer.hold, rank) {
            return self.lock_leniently(mpi, kind, rank, assertions, error);
        }
        self.take_lock(mpi, peer, kind, rank as usize, assertions)
    }

    /// Ends the epoch even if an operation in it has failed.
    #[inline(always)]
    fn unlock(&self, mpi: InsideMpi, rank: i32) -> Result {
        let Some(peer) = self.peers.get(rank as usize) else { return self.allow_null(rank) };
        let held = match self.epochs.begin_unlock(&peer.hold, rank) {
            Ok(hold) => hold.held(),
            Err(error) => return self.end_without_beginning(mpi, error),
        };
        let outcome = match held {
            Some(held) => self.locks(mpi).release(rank as usize, held),
            None => {
                order_memory(FlushScope::Target);
                peer.finish_epoch(mpi)
            }
        };
        if held == Some(Held::Exclusive) {
            gating::end_exclusive(self.locks(mpi));
        }
        self.epochs.end_lock(&peer.hold);
        self.flush_all_budget.clear();
        // Last, since progress may yield the core, and all that queue for the lock would wait.
        peer.budget.spend(mpi);
        outcome
    }

    fn lock_all(&self, mpi: InsideMpi, assertions: Assertions) -> Result {
        let epoch = Epoch::all(assertions);
        if let Err(error) = self.epochs.open(epoch, "MPI_Win_lock_all") {
            return self.lock_all_leniently(mpi, assertions, error);
        }
        self.take_all_locks(mpi, epoch);
        Ok(())
    }

    fn unlock_all(&self, mpi: InsideMpi) -> Result {
        let epoch = self.epochs.current();
        if epoch < Epoch::AllLocked || !self.epochs.change(epoch, Epoch::Closed) {
            let error = error!(RmaSync, "MPI_Win_unlock_all without MPI_Win_lock_all");
            return self.end_without_beginning(mpi, error);
        }
        self.flush_all_budget.clear();
        let outcome = self.peers.flush_all(mpi, FlushScope::Target);
        let outcome = outcome.inspect_err(|_| _ = self.peers.discard_lost(mpi));
        if epoch == Epoch::AllLocked {
            gating::unlock_all(self.locks(mpi));
        }
        outcome
    }

    /// It needs no epoch: programs call it on shared windows without one.
    #[inline(always)]
    fn sync(&self, mpi: InsideMpi) -> Result {
        self.peers.window.providers.poll();
        self.peers.own().budget.spend(mpi);
        order_memory(FlushScope::Target);
        Ok(())
    }

    #[inline(always)]
    fn try_flush(&self, rank: i32, scope: FlushScope) -> bool {
        let Some(peer) = self.peers.get(rank as usize) else { return false };
        let is_done = self.epochs.is_locked(&peer.hold) & peer.is_flushed_at_once.load(Relaxed)
            && peer.budget.try_spend();
        if is_done {
            order_memory(scope);
        }
        is_done
    }

    #[inline(always)]
    fn try_flush_all(&self, scope: FlushScope) -> bool {
        let is_done = self.flush_all_budget.try_spend()
            || (self.epochs.is_any_locked()
                && self.local.takes_messages
                && self.peers.dispatcher.backlog.is_empty()
                && self.peers.own().budget.try_spend());
        if is_done {
            order_memory(scope);
        }
        is_done
    }

    #[inline(always)]
    fn flush(&self, mpi: InsideMpi, rank: i32, scope: FlushScope) -> Result {
        let Some(peer) = self.peers.get(rank as usize) else { return self.allow_null(rank) };
        if !self.epochs.is_locked(&peer.hold) {
            let error = error!(RmaSync, "a flush needs a lock on its target, rank {rank}");
            self.tolerate(Mistake::FLUSH_WITHOUT_LOCK, error)?;
        }
        // Programs take this for a flush of their target, which on one host of stock Open MPI it is.
        if rank as usize == self.peers.rank && !self.settings().checks.is_strict() {
            return self.peers.flush_host(mpi, scope);
        }
        peer.flush(mpi, scope)
    }

    fn flush_all(&self, mpi: InsideMpi, scope: FlushScope) -> Result {
        if !self.epochs.is_any_locked() {
            self.tolerate(Mistake::FLUSH_WITHOUT_LOCK, error!(RmaSync, "a flush needs a lock"))?;
        } else if !self.local.takes_messages {
            self.flush_all_budget.spend(mpi);
        }
        self.peers.flush_all(mpi, scope)
    }
}

impl Window {
    #[inline(always)]
    fn locks<'a>(&'a self, mpi: InsideMpi<'a>) -> WindowLocks<'a> {
        WindowLocks::new(mpi, &self.peers, &self.epochs)
    }

    #[inline(always)]
    fn lock_for_shortcut(&self, rank: i32) -> Option<(&Peer, &FairLock)> {
        let peer = self.peers.get(rank as usize).filter(|it| it.has_lock_shortcuts)?;
        // SAFETY: such a peer has a control block, by `Peers::allow_lock_shortcuts`.
        Some((peer, &unsafe { peer.control.as_ref().unwrap_unchecked() }.lock))
    }

    /// For a rank that the window does not have.
    #[cold]
    fn allow_null(&self, rank: i32) -> Result {
        if rank == PROC_NULL { Ok(()) } else { self.peer(rank).map(drop) }
    }

    /// The peer must be reserved for this thread.
    #[inline(always)]
    pub(super) fn take_lock(
        &self,
        mpi: InsideMpi,
        peer: &Peer,
        kind: LockKind,
        rank: usize,
        assertions: Assertions,
    ) -> Result {
        let stall = Stall::new(Awaited::Lock { rank, kind });
        let locks = WindowLocks { stall: Some(&stall), ..self.locks(mpi) };
        let hold = match kind {
            _ if assertions.no_check() => Ok(Hold::Unchecked),
            LockKind::Shared => locks.acquire(rank, kind, |_| {}).map(Hold::of),
            LockKind::Exclusive => gating::lock_exclusive(locks, rank).map(|()| Hold::Exclusive),
        };
        peer.hold.store(hold.inspect_err(|_| self.epochs.end_lock(&peer.hold))?, Relaxed);
        Ok(())
    }

    pub(super) fn take_all_locks(&self, mpi: InsideMpi, epoch: Epoch) {
        if epoch == Epoch::AllLocked {
            HAS_LOCKED_ALL.store(true, Relaxed);
            let stall = Stall::new(Awaited::LockAll);
            gating::lock_all(WindowLocks { stall: Some(&stall), ..self.locks(mpi) });
        }
    }
}
