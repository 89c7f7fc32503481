//! The memory that is attached to a dynamic window.
//!
//! Regions may overlap, and a byte is attached for as long as any region holds it. Every question
//! is one search, however many regions lie side by side.

use crate::memory::layout::Run;
use ferry_ffi::{Result, error};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct Regions {
    /// Every address at which a region starts or ends.
    edges: BTreeMap<usize, Edge>,
    /// The longest stretches of attached bytes.
    ends_by_start: BTreeMap<usize, usize>,
}

#[derive(Default)]
struct Edge {
    /// How many regions hold the bytes from here to the next edge.
    depth: u32,
    /// How many regions end here.
    endings: u32,
    /// The ends of those that start here, highest first.
    ends: SmallVec<[usize; 1]>,
}

pub struct Detached {
    /// Of the region.
    pub end: usize,
    /// The bytes that are no longer attached.
    pub uncovered: SmallVec<[Range<usize>; 1]>,
}

impl Regions {
    pub fn attach(&mut self, start: usize, size: usize) -> Result {
        let end = start.checked_add(size).filter(|_| size <= isize::MAX as usize);
        let end = end.ok_or_else(|| error!(Size, "cannot attach {} bytes", size as isize))?;
        self.edge(end).endings += 1;
        let ends = &mut self.edge(start).ends;
        ends.insert(ends.partition_point(|&other| other >= end), end);
        self.edges.range_mut(start..end).for_each(|(_, edge)| edge.depth += 1);
        if size > 0 {
            self.cover(start..end);
        }
        Ok(())
    }

    /// Detaches the shortest region that begins at `start`, which takes the least from under an
    /// access.
    pub fn detach(&mut self, start: usize) -> Result<Detached> {
        let end = self.edges.get_mut(&start).and_then(|edge| edge.ends.pop());
        let end = end.ok_or_else(|| error!(Base, "no memory is attached at {start:#x}"))?;
        let (mut uncovered, mut bare_from) = (SmallVec::<[_; 1]>::new(), None);
        for (&address, edge) in self.edges.range_mut(start..=end) {
            uncovered.extend(bare_from.take().map(|from| from..address));
            if address == end {
                edge.endings -= 1;
            } else {
                edge.depth -= 1;
                bare_from = (edge.depth == 0).then_some(address);
            }
        }
        for address in [start, end] {
            if self.edges.get(&address).is_some_and(|it| it.endings == 0 && it.ends.is_empty()) {
                self.edges.remove(&address);
            }
        }
        uncovered.iter().for_each(|bytes| self.uncover(bytes));
        Ok(Detached { end, uncovered })
    }

    fn edge(&mut self, address: usize) -> &mut Edge {
        let depth = self.edges.range(..address).next_back().map_or(0, |(_, edge)| edge.depth);
        self.edges.entry(address).or_insert_with(|| Edge { depth, ..Edge::default() })
    }

    fn cover(&mut self, mut bytes: Range<usize>) {
        while let Some(other) = self.last_from(bytes.end).filter(|other| other.end >= bytes.start) {
            self.ends_by_start.remove(&other.start);
            bytes = bytes.start.min(other.start)..bytes.end.max(other.end);
        }
        self.ends_by_start.insert(bytes.start, bytes.end);
    }

    fn uncover(&mut self, bytes: &Range<usize>) {
        let around = self.last_from(bytes.start).expect("they were attached");
        self.ends_by_start.remove(&around.start);
        for rest in [around.start..bytes.start, bytes.end..around.end] {
            if !rest.is_empty() {
                self.ends_by_start.insert(rest.start, rest.end);
            }
        }
    }

    /// The last stretch of attached bytes that starts at or before `address`.
    pub fn last_from(&self, address: usize) -> Option<Range<usize>> {
        self.ends_by_start.range(..=address).next_back().map(|(&start, &end)| start..end)
    }

    /// The attached bytes around `address` that no detach could take apart now.
    pub fn part_at(&self, address: usize) -> Option<Range<usize>> {
        let (&start, _) =
            self.edges.range(..=address).next_back().filter(|(_, edge)| edge.depth > 0)?;
        Some(start..*self.edges.range(address + 1..).next()?.0)
    }

