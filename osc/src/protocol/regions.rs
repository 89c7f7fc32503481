//! The memory that is attached to a dynamic window.

use crate::layout::Run;
use ferry_ffi::{Result, error};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

#[derive(Default)]
pub struct Regions {
    ends_by_start: BTreeMap<usize, usize>,
    /// Empty regions overlap nothing, so one address may have several.
    empty: BTreeMap<usize, usize>,
}

impl Regions {
    pub fn attach(&mut self, start: usize, size: usize) -> Result {
        let end = start.checked_add(size).filter(|_| size <= isize::MAX as usize);
        let end = end.ok_or_else(|| error!(Size, "cannot attach {} bytes", size as isize))?;
        if size == 0 {
            *self.empty.entry(start).or_default() += 1;
            return Ok(());
        }
        if let Some((&other, &other_end)) = self.ends_by_start.range(..end).next_back()
            && other_end > start
        {
            let other_size = other_end - other;
            return Err(error!(
                RmaAttach,
                "{size} bytes at {start:#x} overlap the {other_size} attached at {other:#x}"
            ));
        }
        self.ends_by_start.insert(start, end);
        Ok(())
    }

    /// Returns where the region ended.
    pub fn detach(&mut self, start: usize) -> Result<usize> {
        // The empty one goes first, which can never take memory from under an access.
        if let Entry::Occupied(mut empty) = self.empty.entry(start) {
            *empty.get_mut() -= 1;
            if *empty.get() == 0 {
                empty.remove();
            }
            return Ok(start);
        }
        let detached = self.ends_by_start.remove(&start);
        detached.ok_or_else(|| error!(Base, "no memory is attached at {start:#x}"))
    }

    /// The last region that starts at or before `address`.
    #[inline]
    pub fn last_from(&self, address: usize) -> Option<Range<usize>> {
        self.ends_by_start.range(..=address).next_back().map(|(&start, &end)| start..end)
    }

    /// Whether every byte is attached, in one region or in adjacent ones.
    pub fn covers(&self, span: Range<usize>) -> bool {
        let Some(Range { mut end, .. }) = self.last_from(span.start) else {
            return false;
        };
        while end < span.end {
            match self.ends_by_start.get(&end) {
                Some(&next) => end = next,
                None => return false,
            }
        }
        true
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
    fn mistakes_are_refused_and_change_nothing() {
        let mut regions = attached(&[(10, 10)]);
        for (start, size) in [(10, 10), (5, 6), (19, 5), (0, 100), (12, 1)] {
            assert_eq!(regions.attach(start, size).unwrap_err().class(), Class::RmaAttach);
        }
        assert_eq!(regions.attach(50, usize::MAX).unwrap_err().class(), Class::Size);
        assert_eq!(regions.detach(11).unwrap_err().class(), Class::Base);
        assert!(regions.covers(10..20) && !regions.covers(9..10));
    }

    #[test]
    fn an_empty_region_at_the_same_address_is_detached_first() {
        let mut regions = attached(&[(10, 0), (10, 10)]);
        regions.detach(10).unwrap();
        assert!(regions.covers(10..20));
        regions.detach(10).unwrap();
        assert!(!regions.covers(10..11) && regions.detach(10).is_err());
    }
}
