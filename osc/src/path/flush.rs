//! Completing operations.

use super::channel::Channel;
use super::peer::Peer;
use super::peer_list::Peers;
use crate::message::Ticket;
use ferry_ffi::{FlushScope, InsideMpi, Request, Result};
use smallvec::SmallVec;
use std::sync::atomic::{Ordering, fence};

/// Completes the operations that were loads and stores, all of which have been issued.
#[inline(always)]
pub fn order_memory(scope: FlushScope) {
    // SeqCst: pairs with the same fence on other ranks. Of two that each put, flush and then
    // get, one must see the other's put. Acquire: later loads stay behind a get's.
    fence(if scope == FlushScope::Target { Ordering::SeqCst } else { Ordering::Acquire });
}

impl Peer {
    /// If it has ever been sent a message.
    #[inline(always)]
    pub fn used_channel<'a>(&'a self, mpi: InsideMpi<'a>) -> Option<Channel<'a>> {
        self.origin.get().map(|origin| Channel { mpi, origin })
    }

    #[inline(always)]
    pub fn flush(&self, mpi: InsideMpi, scope: FlushScope) -> Result {
        order_memory(scope);
        self.budget.spend(mpi);
        self.used_channel(mpi).map_or(Ok(()), |channel| channel.flush(scope))
    }

    /// Completes the messages of an epoch that ends. Lost ones are reported this last time.
    #[inline(always)]
    pub fn finish_epoch(&self, mpi: InsideMpi) -> Result {
        let finish = |channel: Channel| {
            channel.flush(FlushScope::Target).inspect_err(|_| channel.discard_if_lost())
        };
        self.used_channel(mpi).map_or(Ok(()), finish)
    }

    /// See `Communication::track_request`.
    #[inline(always)]
    pub fn track_request(
        &self,
        mpi: InsideMpi,
        fetches: bool,
        start: impl FnOnce() -> Result<Request>,
    ) -> Result {
        // Waiting for a finished request drives no progress.
        self.budget.spend(mpi);
        let Some(channel) = self.used_channel(mpi) else { return Ok(()) };
        let start =
            || start().map(|it| Box::new(|mpi: InsideMpi, outcome| it.complete(mpi, outcome)) as _);
        // Only remote memory access uses an operand after its call has returned.
        match fetches || channel.origin.rma.get().is_some() {
            true => channel.origin.track(channel.send(FlushScope::Origin), start),
            false => channel.origin.track_batch(mpi, start),
        }
    }
}

impl Peers {
    /// Completes the operations on every rank even if one fails, and reports the first failure.
    #[inline(always)]
    pub fn flush_all(&self, mpi: InsideMpi, scope: FlushScope) -> Result {
        order_memory(scope);
        self.own().budget.spend(mpi);
        if self.dispatcher.backlog.is_empty() { Ok(()) } else { self.flush_backlog(mpi, scope) }
    }

    #[inline(never)]
    fn flush_backlog(&self, mpi: InsideMpi, scope: FlushScope) -> Result {
        let origins = self.dispatcher.backlog.of_window(self.id);
        let channels = origins.iter().map(|origin| Channel { mpi, origin });
        self.finish_all(mpi, channels.map(|channel| (channel, channel.send(scope))))
    }

    /// Completes the operations on the ranks of this host. Their errors are left to their own flushes.
    #[inline(never)]
    pub fn flush_host(&self, mpi: InsideMpi, scope: FlushScope) -> Result {
        self.own().flush(mpi, scope)?;
        if !self.dispatcher.backlog.is_empty() {
            for origin in &self.dispatcher.backlog.of_window(self.id) {
                if self.table().connections[origin.rank].as_ref().is_some_and(|it| it.is_same_host)
                {
                    let channel = Channel { mpi, origin };
                    _ = channel.wait(channel.send(scope));
                }
            }
        }
        Ok(())
    }

    /// Takes every ticket before it waits for any.
    pub fn finish_all<'a>(
        &self,
        mpi: InsideMpi,
        sent: impl Iterator<Item = (Channel<'a>, Ticket)>,
    ) -> Result {
        let (sent, mut outcome) = (SmallVec::<[_; 8]>::from_iter(sent), Ok(()));
        for (channel, ticket) in sent {
            outcome = outcome.and(channel.finish(ticket));
        }
        self.dispatcher.backlog.complete_requests(mpi);
        outcome
    }

    /// For a call that ends an epoch and has failed: lost operations are reported that last time.
    /// Returns a rank that had some.
    pub fn discard_lost(&self, mpi: InsideMpi) -> Option<usize> {
        let origins = self.dispatcher.backlog.of_window(self.id);
        origins.iter().for_each(|origin| origin.discard_if_lost(mpi));
        origins.iter().find(|origin| origin.link.failure().is_some()).map(|origin| origin.rank)
    }
}
