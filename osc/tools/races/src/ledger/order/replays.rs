//! The accesses to this rank that ThreadSanitizer has yet to be shown. See `tsan`.

use crate::ledger::accesses::Accessor;
use rangemap::{RangeMap, RangeSet};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// From one origin, while this rank hears nothing of it. Past that the oldest go unchecked.
const MOST_WAITING: usize = 4096;
/// Of one site's flags. Each call of the program's looks at them all.
const MOST_FLAGS: usize = 256;

pub struct Replay {
    pub source: Accessor,
    pub bytes: RangeSet<usize>,
    /// The origin's tick that completes it.
    pub end: u64,
}

#[derive(Default)]
pub struct Replays {
    /// By origin, in the order of their ends.
    waiting: FxHashMap<usize, VecDeque<Replay>>,
    /// The writes that only this rank's fence or wait completes.
    exposed: Vec<Replay>,
    due: Vec<Replay>,
    /// The ends of the possible flags that this rank is not known to have loaded, and their last start.
    flags: FxHashMap<Accessor, (u64, RangeMap<usize, u64>)>,
}

impl Replays {
    pub fn add(&mut self, accesses: &[(Accessor, RangeSet<usize>)], tick: u64) {
        let replay = |(source, bytes): &(Accessor, RangeSet<usize>)| Replay {
            source: *source,
            bytes: bytes.clone(),
            end: source.access.completed_at(tick),
        };
        let mut new = Vec::from_iter(accesses.iter().map(replay));
        new.sort_by_key(|it| it.end);
        for replay in new {
            let access = replay.source.access;
            if access.writes && !access.is_passive() {
                self.exposed.push(replay);
            } else if !access.polls() {
                let waiting = self.waiting.entry(replay.source.origin).or_default();
                waiting.drain(..waiting.len().saturating_sub(MOST_WAITING));
                waiting.push_back(replay);
            }
        }
    }

    /// Returns false if there are too many.
    pub fn add_flag(&mut self, source: &Accessor, bytes: &RangeSet<usize>, end: u64) -> bool {
        let (start, ends) = self.flags.entry(source.at_any_time()).or_default();
        *start = source.start.max(*start);
        let fits = ends.len() + bytes.len() <= MOST_FLAGS;
        if fits {
            ends.extend(bytes.iter().map(|it| (it.clone(), end)));
        }
        fits
    }

    /// Those that this rank does not follow yet. `known` gives the last tick of an origin's that it does.
    pub fn flags(&mut self, known: impl Fn(usize) -> u64) -> Vec<Replay> {
        let mut flags = Vec::new();
        self.flags.retain(|source, (start, ends)| {
            let known = known(source.origin);
            *ends = ends
                .iter()
                .filter(|it| *it.1 > known)
                .map(|(it, end)| (it.clone(), *end))
                .collect();
            flags.extend(ends.iter().map(|it| *it.1).max().map(|end| Replay {
                source: Accessor { start: *start, ..*source },
                bytes: ends.iter().map(|it| it.0.clone()).collect(),
                end,
            }));
            !ends.is_empty()
        });
        flags
    }

    pub fn forget_flags(&mut self) {
        self.flags.clear();
    }

    pub fn end_exposure(&mut self) {
        self.due.append(&mut self.exposed);
        for waiting in self.waiting.values_mut() {
            let (passive, active): (_, VecDeque<_>) =
                waiting.drain(..).partition(|it| it.source.access.is_passive());
            *waiting = passive;
            self.due.extend(active);
        }
    }

    /// Those that this rank now follows, the earliest start first.
    pub fn take_due(&mut self, known: impl Fn(usize) -> u64) -> Vec<Replay> {
        let mut due = std::mem::take(&mut self.due);
        self.waiting.retain(|&origin, waiting| {
            let known = known(origin);
            due.extend(waiting.drain(..waiting.iter().take_while(|it| it.end <= known).count()));
            !waiting.is_empty()
        });
        due.sort_by_key(|it| it.source.start);
        due
    }
}
