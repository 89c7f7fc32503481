//! Waiting for ranks that may be lost.

use super::Window;
use crate::protocol::{Patience, lost};
use crate::runtime::Progress;
use ferry_ffi::Error;
use std::cell::Cell;
use std::time::{Duration, Instant};

/// Most waits are over sooner, and looking at a rank can cost a connection.
pub const SUSPICION: Duration = Duration::from_millis(50);

impl Window {
    /// Waits until `done`, or returns one of the `ranks` that it depends on once that is lost.
    #[inline]
    pub(super) fn await_ranks(
        &self,
        done: impl Fn() -> bool,
        ranks: impl Iterator<Item = usize> + Clone,
    ) -> Result<(), usize> {
        let (lost, mut last_look) = (Cell::new(None), None);
        let look = || {
            let now = Instant::now();
            if now - *last_look.get_or_insert(now) >= SUSPICION {
                last_look = Some(now);
                lost.set(self.find_lost(ranks.clone()));
            }
        };
        Progress::until(|| done() || lost.get().is_some(), look);
        lost.get().filter(|_| !done()).map_or(Ok(()), Err)
    }

    pub(super) fn find_lost(&self, mut ranks: impl Iterator<Item = usize>) -> Option<usize> {
        ranks.find(|&rank| self.team.link(rank).is_some_and(|link| link.probe_for_loss()))
    }

    pub(super) fn lost(&self, rank: usize) -> Error {
        lost(
            rank,
            self.team
                .link(rank)
                .as_ref()
                .and_then(|link| link.failure())
                .unwrap_or("another rank cannot reach it"),
        )
    }
}
