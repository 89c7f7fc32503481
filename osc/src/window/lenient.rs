//! What `osc_ferry_checks=lenient` makes of mistakes that other components let pass.
//!
//! Each method here starts from the error that the call would otherwise give, before it has changed
//! anything. One that has no evident meaning stays an error.

use super::Window;
use crate::epoch::{Epoch, Hold};
use crate::settings::Checks;
use ferry_ffi::{
    ActiveTarget, Assertions, Error, FlushScope, InsideMpi, LockKind, PassiveTarget, Result, say,
};
use parking_lot::Mutex;
use std::collections::BTreeSet;

/// A kind of mistake, as what is done about it.
pub struct Mistake(&'static str);

impl Mistake {
    pub const DIFFERENT_TYPES: Self = Self("the bytes are copied as they are");
    pub const LONG_SOURCE: Self = Self("only what fits is moved");
    pub const DERIVED_TYPE: Self = Self("it is taken for its elements");
    pub const ACCESS_OUTSIDE_EPOCH: Self = Self("the operation is completed at once");
    pub const FLUSH_WITHOUT_LOCK: Self = Self("it completes the operations all the same");
    pub const END_WITHOUT_BEGINNING: Self = Self("the call only completes operations");
    pub const EPOCH_INSIDE_FENCE: Self = Self("the operations so far are completed first");
    pub const NESTED_LOCK: Self = Self("both epochs are open");
    pub const FENCE_INSIDE_EPOCH: Self =
        Self("the fence completes and waits, and that epoch stays open");
    pub const FREE_INSIDE_EPOCH: Self = Self("that epoch is ended first");
    pub const STRAY_DETACH: Self = Self("nothing is detached");
}

/// The kinds that this process has warned of.
static WARNED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());

impl Window {
    #[inline(always)]
    pub(super) fn is_lenient(&self) -> bool {
        self.settings().checks == Checks::Lenient
    }

    /// Returns the error, unless checks are lenient.
    #[cold]
    pub(super) fn tolerate(&self, mistake: Mistake, error: Error) -> Result {
        if !self.is_lenient() {
            return Err(error);
        }
        if WARNED.lock().insert(mistake.0) {
            say(format_args!("warning: {error}; {}", mistake.0));
        }
        Ok(())
    }

    /// Follows each operation: no later call is sure to complete one that is outside an epoch.
    #[inline(always)]
    pub(super) fn flush_if_outside_epoch(&self, mpi: InsideMpi, rank: i32) -> Result {
        match self.peers.get(rank as usize).filter(|_| self.is_lenient()) {
            Some(peer) if !self.epochs.is_open(&peer.hold) => peer.flush(mpi, FlushScope::Target),
            _ => Ok(()),
        }
    }

    #[cold]
    pub(super) fn end_without_beginning(&self, mpi: InsideMpi, error: Error) -> Result {
        self.tolerate(Mistake::END_WITHOUT_BEGINNING, error)?;
        self.peers.flush_all(mpi, FlushScope::Target)
    }

    /// For a call that finds the epoch of a fence still open, and then tries again.
    #[cold]
    pub(super) fn leave_fence_epoch(&self, mpi: InsideMpi, error: Error) -> Result {
        if self.epochs.access.get() != Epoch::FenceInUse {
            return Err(error);
        }
        self.tolerate(Mistake::EPOCH_INSIDE_FENCE, error)?;
        self.epochs.access.change(Epoch::FenceInUse, Epoch::Closed);
        self.peers.flush_all(mpi, FlushScope::Target)
    }

    #[cold]
    pub(super) fn lock_leniently(
        &self,
        mpi: InsideMpi,
        kind: LockKind,
        rank: i32,
        assertions: Assertions,
        error: Error,
    ) -> Result {
        let peer = self.peer(rank)?;
        let must_exclude = kind == LockKind::Exclusive && !assertions.no_check();
        match (self.epochs.access.get(), peer.hold.get()) {
            (Epoch::FenceInUse, _) => {
                self.leave_fence_epoch(mpi, error)?;
                self.lock(mpi, kind, rank, assertions)
            }
            // It would wait for this rank's own shared lock.
            (Epoch::AllLocked, _) | (_, Hold::SharedEven | Hold::SharedOdd | Hold::Unchecked)
                if must_exclude =>
            {
                Err(error)
            }
            (_, Hold::Changing | Hold::Started) => Err(error),
            (_, Hold::Nothing) => {
                self.tolerate(Mistake::NESTED_LOCK, error)?;
                self.epochs.reserve_for_lock(&peer.hold, rank)?;
                self.take_lock(mpi, peer, kind, rank as usize, assertions)
            }
            _ => self.tolerate(Mistake::NESTED_LOCK, error),
        }
    }

    #[cold]
    pub(super) fn lock_all_leniently(
        &self,
        mpi: InsideMpi,
        assertions: Assertions,
        error: Error,
    ) -> Result {
        let epoch = Epoch::all(assertions);
        let is_writer = self.epochs.control.own.entries.count(self.epochs.exclusive_side) > 0;
        match self.epochs.access.get() {
            Epoch::FenceInUse => {
                self.leave_fence_epoch(mpi, error)?;
                return self.lock_all(mpi, assertions);
            }
            Epoch::Started => return Err(error),
            // It would wait for this rank's own exclusive lock.
            _ if is_writer && epoch == Epoch::AllLocked => return Err(error),
            _ => self.tolerate(Mistake::NESTED_LOCK, error)?,
        }
        if self.epochs.access.get() != Epoch::AllLocked {
            self.epochs.access.set(epoch);
            self.take_all_locks(mpi, epoch);
        }
        Ok(())
    }

    /// Ends the access epochs that are open at `MPI_Win_free`.
    #[cold]
    pub(super) fn end_access_epochs(&self, mpi: InsideMpi) -> Result {
        let mut outcome = match self.epochs.access.get() {
            Epoch::AllLocked | Epoch::AllUnchecked => self.unlock_all(mpi),
            Epoch::Started => self.complete(mpi),
            _ => Ok(()),
        };
        for (rank, peer) in (0..).zip(self.peers.iter()) {
            if peer.hold.get() >= Hold::SharedEven {
                outcome = outcome.and(self.unlock(mpi, rank));
            }
        }
        outcome
    }
}
