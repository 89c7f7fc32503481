//! What ferry makes of mistakes that other components let pass, unless its checks are strict.
//!
//! Each method here starts from the error that the call would otherwise give, before it has changed
//! anything. One that has no evident meaning stays an error.

use super::Window;
use crate::epoch::{Epoch, Hold};
use crate::settings::Checks;
use ferry_ffi::{
    ActiveTarget, Assertions, Error, FlushScope, InsideMpi, LockKind, PassiveTarget, Result,
    WinRef, say,
};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

/// A kind of mistake.
pub struct Mistake {
    /// What is done about it.
    remedy: &'static str,
    /// Whether programs make it unnoticed on stock Open MPI, also if they handle errors.
    is_forgiven: bool,
}

const fn mistake(remedy: &'static str) -> Mistake {
    Mistake { remedy, is_forgiven: false }
}

impl Mistake {
    pub const DIFFERENT_TYPES: Self = mistake("the bytes are copied as they are");
    pub const LONG_SOURCE: Self = mistake("only what fits is moved");
    pub const DERIVED_TYPE: Self = mistake("it is taken for its elements").forgiven_if(true);
    pub const ACCESS_OUTSIDE_EPOCH: Self = mistake("the operation is completed at once");
    pub const FLUSH_WITHOUT_LOCK: Self = mistake("it completes the operations all the same");
    pub const END_WITHOUT_BEGINNING: Self = mistake("the call only completes operations");
    pub const EPOCH_INSIDE_FENCE: Self = mistake("the operations so far are completed first");
    pub const NESTED_LOCK: Self = mistake("both epochs are open");
    pub const FENCE_INSIDE_EPOCH: Self =
        mistake("the fence completes and waits, and that epoch stays open");
    pub const FREE_INSIDE_EPOCH: Self = mistake("that epoch is ended first");
    pub const STRAY_DETACH: Self = mistake("nothing is detached");
    pub const UNIT_ZERO: Self = mistake("every displacement means the start").forgiven_if(true);
    pub const OTHER_RANKS_SEGMENT: Self =
        mistake("it goes to the neighbouring segments").forgiven_if(true);

    pub const fn forgiven_if(self, is_forgiven: bool) -> Self {
        Self { is_forgiven, ..self }
    }

    /// Returns the error, unless the mistake is to be carried out.
    #[cold]
    pub fn tolerate(self, checks: Checks, win: WinRef, error: Error) -> Result {
        /// The kinds that this process has warned of.
        static WARNED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let is_handled = checks == Checks::Auto && !self.is_forgiven && !win.ends_job_on_error();
        let is_first = || WARNED.lock().insert(self.remedy);
        if checks.is_strict() || is_handled {
            // A program that ignores the error would hide it from one who looks for races.
            if checks == Checks::Races && !win.ends_job_on_error() && is_first() {
                say!("warning: {error}; the call fails");
            }
            return Err(error);
        }
        if is_first() {
            say!("warning: {error}; {}", self.remedy);
        }
        Ok(())
    }
}

impl Window {
    #[cold]
    pub(super) fn tolerate(&self, mistake: Mistake, error: Error) -> Result {
        mistake.tolerate(self.settings().checks, self.win, error)
    }

    /// Follows each operation: no later call is sure to complete one that is outside an epoch.
    #[inline(always)]
    pub(super) fn flush_if_outside_epoch(&self, mpi: InsideMpi, rank: i32) -> Result {
        match self.peers.get(rank as usize) {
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
        if self.epochs.current() != Epoch::FenceInUse {
            return Err(error);
        }
        self.tolerate(Mistake::EPOCH_INSIDE_FENCE, error)?;
        self.epochs.change(Epoch::FenceInUse, Epoch::Closed);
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
        match (self.epochs.current(), peer.hold.load(Relaxed)) {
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
        match self.epochs.current() {
            Epoch::FenceInUse => {
                self.leave_fence_epoch(mpi, error)?;
                return self.lock_all(mpi, assertions);
            }
            Epoch::Started => return Err(error),
            // It would wait for this rank's own exclusive lock.
            _ if is_writer && epoch == Epoch::AllLocked => return Err(error),
            _ => self.tolerate(Mistake::NESTED_LOCK, error)?,
        }
        if self.epochs.current() != Epoch::AllLocked {
            self.epochs.access.store(epoch, Relaxed);
            self.take_all_locks(mpi, epoch);
        }
        Ok(())
    }

    /// Ends the access epochs that are open at `MPI_Win_free`.
    #[cold]
    pub(super) fn end_access_epochs(&self, mpi: InsideMpi) -> Result {
        let mut outcome = match self.epochs.current() {
            Epoch::AllLocked | Epoch::AllUnchecked => self.unlock_all(mpi),
            Epoch::Started => self.complete(mpi),
            _ => Ok(()),
        };
        for (rank, peer) in (0..).zip(self.peers.iter()) {
            if peer.hold.load(Relaxed) >= Hold::SharedEven {
                outcome = outcome.and(self.unlock(mpi, rank));
            }
        }
        outcome
    }
}