    /// Whether every byte is attached, in one region or in several.
    pub fn covers(&self, span: Range<usize>) -> bool {
        self.last_from(span.start).is_some_and(|stretch| span.end <= stretch.end)
    }

    /// Whether any byte is attached.
    pub fn touches(&self, span: &Range<usize>) -> bool {
        self.last_from(span.end - 1).is_some_and(|stretch| span.start < stretch.end)
    }

    /// The gaps between its blocks need not be attached.
    pub fn covers_run(&self, run: Run) -> bool {
        run.span()
            .is_some_and(|span| self.covers(span) || run.blocks().all(|block| self.covers(block)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ferry_ffi::Class;
    use proptest::prelude::*;

    fn attached(regions: &[(usize, usize)]) -> Regions {
        let mut all = Regions::default();
        regions.iter().for_each(|&(start, size)| all.attach(start, size).unwrap());
        all
    }

    #[test]
    fn an_access_may_span_adjacent_regions_but_no_gap() {
        let regions = attached(&[(20, 10), (10, 10), (31, 9)]);
        assert!(regions.covers(10..30) && regions.covers(19..21) && regions.covers(31..40));
        for span in [9..11, 29..31, 30..31, 25..35, 40..41, 50..51] {
            assert!(!regions.covers(span.clone()), "{span:?}");
        }
        assert!(regions.covers_run(Run { start: 35, length: 2, count: 3, stride: -10 }));
        assert!(!regions.covers_run(Run { start: 35, length: 2, count: 4, stride: -10 }));
    }

    #[test]
    fn adjacent_regions_are_one_entry_to_search() {
        let regions =
            attached(&(0..12_000).map(|n| (8 + n * 7919 % 12_000 * 32, 32)).collect::<Vec<_>>());
        assert_eq!(Vec::from_iter(&regions.ends_by_start), [(&8, &(8 + 12_000 * 32))]);
        assert_eq!(regions.part_at(100), Some(72..104));
    }

    #[test]
    fn mistakes_are_refused_and_change_nothing() {
        let mut regions = attached(&[(10, 10)]);
        assert_eq!(regions.attach(50, usize::MAX).unwrap_err().class(), Class::Size);
        for start in [11, 20] {
            assert_eq!(regions.detach(start).err().unwrap().class(), Class::Base);
        }
        assert!(regions.covers(10..20) && !regions.covers(9..10));
    }

    proptest! {
        #[test]
        fn a_byte_is_attached_while_any_region_holds_it(
            steps in prop::collection::vec((0..24_usize, prop::option::of(0..12_usize)), 1..80)
        ) {
            let (mut regions, mut plain) = (Regions::default(), Vec::<Range<usize>>::new());
            let bytes_of = |list: &[Range<usize>]| list.iter().cloned().flatten().collect::<std::collections::BTreeSet<_>>();
            for (start, size) in steps {
                let before = bytes_of(&plain);
                let shortest = (0..plain.len()).filter(|&i| plain[i].start == start).min_by_key(|&i| plain[i].end);
                match (size, shortest) {
                    (Some(size), _) => {
                        regions.attach(start, size).unwrap();
                        plain.push(start..start + size);
                    }
                    (None, Some(index)) => {
                        plain.swap_remove(index);
                        prop_assert_eq!(bytes_of(&regions.detach(start).unwrap().uncovered), &before - &bytes_of(&plain));
                    }
                    (None, None) => prop_assert!(regions.detach(start).is_err()),
                }
                let now = bytes_of(&plain);
                for span in (0..40).flat_map(|first| [first..first + 1, first..first + 5]) {
                    prop_assert_eq!(regions.covers(span.clone()), span.clone().all(|byte| now.contains(&byte)));
                    prop_assert_eq!(regions.touches(&span), span.clone().any(|byte| now.contains(&byte)));
                    prop_assert_eq!(regions.part_at(span.start).is_some(), now.contains(&span.start));
                }
            }
            plain.iter().for_each(|region| _ = regions.detach(region.start).unwrap());
            prop_assert!(regions.edges.is_empty() && regions.ends_by_start.is_empty());
        }
    }
}
