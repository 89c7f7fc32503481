//! Completing operations.

use super::Window;
use super::lenient::Mistake;
use super::member::Member;
use crate::protocol::{Channel, Ticket};
use crate::runtime::{Agent, Progress};
use ferry_ffi::{PROC_NULL, Reach, Request, Result, error};
use smallvec::SmallVec;
use std::sync::atomic::{Ordering, fence};

/// Completes direct operations, whose loads and stores have all been issued.
#[inline(always)]
pub fn order_memory(reach: Reach) {
    // SeqCst: pairs with the same fence on other ranks. Of two that each put, flush and then
    // get, one must see the other's put. Acquire: later loads stay behind a get's.
    fence(if reach == Reach::Target { Ordering::SeqCst } else { Ordering::Acquire });
}

impl Window {
    #[inline(always)]
    pub(super) fn flush_one(&self, rank: i32, reach: Reach) -> Result {
        if rank == PROC_NULL {
            return Ok(());
        }
        let member = self.member(rank)?;
        if !self.epochs.is_locked(&member.claim) {
            self.tolerate(
                Mistake::FlushWithoutLock,
                error!(RmaSync, "a flush needs a lock on its target, rank {rank}"),
            )?;
        }
        self.complete_member(member, reach)
    }

    #[inline(always)]
    pub(super) fn complete_member(&self, member: &Member, reach: Reach) -> Result {
        order_memory(reach);
        member.ticker.tick();
        member.channel.get().map_or(Ok(()), |channel| self.complete_channel(channel, reach))
    }

    #[inline(always)]
    pub(super) fn flush_every(&self, reach: Reach) -> Result {
        if !self.epochs.is_any_locked() {
            self.tolerate(Mistake::FlushWithoutLock, error!(RmaSync, "a flush needs a lock"))?;
        } else if !self.local.has_messages() {
            self.flush_all_passes.tick();
        }
        self.complete_everywhere(reach)
    }

    /// For the call that ends an epoch and fails: lost operations are reported that last time.
    pub(super) fn write_off(&self) {
        self.local
            .switchboard()
            .backlog_of(self.local.key)
            .iter()
            .for_each(|channel| channel.write_off());
    }

    #[inline(always)]
    pub(super) fn complete_everywhere(&self, reach: Reach) -> Result {
        order_memory(reach);
        self.own().ticker.tick();
        if self.local.switchboard().is_quiet() { Ok(()) } else { self.complete_backlog(reach) }
    }

    #[inline(never)]
    pub(super) fn complete_channel(&self, channel: &Channel, reach: Reach) -> Result {
        let outcome =
            channel.finish::<Progress>(self.local.switchboard(), channel.send::<Progress>(reach));
        self.local.switchboard().complete_requests();
        outcome
    }

    /// Completes every channel even if one fails, and reports the first failure.
    #[inline(never)]
    fn complete_backlog(&self, reach: Reach) -> Result {
        let switchboard = self.local.switchboard();
        let channels = switchboard.backlog_of(self.local.key);
        let tickets: SmallVec<[Ticket; 8]> =
            channels.iter().map(|channel| channel.send::<Progress>(reach)).collect();
        let mut outcome = Ok(());
        for (channel, ticket) in channels.iter().zip(tickets) {
            outcome = outcome.and(channel.finish::<Progress>(switchboard, ticket));
        }
        switchboard.complete_requests();
        outcome
    }

    #[inline(always)]
    pub(super) fn track_request(
        &self,
        rank: i32,
        fetches: bool,
        start: impl FnOnce() -> Result<Request>,
    ) -> Result {
        let member = self.member(rank)?;
        // Waiting for a finished request drives no progress.
        member.ticker.tick();
        match member.channel.get() {
            // Only a queue pair uses an operand after its call has returned.
            Some(channel) if fetches || channel.has_queue_pair() => {
                channel.track::<Progress>(start)
            }
            Some(channel) => channel.track_batch::<Progress>(self.local.switchboard(), start),
            None => Ok(()),
        }
    }

    /// `MPI_Win_sync`, which needs no epoch: programs call it on shared windows without one.
    #[inline(always)]
    pub(super) fn synchronise_memory(&self) {
        Agent::read_mail();
        self.own().ticker.tick();
        order_memory(Reach::Target);
    }
}
