//! The accesses that are complete, with the tick of the last one to each byte from each site.
//!
//! Whatever follows the last follows the earlier ones too, so a loop takes no more room as it goes on.

use crate::ledger::accesses::{Accessor, Conflict};
use crate::limit::{self, Charge, RANGE_BYTES};
use crate::ranges::intersection;
use rangemap::{RangeMap, RangeSet};
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Default)]
struct Ticks {
    bytes: RangeMap<usize, u64>,
    last: u64,
}

#[derive(Default)]
pub struct History {
    /// By origin, with its last tick.
    origins: FxHashMap<usize, (u64, FxHashMap<Accessor, Ticks>)>,
    ranges: usize,
    charge: Charge,
}

impl History {
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    pub fn add(&mut self, source: &Accessor, bytes: &RangeSet<usize>, tick: u64) {
        // Each new range may cut an old one in two.
        if !self.charge.try_grow(2 * bytes.len() * RANGE_BYTES, &limit::HISTORY) {
            return self.clear();
        }
        let (last, sources) = self.origins.entry(source.origin).or_default();
        let ticks = sources.entry(source.at_any_time()).or_default();
        self.ranges -= ticks.bytes.len();
        ticks.bytes.extend(bytes.iter().map(|it| (it.clone(), tick)));
        (ticks.last, *last) = (tick.max(ticks.last), tick.max(*last));
        self.ranges += ticks.bytes.len();
        self.charge.shrink_to(self.ranges * RANGE_BYTES);
    }

    /// `known` gives the last tick of a rank's that the later access follows.
    pub fn compare(
        &self,
        later: &Accessor,
        block: &Range<usize>,
        known: impl Fn(usize) -> u64,
        mut on_conflict: impl FnMut(&Accessor, Conflict, Range<usize>),
    ) {
        for (&origin, (last, sources)) in &self.origins {
            let known = known(origin);
            if origin == later.origin || *last <= known {
                continue;
            }
            for (earlier, ticks) in sources.iter().filter(|it| it.1.last > known) {
                // Programs work one lock word with atomics of several types, and the word orders those.
                let is_lock_word = |it: &Conflict| {
                    *it != Conflict::Plain && earlier.access.may_be_flag && later.access.may_be_flag
                };
                let Some(conflict) = earlier.clash(later).filter(|it| !is_lock_word(it)) else {
                    continue;
                };
                if let Some((bytes, _)) = ticks.bytes.overlapping(block).find(|it| *it.1 > known) {
                    on_conflict(earlier, conflict, intersection(bytes, block));
                }
            }
        }
    }
}
