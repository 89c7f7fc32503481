//! What `osc_ferry_checks=lenient` makes of mistakes that other components let pass.
//!
//! Each method here starts from the error that the call would otherwise give, before it has changed
//! anything. One that has no evident meaning stays an error.

use super::Window;
use super::epoch::{Epoch, Hold};
use crate::settings::Checks;
use ferry_ffi::{Assertions, Error, LockKind, Reach, Result, say};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[derive(Clone, Copy)]
pub enum Mistake {
    DifferentTypes,
    LongSource,
    DerivedType,
    AccessOutsideEpoch,
    FlushWithoutLock,
    EndWithoutBeginning,
    EpochInsideFence,
    NestedLock,
    FenceInsideEpoch,
    FreeInsideEpoch,
    StrayDetach,
}

impl Mistake {
    fn remedy(self) -> &'static str {
        match self {
            Self::DifferentTypes => "the bytes are copied as they are",
            Self::LongSource => "only what fits is moved",
            Self::DerivedType => "it is taken for its elements",
            Self::AccessOutsideEpoch => "the operation is completed at once",
            Self::FlushWithoutLock => "it completes the operations all the same",
            Self::EndWithoutBeginning => "the call only completes operations",
            Self::EpochInsideFence => "the operations so far are completed first",
            Self::NestedLock => "both epochs are open",
            Self::FenceInsideEpoch => "the fence completes and waits, and that epoch stays open",
            Self::FreeInsideEpoch => "that epoch is ended first",
            Self::StrayDetach => "nothing is detached",
        }
    }
}

/// A bit for each kind that this process has warned of. Relaxed: it publishes nothing.
static WARNED: AtomicU32 = AtomicU32::new(0);

impl Window {
    #[inline(always)]
    pub(super) fn is_lenient(&self) -> bool {
        self.local.runtime.settings.checks == Checks::Lenient
    }

    /// Returns the error, unless checks are lenient.
    #[cold]
    pub(super) fn tolerate(&self, mistake: Mistake, error: Error) -> Result {
        if !self.is_lenient() {
            return Err(error);
        }
        let bit = 1 << mistake as u32;
        if WARNED.load(Relaxed) & bit == 0 && WARNED.fetch_or(bit, Relaxed) & bit == 0 {
            say(format_args!("warning: {error}; {}", mistake.remedy()));
        }
        Ok(())
    }

    /// Follows each operation: no later call is sure to complete one that is outside an epoch.
    #[inline(always)]
    pub(super) fn complete_if_stray(&self, rank: i32) -> Result {
        match self.members.get(rank as usize).filter(|_| self.is_lenient()) {
            Some(member) if !self.epochs.is_open(&member.claim) => {
                self.complete_member(member, Reach::Target)
            }
            _ => Ok(()),
        }
    }

    #[cold]
    pub(super) fn end_without_beginning(&self, error: Error) -> Result {
        self.tolerate(Mistake::EndWithoutBeginning, error)?;
        self.complete_everywhere(Reach::Target)
    }

    /// For a call that finds the epoch of a fence still open, and then tries again.
    #[cold]
    pub(super) fn leave_fence_epoch(&self, error: Error) -> Result {
        if self.epochs.mode.get() != Epoch::FenceInUse {
            return Err(error);
        }
        self.tolerate(Mistake::EpochInsideFence, error)?;
        self.epochs.mode.change(Epoch::FenceInUse, Epoch::Closed);
        self.complete_everywhere(Reach::Target)
    }

    #[cold]
    pub(super) fn lock_leniently(
        &self,
        kind: LockKind,
        rank: i32,
        assertions: Assertions,
        error: Error,
    ) -> Result {
        let member = self.member(rank)?;
        let must_exclude = kind == LockKind::Exclusive && !assertions.no_check();
        match (self.epochs.mode.get(), member.claim.get()) {
            (Epoch::FenceInUse, _) => {
                self.leave_fence_epoch(error)?;
                self.lock_one(kind, rank, assertions)
            }
            // It would wait for this rank's own shared lock.
            (Epoch::AllLocked, _) | (_, Hold::SharedEven | Hold::SharedOdd | Hold::Unchecked)
                if must_exclude =>
            {
                Err(error)
            }
            (_, Hold::Changing | Hold::Started) => Err(error),
            (_, Hold::Nothing) => {
                self.tolerate(Mistake::NestedLock, error)?;
                self.epochs.reserve_for_lock(&member.claim, rank)?;
                self.take_lock(member, kind, rank as usize, assertions)
            }
            _ => self.tolerate(Mistake::NestedLock, error),
        }
    }

    #[cold]
    pub(super) fn lock_all_leniently(&self, assertions: Assertions, error: Error) -> Result {
        let epoch = Epoch::all(assertions);
        let is_writer = self.epochs.control.entries().count(self.exclusive_side) > 0;
        match self.epochs.mode.get() {
            Epoch::FenceInUse => {
                self.leave_fence_epoch(error)?;
                return self.lock_every(assertions);
            }
            Epoch::Started => return Err(error),
            // It would wait for this rank's own exclusive lock.
            _ if is_writer && epoch == Epoch::AllLocked => return Err(error),
            _ => self.tolerate(Mistake::NestedLock, error)?,
        }
        if self.epochs.mode.get() != Epoch::AllLocked {
            self.epochs.mode.set(epoch);
            self.take_all_locks(epoch);
        }
        Ok(())
    }

    /// Ends the access epochs that are open at `MPI_Win_free`.
    #[cold]
    pub(super) fn end_access_epochs(&self) -> Result {
        let mut outcome = match self.epochs.mode.get() {
            Epoch::AllLocked | Epoch::AllUnchecked => self.unlock_every(),
            Epoch::Started => self.close_access(),
            _ => Ok(()),
        };
        for (rank, member) in (0..).zip(self.members.iter()) {
            if member.claim.get() >= Hold::SharedEven {
                outcome = outcome.and(self.unlock_one(rank));
            }
        }
        outcome
    }
}
