//! Records that the reader has passed over, since their writers are stopped in the middle of them.
//!
//! A writer goes on where it stopped, so later laps leave those lines out until it has finished.

use super::{LINE, Records, Ring, State, footprint};
use crate::primitives::Ordering::Relaxed;
use std::ops::Range;

/// The reader's own list, in the order of positions.
#[derive(Default)]
pub struct Holes(Vec<Range<u64>>);

impl<R: Records> Ring<R> {
    /// The records that have been stamped among those positions.
    fn stamped(&self, positions: Range<u64>) -> impl Iterator<Item = (u64, State)> {
        let mut next = positions.start;
        std::iter::from_fn(move || {
            let mut lines = (next..positions.end).step_by(LINE).map(|at| (at, self.state_at(at)));
            let found = lines.find(|&(_, state)| state != State::Unstamped)?;
            next = self.end_of(found.0);
            Some(found)
        })
    }
}

impl Holes {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Passes over what keeps a finished record from the head, and forgets the unfinished records whose
    /// sender `has_ended`.
    ///
    /// # Safety
    /// As for [`Ring::pop`].
    pub unsafe fn pass_over(&mut self, ring: &Ring<impl Records>, has_ended: impl Fn(i32) -> bool) {
        // Relaxed: see `Ring::claim`.
        let (head, tail) = (ring.head(), ring.tail.load(Relaxed));
        let next = ring.stamped(head..tail).find(|&(_, state)| state == State::Finished);
        if let Some((next, _)) = next.filter(|&(next, _)| next > head) {
            self.0.push(head..next);
            self.advance(ring, next);
        }
        // The state is looked at again, since the sender may have finished just before its end.
        let is_dead = |&at: &u64| {
            has_ended(ring.header(at).envelope().sender) && ring.state_at(at) == State::Unfinished
        };
        let stamped = self.0.iter().flat_map(|hole| ring.stamped(hole.clone()));
        for at in Vec::from_iter(stamped.map(|(at, _)| at).filter(is_dead)) {
            self.remove(ring, at..ring.end_of(at));
        }
    }

    /// The first finished record in a hole, or else the `front` one. A writer finishes one record before
    /// it begins the next, so those before a finished one are looked at after it.
    #[cold]
    pub(crate) fn first_finished(
        &self,
        ring: &Ring<impl Records>,
        mut front: Option<u64>,
    ) -> Option<u64> {
        loop {
            let mut stamped = self.0.iter().flat_map(|hole| ring.stamped(hole.clone()));
            match stamped.find(|&(_, state)| state == State::Finished) {
                Some((at, _)) if front.is_none_or(|front| at < front) => front = Some(at),
                _ => return front,
            }
        }
    }

    /// Frees a record in a hole, or the one at the head.
    #[cold]
    pub(crate) fn remove(&mut self, ring: &Ring<impl Records>, record: Range<u64>) {
        if let Some(index) = self.0.iter().position(|hole| hole.contains(&record.start)) {
            let Range { start, end } = self.0[index];
            let rest = [start..record.start, record.end..end];
            self.0.splice(index..=index, rest.into_iter().filter(|it| !it.is_empty()));
        }
        self.advance(ring, ring.head().max(record.end));
    }

    /// Frees all up to where the next lap meets a hole. If the ring is empty and a record might not fit
    /// before that, it moves on to the hole's end.
    fn advance<R: Records>(&self, ring: &Ring<R>, mut head: u64) {
        let lap = R::CAPACITY as u64;
        let next_hole = |head: u64| {
            let ahead = |hole: &Range<u64>| {
                let laps = (head - hole.start).next_multiple_of(lap);
                hole.start + laps..hole.end + laps
            };
            self.0.iter().map(ahead).min_by_key(|hole| hole.start)
        };
        for _ in &self.0 {
            let near = next_hole(head).filter(|it| it.start - head < footprint(R::LONGEST));
            // Relaxed: see `Ring::claim`.
            let jump = |it: &Range<u64>| {
                ring.tail.compare_exchange(head, it.end, Relaxed, Relaxed).is_ok()
            };
            head = near.filter(jump).map_or(head, |hole| hole.end);
        }
        ring.advance(head, next_hole(head).map_or(head, |hole| hole.start - lap));
    }
}
