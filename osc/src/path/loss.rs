//! Waiting for ranks that may be lost.

use super::peers::Peers;
use crate::message::lost;
use crate::wait;
use ferry_ffi::{Error, InsideMpi};
use std::cell::Cell;
use std::time::{Duration, Instant};

/// Times a wait, and says when to look for lost ranks.
pub struct LossWatch {
    since: Option<Instant>,
    next_look: Duration,
}

impl LossWatch {
    /// Most waits are over sooner, and looking at a rank can cost a connection.
    pub const INTERVAL: Duration = Duration::from_millis(50);

    pub fn new(first_look: Duration) -> Self {
        Self { since: None, next_look: first_look }
    }

    /// Since the first call.
    pub fn waited(&mut self) -> Duration {
        self.since.get_or_insert_with(Instant::now).elapsed()
    }

    /// If it is, the next is due after `interval`.
    pub fn is_due(&mut self, waited: Duration, interval: Duration) -> bool {
        let is_due = waited >= self.next_look;
        if is_due {
            self.next_look = waited + interval;
        }
        is_due
    }
}

impl Peers {
    /// Waits until `done`, or returns one of the `ranks` that it depends on once that is lost.
    /// Calls `on_look` whenever it looks for lost ranks.
    pub fn await_ranks(
        &self,
        mpi: InsideMpi,
        done: impl Fn() -> bool,
        ranks: impl Iterator<Item = usize> + Clone,
        on_look: impl Fn(),
    ) -> Result<(), usize> {
        let (lost, mut watch) = (Cell::new(None), LossWatch::new(LossWatch::INTERVAL));
        let look = || {
            let waited = watch.waited();
            ranks.clone().take(1).for_each(wait::note_awaited);
            if watch.is_due(waited, LossWatch::INTERVAL) {
                lost.set(self.find_lost(ranks.clone()));
                on_look();
            }
        };
        let outcome = || if done() { Some(Ok(())) } else { lost.get().map(Err) };
        wait::until(mpi, &self.window.providers, outcome, look)
    }

    pub fn find_lost(&self, mut ranks: impl Iterator<Item = usize>) -> Option<usize> {
        ranks.find(|&rank| self.table.link(rank).is_some_and(|link| link.probe_for_loss()))
    }

    pub fn lost(&self, rank: usize) -> Error {
        let cause = self.table.link(rank).and_then(|link| link.failure());
        lost(rank, cause.unwrap_or("another rank cannot reach it"))
    }
}
