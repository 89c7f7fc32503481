//! A ledger's copies of other ranks' clocks. Ranks are the window's, and places in a clock are the world's.

use crate::clock::{self, Entry};
use crate::limit::{self, Charge};
use crate::note::Channel;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub struct Clocks {
    members: Arc<[u32]>,
    /// Of each rank that has sent a note.
    copies: FxHashMap<usize, Vec<u64>>,
    /// The greatest of those that were released on each channel.
    channels: FxHashMap<Channel, Vec<u64>>,
    /// The assumptions that it has heard of, at their places. It is as long as any clock.
    assumptions: Vec<u64>,
    charge: Charge,
}

fn join(into: &mut [u64], entries: impl IntoIterator<Item = Entry>) {
    for (place, value) in entries {
        if let Some(known) = into.get_mut(place as usize) {
            *known = value.max(*known);
        }
    }
}

impl Clocks {
    pub fn new(members: Arc<[u32]>) -> Self {
        let (copies, channels, charge) = Default::default();
        Self { members, copies, channels, assumptions: clock::values(), charge }
    }

    fn blank(&self) -> Vec<u64> {
        vec![0; self.assumptions.len()]
    }

    fn charged_blank(&mut self) -> Option<Vec<u64>> {
        self.charge.try_grow(size_of_val(&*self.assumptions), &limit::CLOCKS).then(|| self.blank())
    }

    fn copy(&mut self, rank: usize) -> Option<&mut Vec<u64>> {
        if !self.copies.contains_key(&rank) {
            let blank = self.charged_blank()?;
            self.copies.insert(rank, blank);
        }
        self.copies.get_mut(&rank)
    }

    pub fn update(&mut self, rank: usize, tick: u64, entries: &[Entry]) -> Option<()> {
        let own = (*self.members.get(rank)?, tick);
        join(self.copy(rank)?, entries.iter().copied().chain([own]));
        Some(())
    }

    pub fn has_new_assumption(&mut self, entries: &[Entry]) -> bool {
        let (known, mut is_new) = (&mut self.assumptions, false);
        let places = known.len() / 2..known.len();
        for &(place, count) in entries.iter().filter(|it| places.contains(&(it.0 as usize))) {
            is_new |= count > known[place as usize];
            join(known, [(place, count)]);
        }
        is_new
    }

    /// The last tick of `of` that `by` has heard of.
    pub fn known(&self, by: usize, of: usize) -> u64 {
        self.copies.get(&by).map_or(0, |copy| copy[self.members[of] as usize])
    }

    /// What those ranks knew at those ticks of theirs, or a little more.
    pub fn as_of(&self, ticks: impl IntoIterator<Item = (usize, u64)>) -> Vec<u64> {
        let mut all = self.blank();
        for (rank, tick) in ticks {
            let (own, copy) = (self.members[rank], self.copies.get(&rank).map_or(&[][..], |it| it));
            let as_then =
                |(place, value): Entry| (place, if place == own { value.min(tick) } else { value });
            join(&mut all, clock::entries(copy).map(as_then));
        }
        all
    }

    /// Adds what this process knows, and all that it does until its next tick.
    pub fn add_own(&self, to: &mut [u64], rank: usize) {
        join(to, clock::entries(&clock::values()).chain([(self.members[rank], clock::now() + 1)]));
    }

    pub fn release(&mut self, rank: usize, channel: Channel) -> Option<()> {
        if !self.channels.contains_key(&channel) {
            let blank = self.charged_blank()?;
            self.channels.insert(channel, blank);
        }
        join(self.channels.get_mut(&channel)?, clock::entries(self.copies.get(&rank)?));
        Some(())
    }

    pub fn released(&self, channels: &[Channel]) -> Vec<u64> {
        let mut all = self.blank();
        let released = channels.iter().filter_map(|it| self.channels.get(it));
        released.for_each(|it| join(&mut all, clock::entries(it)));
        all
    }

    /// The first `most` entries that are news to the rank. It knows them from here on.
    pub fn tell(&mut self, rank: usize, news: &[u64], most: usize) -> Option<Vec<Entry>> {
        let copy = self.copy(rank)?;
        let news = clock::entries(news).filter(|&(place, value)| value > copy[place as usize]);
        let news = Vec::from_iter(news.take(most));
        join(copy, news.iter().copied());
        Some(news)
    }
}
