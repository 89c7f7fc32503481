//! The small writes to this rank that may be flags or counters. Whoever reads one follows its writer.

use crate::ledger::accesses::Accessor;
use rangemap::{RangeMap, RangeSet};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Past that many, all an origin's writes count as one flag.
const MOST_RANGES: usize = 4096;

#[derive(Default)]
pub struct Flags {
    /// By origin, the tick of its last write to each byte.
    written: FxHashMap<usize, RangeMap<usize, u64>>,
    /// By origin, the last that this rank may have loaded: its tick, and whether it follows other data.
    loaded: FxHashMap<usize, (u64, bool)>,
}

impl Flags {
    pub fn add(&mut self, source: &Accessor, bytes: &RangeSet<usize>, tick: u64) {
        let written = self.written.entry(source.origin).or_default();
        if written.len() >= MOST_RANGES {
            written.insert(0..usize::MAX, tick);
        }
        written.extend(bytes.iter().map(|it| (it.clone(), tick)));
    }

    /// Each origin that has written there, with its last tick.
    pub fn writers(&self, spans: &[Range<usize>]) -> impl Iterator<Item = (usize, u64)> {
        self.written.iter().filter_map(|(&origin, written)| {
            Some((
                origin,
                spans.iter().flat_map(|it| written.overlapping(it)).map(|it| *it.1).max()?,
            ))
        })
    }

    pub fn assume_loaded(&mut self, source: &Accessor, tick: u64) {
        let last = self.loaded.entry(source.origin).or_default();
        *last = (tick, source.access.follows_data).max(*last);
    }

    pub fn has_loaded(&self) -> bool {
        !self.loaded.is_empty()
    }

    /// How far this rank follows each of those origins. Unless it `is_polling`, a write that follows no
    /// data is not taken for a flag itself, or no race on it would show.
    pub fn take_loaded(&mut self, is_polling: bool) -> Vec<(usize, u64)> {
        let follow = |(origin, (tick, follows_data)): (_, (u64, bool))| {
            (origin, tick - u64::from(!is_polling && !follows_data))
        };
        self.loaded.drain().map(follow).collect()
    }
}
