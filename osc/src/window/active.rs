//! Active-target synchronisation: fences, and post, start, complete and wait.
//!
//! `MPI_MODE_NOCHECK` changes nothing here: the post that it vouches for has then arrived already,
//! and a program that asserts it on one side only still works.

use super::Window;
use super::epoch::{Epoch, Hold};
use crate::control::Signal;
use crate::runtime::Progress;
use ferry_ffi::{Assertions, Group, Reach, Result, error};
use std::sync::atomic::Ordering;

/// Never locked during a wait, since one thread may expose the window while another accesses it.
#[derive(Default)]
pub struct State {
    barriers: u32,
    is_exposed: bool,
    /// The count of completions that ends the latest exposure epoch.
    completions_due: u32,
    /// Of the access epoch. Both lists keep their room between epochs.
    targets: Vec<i32>,
    origins: Vec<i32>,
}

impl Window {
    fn signal(&self, rank: usize, signal: Signal) {
        // SAFETY: the only rank that signals name is this one.
        unsafe { self.members[rank].control.deliver(signal) };
    }

    /// A dissemination barrier. When it returns, no rank has anything left to write to this one's
    /// control block, which is why `MPI_Win_free` may then reuse it.
    fn barrier(&self, call: &str) -> Result {
        let barrier = {
            let mut state = self.active.lock();
            if state.is_exposed {
                return Err(error!(RmaSync, "{call} inside the exposure epoch of MPI_Win_post"));
            }
            state.barriers = state.barriers.wrapping_add(1);
            state.barriers
        };
        let (ranks, control) = (self.members.len(), self.own().control);
        for round in 0..ranks.next_power_of_two().ilog2() as u8 {
            self.signal((self.rank + (1 << round)) % ranks, Signal::Arrived { round, barrier });
            Progress::wait(|| control.has_arrived(round, barrier));
        }
        Ok(())
    }

    pub(super) fn separate_epochs(&self, assertions: Assertions) -> Result {
        self.epochs.allow_fence("MPI_Win_fence")?;
        let outcome = self.complete_everywhere(Reach::Target);
        self.barrier("MPI_Win_fence")?;
        self.epochs.mode.set(if assertions.no_succeed() { Epoch::Closed } else { Epoch::Fenced });
        outcome
    }

    /// Returns once no rank will touch this one's part of the window again.
    pub(super) fn quiesce(&self) -> Result {
        self.epochs.allow_fence("MPI_Win_free")?;
        // Returning this would keep the window alive here while the other ranks free theirs.
        if let Err(unreported) = self.complete_everywhere(Reach::Target) {
            unreported.print();
        }
        self.barrier("MPI_Win_free")
    }

    pub(super) fn open_access(&self, group: &Group) -> Result {
        let before = self.epochs.mode.get();
        self.epochs.open(Epoch::Started, "MPI_Win_start")?;
        let mut targets = std::mem::take(&mut self.active.lock().targets);
        group.ranks_in_window(&mut targets).inspect_err(|_| self.epochs.mode.set(before))?;
        let control = self.own().control;
        for &rank in &targets {
            let member = &self.members[rank as usize];
            // Relaxed, twice: access epochs follow one another.
            let used = member.posts_used.load(Ordering::Relaxed);
            // SAFETY: the rank is a member.
            Progress::wait(|| unsafe { control.post_parity(rank as usize) } != used);
            member.posts_used.store(!used, Ordering::Relaxed);
            member.claim.set(Hold::Started);
        }
        self.active.lock().targets = targets;
        Ok(())
    }

    pub(super) fn close_access(&self) -> Result {
        if self.epochs.mode.get() != Epoch::Started {
            return Err(error!(RmaSync, "MPI_Win_complete without MPI_Win_start"));
        }
        let outcome = self.complete_everywhere(Reach::Target);
        for rank in self.active.lock().targets.drain(..) {
            self.members[rank as usize].claim.set(Hold::Nothing);
            self.signal(rank as usize, Signal::Completed);
        }
        self.epochs.mode.set(Epoch::Closed);
        outcome
    }

    pub(super) fn open_exposure(&self, group: &Group) -> Result {
        let state = &mut *self.active.lock();
        if state.is_exposed {
            return Err(error!(RmaSync, "MPI_Win_post inside the exposure epoch of another"));
        }
        group.ranks_in_window(&mut state.origins)?;
        state.is_exposed = true;
        state.completions_due = state.completions_due.wrapping_add(state.origins.len() as u32);
        for &origin in &state.origins {
            self.signal(origin as usize, Signal::Posted { rank: self.rank as u32 });
        }
        Ok(())
    }

    fn completions_due(&self, call: &str) -> Result<u32> {
        let state = self.active.lock();
        state
            .is_exposed
            .then_some(state.completions_due)
            .ok_or_else(|| error!(RmaSync, "{call} without MPI_Win_post"))
    }

    pub(super) fn close_exposure(&self) -> Result {
        let (due, control) = (self.completions_due("MPI_Win_wait")?, self.own().control);
        Progress::wait(|| control.completions() == due);
        self.active.lock().is_exposed = false;
        Ok(())
    }

    pub(super) fn try_close_exposure(&self) -> Result<bool> {
        let due = self.completions_due("MPI_Win_test")?;
        if self.own().control.completions() != due {
            ferry_ffi::progress::run_once();
            return Ok(false);
        }
        self.active.lock().is_exposed = false;
        Ok(true)
    }
}
