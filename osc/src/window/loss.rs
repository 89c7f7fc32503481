//! Waiting for ranks that may be lost.

use super::Window;
use crate::protocol::{Patience, lost};
use crate::runtime::Progress;
use ferry_ffi::Error;
use std::cell::Cell;
use std::time::{Duration, Instant};

/// Most waits are over sooner, and looking at a rank can cost a connection.
const SUSPICION: Duration = Duration::from_millis(50);

/// Waits until `done`, or returns the rank that `find_lost` finds. Tells `on_wait` now and then how
/// long it has been.
#[inline]
pub fn wait_unless_lost(
    mut done: impl FnMut() -> bool,
    mut on_wait: impl FnMut(Duration),
    find_lost: impl Fn() -> Option<usize>,
) -> Result<(), usize> {
    let (lost, mut since, mut next_look) = (Cell::new(None), None, SUSPICION);
    let remind = || {
        let waited = since.get_or_insert_with(Instant::now).elapsed();
        on_wait(waited);
        if waited >= next_look {
            next_look = waited + SUSPICION;
            lost.set(find_lost());
        }
    };
    Progress::until(|| done() || lost.get().is_some(), remind);
    lost.get().filter(|_| !done()).map_or(Ok(()), Err)
}

impl Window {
    /// Waits until `done`, or returns one of the `ranks` that it depends on once that is lost.
    #[inline]
    pub(super) fn await_ranks(
        &self,
        done: impl Fn() -> bool,
        ranks: impl Iterator<Item = usize> + Clone,
    ) -> Result<(), usize> {
        wait_unless_lost(done, |_| {}, || self.find_lost(ranks.clone()))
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
