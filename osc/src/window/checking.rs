//! What the race checker needs of a window besides MPI's calls: to check an operation when it is
//! called and issue it later, and to see the epochs.

use super::Window;
use crate::epoch::Epoch;
use crate::memory::Op;
use crate::memory::layout::Place;
use crate::path::Peers;
use crate::settings::Settings;
use crate::sync;
use ferry_ffi::{Flavor, InsideMpi, Result};

impl Window {
    /// # Safety
    /// The operation must have been checked, in an epoch that is still open, with
    /// buffers that stay valid until it is flushed.
    #[inline(never)]
    pub unsafe fn issue_checked(&self, mpi: InsideMpi, rank: usize, op: &Op<impl Place>) -> Result {
        // SAFETY: passed on.
        unsafe { self.issue(mpi, rank, op) }
    }

    /// A fence's barrier, which leaves the epochs as they are.
    pub fn meet(&self, mpi: InsideMpi) -> Result {
        self.active.fence(mpi, &self.peers, true)?
    }

    /// The same before `MPI_Win_free`.
    pub fn meet_to_free(&self, mpi: InsideMpi) -> Result {
        self.active.barrier(mpi, &self.peers, true)?
    }

    /// Has long waits say whom they are for.
    pub fn watch_waits(&self) {
        sync::watch_waits(
            &self.peers,
            &self.epochs,
            self.local.runtime.node.address().id,
            self.win,
        );
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    pub fn parameters(&self) -> &Settings {
        self.settings()
    }

    pub fn has_locked(&self, rank: usize) -> bool {
        self.epochs.is_locked(&self.peers[rank].hold)
    }

    pub fn has_locked_all(&self) -> bool {
        self.epochs.access.get() >= Epoch::AllLocked
    }

    /// Whether `MPI_Win_start` has opened the access epoch.
    pub fn has_started(&self) -> bool {
        self.epochs.access.get() == Epoch::Started
    }

    /// Whether `MPI_Win_post` has opened an exposure epoch.
    pub fn has_posted(&self, mpi: InsideMpi) -> bool {
        self.active.is_exposed(mpi)
    }

    /// Whether the epochs allow `MPI_Win_start`.
    pub fn may_start(&self) -> bool {
        self.epochs.access.get() <= Epoch::Fenced && !self.epochs.is_any_locked()
    }

    /// Whether the epochs allow `MPI_Win_fence` and `MPI_Win_free`.
    pub fn may_fence(&self, mpi: InsideMpi) -> bool {
        self.allow_barrier(mpi, "").is_ok()
    }
}
