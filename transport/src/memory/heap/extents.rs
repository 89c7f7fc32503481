//! A best-fit allocator of address ranges.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub struct FreeExtents {
    ends_by_start: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
}

impl FreeExtents {
    /// Returns the start of `length` bytes. `alignment` must be a power of two.
    pub fn take(&mut self, length: usize, alignment: usize) -> Option<usize> {
        let fits =
            |&&(room, start): &&(usize, usize)| start.wrapping_neg() % alignment <= room - length;
        // Failing the tightest, one that fits at any alignment: a search between them is linear.
        let tightest = self.by_length.range((length, 0)..).next().filter(fits);
        let roomy = || self.by_length.range((length.checked_add(alignment)?, 0)..).next();
        let &(room, start) = tightest.or_else(roomy)?;
        self.remove(start..start + room);
        let aligned = start.next_multiple_of(alignment);
        self.insert(start..aligned);
        self.insert(aligned + length..start + room);
        Some(aligned)
    }

    /// Returns the whole free extent that `range` has become part of.
    pub fn give(&mut self, mut range: Range<usize>) -> Range<usize> {
        let before = self.ends_by_start.range(..range.start).next_back();
        if let Some((&start, &end)) = before.filter(|&(_, &end)| end == range.start) {
            self.remove(start..end);
            range.start = start;
        }
        if let Some(&end) = self.ends_by_start.get(&range.end) {
            self.remove(range.end..end);
            range.end = end;
        }
        self.insert(range.clone());
        range
    }

    fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.ends_by_start.insert(range.start, range.end);
            self.by_length.insert((range.len(), range.start));
        }
    }

    fn remove(&mut self, range: Range<usize>) {
        self.ends_by_start.remove(&range.start);
        self.by_length.remove(&(range.len(), range.start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn ranges_are_aligned_disjoint_and_merge_again(
            steps in prop::collection::vec((1..5000_usize, 0..12_u32, any::<bool>()), 1..200)
        ) {
            const WHOLE: Range<usize> = 128..1 << 22;
            let mut free = FreeExtents::default();
            free.give(WHOLE);
            let mut live: Vec<Range<usize>> = Vec::new();
            for (length, shift, release) in steps {
                let start = free.take(length, 1 << shift).unwrap();
                prop_assert_eq!(start % (1 << shift), 0);
                prop_assert!(live.iter().all(|other| other.end <= start || start + length <= other.start));
                live.push(start..start + length);
                if release {
                    free.give(live.swap_remove(length % live.len()));
                }
            }
            live.into_iter().for_each(|range| _ = free.give(range));
            prop_assert_eq!(free.take(WHOLE.len(), 1), Some(WHOLE.start));
        }
    }
}
