//! Collections that stay small however much is added, by keeping what has taken longest.

use crate::cause::Sums;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::hash::Hash;

pub trait Key: Hash + Eq {
    /// With less detail.
    fn vague(self) -> Self;
}

/// Sums by key. The shorter ones lose detail, and then are dropped.
pub struct Table<K>(FxHashMap<K, Sums>);

impl<K> Default for Table<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Key> Table<K> {
    const MOST: usize = 4096;

    pub fn add(&mut self, key: K, sums: Sums) {
        *self.0.entry(key).or_default() += sums;
        if self.0.len() > Self::MOST {
            self.0 = self.take(Self::MOST / 2).into_iter().collect();
        }
    }

    /// The longest first.
    pub fn take(&mut self, most: usize) -> Vec<(K, Sums)> {
        let mut all = self.take_sorted();
        if all.len() > most {
            for (index, (key, sums)) in all.into_iter().enumerate() {
                *self.0.entry(if index < most / 2 { key } else { key.vague() }).or_default() +=
                    sums;
            }
            all = self.take_sorted();
            all.truncate(most);
        }
        all
    }

    fn take_sorted(&mut self) -> Vec<(K, Sums)> {
        let mut all = Vec::from_iter(std::mem::take(&mut self.0));
        all.sort_by_key(|it| Reverse(it.1.time));
        all
    }
}

/// The longest of some intervals: at least half as many as it has room for.
pub struct Longest<T> {
    room: usize,
    /// No interval up to this long is kept any more.
    dropped: u64,
    intervals: Vec<(u64, T)>,
}

impl<T> Longest<T> {
    pub const fn new(room: usize) -> Self {
        Self { room, dropped: 0, intervals: Vec::new() }
    }

    pub fn add(&mut self, length: u64, interval: impl FnOnce() -> T) {
        if length > self.dropped && self.room > 0 {
            self.intervals.push((length, interval()));
            if self.intervals.len() >= self.room {
                let kept = self.room / 2;
                self.dropped =
                    self.intervals.select_nth_unstable_by_key(kept, |it| Reverse(it.0)).1.0;
                self.intervals.truncate(kept);
            }
        }
    }

    pub fn into_intervals(self) -> impl Iterator<Item = T> {
        self.intervals.into_iter().map(|it| it.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Key for (u64, Option<u64>) {
        fn vague(self) -> Self {
            (self.0, None)
        }
    }

    #[test]
    fn a_full_table_keeps_the_longest_and_the_sum_of_the_others() {
        let mut table = Table::default();
        for detail in 0..100_000 {
            table.add((0, Some(detail)), Sums::of_call(if detail == 7 { 1_000_000 } else { 1 }));
            assert!(table.0.len() <= 4096);
        }
        let all = table.take(16);
        assert_eq!([all[0].0, all[1].0], [(0, Some(7)), (0, None)]);
        assert_eq!(all.iter().map(|it| it.1.calls).sum::<u64>(), 100_000);
    }

    #[test]
    fn the_longest_intervals_are_kept_whenever_they_come() {
        let mut longest = Longest::new(8);
        (0..1000).map(|it| it * 617 % 1000).for_each(|length| longest.add(length, || length));
        let kept = Vec::from_iter(longest.into_intervals());
        assert!(kept.len() < 8 && (996..1000).all(|it| kept.contains(&it)), "{kept:?}");
    }
}
