//! Active-target synchronisation: fences, and post, start, complete and wait.
//!
//! `MPI_MODE_NOCHECK` changes nothing here: the post that it vouches for has then arrived already,
//! and a program that asserts it on one side only still works.

use super::Window;
use super::epoch::{Epoch, Hold};
use super::flush::order_memory;
use super::lenient::Mistake;
use crate::control::Signal;
use crate::runtime::Progress;
use ferry_ffi::{Assertions, Flavor, Group, Ranks, Reach, Result, error};
use smallvec::SmallVec;
use std::iter::once;
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// Never locked during a wait, since one thread may expose the window while another accesses it.
#[derive(Default)]
pub struct State {
    barriers: u32,
    is_exposed: bool,
    /// The count of completions that ends the latest exposure epoch.
    completions_due: u32,
    /// An origin that was lost in an exposure epoch. The count means nothing after that.
    broken_by: Option<usize>,
    /// Of the latest access and exposure epochs.
    targets: Ranks,
    origins: Ranks,
}

impl Window {
    fn signal(&self, rank: usize, signal: Signal) {
        match self.members[rank].control {
            // SAFETY: the only rank that posts from here is this one.
            Some(control) => unsafe { control.deliver(signal) },
            None => self.channel(rank).signal::<Progress>(signal),
        }
    }

    /// Checks that no epoch is open but one that a fence would close.
    #[inline]
    fn allow_barrier(&self, call: &str) -> Result {
        self.epochs.allow_fence(call)?;
        match self.active.lock().is_exposed {
            true => Err(error!(RmaSync, "{call} inside the exposure epoch of MPI_Win_post")),
            false => Ok(()),
        }
    }

    #[inline]
    fn next_barrier(&self) -> u32 {
        let mut state = self.active.lock();
        state.barriers = state.barriers.wrapping_add(1);
        state.barriers
    }

    /// Completes this rank's operations, and returns their outcome, after a dissemination barrier.
    /// No rank then has anything left to write to this one's control block, which is why
    /// `MPI_Win_free` may reuse it.
    ///
    /// A rank that finds another lost goes on and says so. Then all that are left fail, and none hangs.
    fn barrier(&self, barrier: u32) -> Result<Result> {
        let (ranks, control) = (self.members.len(), self.local.exposure.control);
        let (outcome, has_signalled) = self.complete_for_barrier(barrier);
        let mut lost = None;
        if outcome.is_err() {
            let channels = self.local.switchboard().backlog_of(self.local.key);
            lost = channels.iter().find_map(|channel| channel.lost_rank()).map(|rank| rank as u32);
            self.write_off();
        }
        for round in 0..ranks.next_power_of_two().ilog2() as u8 {
            let (to, from) =
                ((self.rank + (1 << round)) % ranks, (self.rank + ranks - (1 << round)) % ranks);
            if round > 0 || !has_signalled {
                self.signal(to, Signal::Arrived { round, barrier, lost });
            }
            let arrival = self.await_ranks(|| control.has_arrived(round, barrier), once(from));
            lost = lost.or(arrival.err().map(|rank| rank as u32)).or(control.lost_rank());
        }
        lost.map_or(Ok(outcome), |rank| Err(self.lost(rank as usize)))
    }

    /// Completes this rank's operations. If only the first round's partner has any, that round's
    /// signal goes behind them in the same message, and this says so.
    fn complete_for_barrier(&self, barrier: u32) -> (Result, bool) {
        let switchboard = self.local.switchboard();
        let partner = self.members[(self.rank + 1) % self.members.len()].channel.get();
        let alone = partner.filter(|partner| {
            partner.has_messages_in_flight()
                && partner.stand_in().is_none()
                && switchboard
                    .backlog_of(self.local.key)
                    .iter()
                    .all(|channel| Arc::ptr_eq(channel, partner) || channel.is_idle())
        });
        let Some(partner) = alone else { return (self.complete_everywhere(Reach::Target), false) };
        order_memory(Reach::Target);
        partner.signal_behind::<Progress>(
            switchboard,
            Signal::Arrived { round: 0, barrier, lost: None },
        );
        (self.complete_channel(partner, Reach::Target), true)
    }

    pub(super) fn separate_epochs(&self, assertions: Assertions) -> Result {
        if let Err(error) = self.allow_barrier("MPI_Win_fence") {
            self.tolerate(Mistake::FenceInsideEpoch, error)?;
            return self.barrier(self.next_barrier())?;
        }
        let outcome = self.barrier(self.next_barrier());
        self.epochs.mode.set(if assertions.no_succeed() { Epoch::Closed } else { Epoch::Fenced });
        outcome?
    }

    /// Succeeds once no rank will touch this one's part of the window again.
    pub(super) fn quiesce(&self) -> Result {
        let mut outcome = Ok(());
        if let Err(error) = self.allow_barrier("MPI_Win_free") {
            self.tolerate(Mistake::FreeInsideEpoch, error)?;
            outcome = self.end_access_epochs();
        }
        // Returning this would keep the window alive here while the other ranks free theirs.
        if let Err(unreported) = outcome.and(self.barrier(self.next_barrier())?) {
            unreported.print();
        }
        Ok(())
    }

