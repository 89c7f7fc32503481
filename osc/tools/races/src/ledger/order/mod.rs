//! What a ledger keeps to compare accesses that are not in flight together.

pub mod clocks;
mod flags;
mod history;
pub mod replays;

use super::accesses::{Accessor, Conflict};
use crate::clock::{self, Entry};
use crate::note::{Epoch, Question};
use crate::tsan;
use clocks::Clocks;
use flags::Flags;
use history::History;
use rangemap::RangeSet;
use replays::Replays;
use std::ops::Range;
use std::sync::Arc;

pub struct Order {
    pub clocks: Clocks,
    history: History,
    pub flags: Flags,
    pub replays: Replays,
    /// This rank's own, in the window.
    rank: usize,
    /// No operation starts earlier in this rank's time, since an assumption may order it after all before.
    assumed_until: u64,
}

impl Order {
    pub fn new(rank: usize, members: Arc<[u32]>) -> Self {
        let (history, flags, replays) = Default::default();
        Self { clocks: Clocks::new(members), history, flags, replays, rank, assumed_until: 0 }
    }

    /// `None` if there is no room for the sender's clock.
    pub fn hear(&mut self, sender: usize, tick: u64, entries: &[Entry]) -> Option<()> {
        self.clocks.update(sender, tick, entries)?;
        self.hear_assumptions(entries, || clock::now() + 1);
        Some(())
    }

    /// `until` gives a time of this rank's that the assumptions precede.
    pub fn hear_assumptions(&mut self, entries: &[Entry], until: impl FnOnce() -> u64) {
        if self.clocks.has_new_assumption(entries) {
            self.history.clear();
            self.assumed_until = until();
        }
    }

    /// The last of this rank's ticks that precedes the origin's next operation. Only replays need it.
    pub fn start_of(&self, origin: usize) -> u64 {
        if tsan::is_on() { self.clocks.known(origin, self.rank).max(self.assumed_until) } else { 0 }
    }

    /// Calls `on_conflict` with each complete access that the block conflicts with, and does not follow.
    pub fn compare(
        &self,
        later: &Accessor,
        block: &Range<usize>,
        on_conflict: impl FnMut(&Accessor, Conflict, Range<usize>),
    ) {
        self.history.compare(
            later,
            block,
            |rank| self.clocks.known(later.origin, rank),
            on_conflict,
        );
    }

    /// The origin completes those accesses at its tick.
    pub fn complete(&mut self, accesses: &[(Accessor, RangeSet<usize>)], tick: u64) {
        // A fence orders all its ranks.
        for (source, bytes) in accesses.iter().filter(|it| it.0.access.epoch != Epoch::Fence) {
            self.history.add(source, bytes, source.access.completed_at(tick));
        }
        if tsan::is_on() {
            self.replays.add(accesses, tick);
        }
    }

    /// The origin is about to write the bytes.
    pub fn write(&mut self, source: &Accessor, bytes: &RangeSet<usize>, tick: u64) {
        if source.access.may_be_flag {
            let tick = source.access.completed_at(tick);
            self.flags.add(source, bytes, tick);
            if source.origin != self.rank
                && !(tsan::is_on() && self.replays.add_flag(source, bytes, tick))
            {
                self.flags.assume_loaded(source, tick);
            }
        }
    }

    pub fn end_fence(&mut self) {
        self.history.clear();
    }

    /// Some of what the asker has yet to learn, up to `most` entries.
    pub fn answer(&mut self, asker: usize, question: &Question, most: usize) -> Option<Vec<Entry>> {
        let news = match question {
            Question::Releases(channels) => self.clocks.released(channels),
            Question::Flags { spans, only_reads } => {
                let writers = self.flags.writers(spans);
                let mut news = self.clocks.as_of(writers.filter(|&(writer, _)| writer != asker));
                if *only_reads && asker != self.rank {
                    // This rank may have stored the flag itself, after its last tick.
                    self.clocks.add_own(&mut news, self.rank);
                }
                news
            }
        };
        self.clocks.tell(asker, &news, most)
    }
}
