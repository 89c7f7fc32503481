//! Completes the operations on many ranks at once.

use super::peers::Peers;
use super::{Origin, order_memory};
use crate::message::Ticket;
use ferry_ffi::{FlushScope, InsideMpi, Result};
use smallvec::SmallVec;
use std::sync::Arc;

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
        let origins = self.dispatcher.backlog.of_window(self.window.id);
        self.finish_all(mpi, origins.iter().map(|origin| (origin, origin.send(mpi, scope))))
    }

    /// Completes the operations on the ranks of this host. Their errors are left to their own flushes.
    #[inline(never)]
    pub fn flush_host(&self, mpi: InsideMpi, scope: FlushScope) -> Result {
        self.own().flush(mpi, scope)?;
        if !self.dispatcher.backlog.is_empty() {
            for origin in &self.dispatcher.backlog.of_window(self.window.id) {
                if self.table.routes[origin.rank].as_ref().is_some_and(|it| it.is_same_host) {
                    _ = origin.wait(mpi, origin.send(mpi, scope));
                }
            }
        }
        Ok(())
    }

    /// Takes every ticket before it waits for any.
    pub fn finish_all<'a>(
        &self,
        mpi: InsideMpi,
        sent: impl Iterator<Item = (&'a Arc<Origin>, Ticket)>,
    ) -> Result {
        let (sent, mut outcome) = (SmallVec::<[_; 8]>::from_iter(sent), Ok(()));
        for (origin, ticket) in sent {
            outcome = outcome.and(origin.finish(mpi, ticket));
        }
        self.dispatcher.backlog.complete_requests(mpi);
        outcome
    }

    /// For a call that ends an epoch and has failed: lost operations are reported that last time.
    /// Returns a rank that had some.
    pub fn discard_lost(&self, mpi: InsideMpi) -> Option<usize> {
        let origins = self.dispatcher.backlog.of_window(self.window.id);
        origins.iter().for_each(|origin| origin.discard_if_lost(mpi));
        origins.iter().find(|origin| origin.link.failure().is_some()).map(|origin| origin.rank)
    }
}
