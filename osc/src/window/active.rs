//! The calls of active-target synchronisation.

use super::Window;
use super::lenient::Mistake;
use crate::epoch::Epoch;
use ferry_ffi::{ActiveTarget, Assertions, Group, InsideMpi, Result, error};
use std::sync::atomic::Ordering::Relaxed;

impl ActiveTarget for Window {
    fn fence(&self, mpi: InsideMpi, assertions: Assertions) -> Result {
        if let Err(error) = self.allow_barrier(mpi, "MPI_Win_fence") {
            self.tolerate(Mistake::FENCE_INSIDE_EPOCH, error)?;
            return self.active.fence(mpi, &self.peers, true)?;
        }
        let outcome = self.active.fence(mpi, &self.peers, false);
        self.epochs
            .access
            .store(if assertions.no_succeed() { Epoch::Closed } else { Epoch::Fenced }, Relaxed);
        outcome?
    }

    /// `MPI_MODE_NOCHECK` changes nothing for start and post: the post that it vouches for has then
    /// arrived already, and a program that asserts it on one side only still works.
    fn start(&self, mpi: InsideMpi, targets: &Group, _: Assertions) -> Result {
        let before = self.epochs.current();
        if let Err(error) = self.epochs.open(Epoch::Started, "MPI_Win_start") {
            self.leave_fence_epoch(mpi, error)?;
            return self.start(mpi, targets, Assertions::default());
        }
        self.active
            .start(mpi, &self.peers, targets)
            .inspect_err(|_| self.epochs.access.store(before, Relaxed))
    }

    fn complete(&self, mpi: InsideMpi) -> Result {
        if self.epochs.current() != Epoch::Started {
            let error = error!(RmaSync, "MPI_Win_complete without MPI_Win_start");
            return self.end_without_beginning(mpi, error);
        }
        let outcome = self.active.complete(mpi, &self.peers);
        self.epochs.access.store(Epoch::Closed, Relaxed);
        outcome
    }

    fn post(&self, mpi: InsideMpi, origins: &Group, _: Assertions) -> Result {
        self.active.post(mpi, &self.peers, origins)
    }

    fn wait(&self, mpi: InsideMpi) -> Result {
        self.end_exposure(mpi, "MPI_Win_wait", true).map(drop)
    }

    fn test(&self, mpi: InsideMpi) -> Result<bool> {
        self.end_exposure(mpi, "MPI_Win_test", false)
    }
}

impl Window {
    /// Checks that no epoch is open but one that a fence would close.
    pub(super) fn allow_barrier(&self, mpi: InsideMpi, call: &str) -> Result {
        self.epochs.allow_fence(call)?;
        match self.active.is_exposed(mpi) {
            true => Err(error!(RmaSync, "{call} inside the exposure epoch of MPI_Win_post")),
            false => Ok(()),
        }
    }

    fn end_exposure(&self, mpi: InsideMpi, call: &str, waits: bool) -> Result<bool> {
        self.active.end_exposure(mpi, &self.peers, waits).unwrap_or_else(|| {
            self.end_without_beginning(mpi, error!(RmaSync, "{call} without MPI_Win_post"))
                .map(|()| true)
        })
    }
}