    pub(super) fn open_access(&self, group: &Group) -> Result {
        let before = self.epochs.mode.get();
        if let Err(error) = self.epochs.open(Epoch::Started, "MPI_Win_start") {
            self.leave_fence_epoch(error)?;
            return self.open_access(group);
        }
        let mut targets = std::mem::take(&mut self.active.lock().targets);
        let posted = targets.update(group).and_then(|()| self.await_posts(&targets));
        posted.inspect_err(|_| self.epochs.mode.set(before))?;
        for member in targets.iter().map(|rank| &self.members[rank]) {
            // Relaxed, here and below: access epochs follow one another.
            member.posts_used.store(!member.posts_used.load(Ordering::Relaxed), Ordering::Relaxed);
            member.claim.set(Hold::Started);
        }
        self.active.lock().targets = targets;
        Ok(())
    }

    fn await_posts(&self, targets: &Ranks) -> Result {
        let control = self.local.exposure.control;
        targets.iter().try_for_each(|rank| {
            let used = self.members[rank].posts_used.load(Ordering::Relaxed);
            // SAFETY: the rank is a member.
            let has_posted = || unsafe { control.post_parity(rank) } != used;
            self.await_ranks(has_posted, once(rank)).map_err(|rank| self.lost(rank))
        })
    }

    pub(super) fn close_access(&self) -> Result {
        if self.epochs.mode.get() != Epoch::Started {
            return self
                .end_without_beginning(error!(RmaSync, "MPI_Win_complete without MPI_Win_start"));
        }
        let targets = std::mem::take(&mut self.active.lock().targets);
        // A lenient target may free the window without the wait that would apply the operations.
        let needs_answer = self.flavor == Flavor::Dynamic || self.is_lenient();
        let switchboard = self.local.switchboard();
        let mut sent = SmallVec::<[_; 8]>::new();
        for rank in targets.iter() {
            self.members[rank].claim.set(Hold::Nothing);
            match self.members[rank].channel.get() {
                Some(channel) => {
                    sent.push((channel, channel.complete::<Progress>(switchboard, needs_answer)))
                }
                None => self.signal(rank, Signal::Completed),
            }
        }
        self.active.lock().targets = targets;
        let outcomes = sent
            .into_iter()
            .map(|(channel, ticket)| channel.finish::<Progress>(switchboard, ticket));
        let outcome = outcomes.fold(Ok(()), Result::and).inspect_err(|_| self.write_off());
        switchboard.complete_requests();
        self.epochs.mode.set(Epoch::Closed);
        outcome
    }

    pub(super) fn open_exposure(&self, group: &Group) -> Result {
        let state = &mut *self.active.lock();
        if state.is_exposed {
            return Err(error!(RmaSync, "MPI_Win_post inside the exposure epoch of another"));
        }
        state.origins.update(group)?;
        state.is_exposed = true;
        state.completions_due =
            state.completions_due.wrapping_add(state.origins.iter().len() as u32);
        for origin in state.origins.iter() {
            self.signal(origin, Signal::Posted { rank: self.rank as u32 });
        }
        Ok(())
    }

    /// Ends the exposure epoch if `conclude` says that it is over, or finds one of its origins lost.
    fn end_exposure(
        &self,
        call: &str,
        conclude: impl FnOnce(&dyn Fn() -> bool, &Ranks) -> Result<bool, usize>,
    ) -> Result<bool> {
        let (due, broken_by, origins) = {
            let mut state = self.active.lock();
            if !state.is_exposed {
                drop(state);
                return self
                    .end_without_beginning(error!(RmaSync, "{call} without MPI_Win_post"))
                    .map(|()| true);
            }
            (state.completions_due, state.broken_by, std::mem::take(&mut state.origins))
        };
        let control = self.local.exposure.control;
        let outcome =
            broken_by.map_or_else(|| conclude(&|| control.completions() == due, &origins), Err);
        let mut state = self.active.lock();
        state.broken_by = outcome.err();
        (state.origins, state.is_exposed) = (origins, outcome == Ok(false));
        outcome.map_err(|rank| self.lost(rank))
    }

    pub(super) fn close_exposure(&self) -> Result {
        let wait = |is_over: &dyn Fn() -> bool, origins: &Ranks| {
            self.await_ranks(is_over, origins.iter()).map(|()| true)
        };
        self.end_exposure("MPI_Win_wait", wait).map(drop)
    }

    pub(super) fn try_close_exposure(&self) -> Result<bool> {
        self.end_exposure("MPI_Win_test", |is_over, origins| {
            if is_over() {
                return Ok(true);
            }
            ferry_ffi::progress::run_once();
            self.find_lost(origins.iter()).filter(|_| !is_over()).map_or(Ok(false), Err)
        })
    }
}
