//! The regions of one rank's dynamic window. It looks there itself, and so do the other ranks of its host.
//!
//! It is a hash table under a sequence lock. A region's place follows from its level, the least power of
//! two that is as long, and from its start divided by that. So an address has two places on each level.

use crate::primitives::AtomicU64;
use crate::primitives::Ordering::{Acquire, Release};
use ferry_transport::api::Key;
use std::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Region {
    pub start: usize,
    pub end: usize,
    /// From the local provider.
    pub key: Key,
    /// How often it is attached. Zero in an empty slot.
    pub count: u32,
    /// Zero for memory on a GPU, which only its owner can reach.
    pub is_on_host: u32,
}

impl Region {
    pub fn holds(&self, address: usize) -> bool {
        (self.start..self.end).contains(&address)
    }

    pub fn level(&self) -> u32 {
        self.end.wrapping_sub(self.start).checked_next_power_of_two().map_or(63, usize::ilog2)
    }

    fn home(&self, slots: &[Slot]) -> usize {
        home(self.level(), self.start >> self.level(), slots)
    }
}

fn home(level: u32, cell: usize, slots: &[Slot]) -> usize {
    let mixed = (cell ^ (level as usize) << 58).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed >> (usize::BITS - slots.len().ilog2())
}

/// The slots from `first` up to an empty one, and once round at most.
fn probe(first: usize, slots: &[Slot]) -> impl Iterator<Item = (usize, Region)> {
    let indices = (first..first + slots.len()).map(|index| index & (slots.len() - 1));
    indices.map(|index| (index, slots[index].get())).take_while(|(_, region)| region.count > 0)
}

/// Each Release pairs with the Acquire loads: whoever sees a new word also sees that the version has
/// changed.
#[repr(C)]
struct Words<const N: usize>([AtomicU64; N]);

impl<const N: usize> Default for Words<N> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::new(0)))
    }
}

impl<const N: usize> Words<N> {
    fn load(&self) -> [u64; N] {
        self.0.each_ref().map(|word| word.load(Acquire))
    }

    fn store(&self, values: [u64; N]) {
        self.0.iter().zip(values).for_each(|(word, value)| word.store(value, Release));
    }
}

/// Zeros are an empty one. A table has a power of two of them, and always an empty one.
#[derive(Default)]
#[repr(C)]
pub struct Slot(Words<7>);

impl Slot {
    pub fn get(&self) -> Region {
        transmute!(self.0.load())
    }

    fn set(&self, region: Region) {
        self.0.store(transmute!(region));
    }
}

pub fn insert(slots: &[Slot], region: Region) {
    let home = region.home(slots);
    slots[(home + probe(home, slots).count()) % slots.len()].set(region);
}

/// Returns the region, if it was there.
pub fn remove(slots: &[Slot], start: usize, end: usize) -> Option<Region> {
    let first = Region { start, end, ..Region::default() }.home(slots);
    let mut cluster = probe(first, slots);
    let (mut gap, removed) = cluster.find(|(_, other)| (other.start, other.end) == (start, end))?;
    // Those behind it move up, or a search for them would stop at the gap.
    for (index, other) in cluster {
        let distance = |from: usize| index.wrapping_sub(from) & (slots.len() - 1);
        if distance(other.home(slots)) >= distance(gap) {
            slots[std::mem::replace(&mut gap, index)].set(other);
        }
    }
    slots[gap].set(Region::default());
    Some(removed)
}

/// Offers `is_wanted` every region that starts in `span` or overlaps it, shorter levels first, and others too.
#[inline(always)]
pub fn search(
    slots: &[Slot],
    mut levels: u64,
    span: Range<usize>,
    mut is_wanted: impl FnMut(&Region) -> bool,
) -> Option<Region> {
    while levels != 0 {
        let level = levels.trailing_zeros();
        let cells = (span.start >> level).saturating_sub(1)..((span.end - 1) >> level) + 1;
        if cells.len() > slots.len() {
            return slots.iter().map(Slot::get).find(|it| it.count > 0 && is_wanted(it));
        }
        for cell in cells.rev() {
            if let Some((_, region)) =
                probe(home(level, cell, slots), slots).find(|it| is_wanted(&it.1))
            {
                return Some(region);
            }
        }
        levels &= levels - 1;
    }
    None
}

/// What a search starts from.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Directory {
    pub slots: Key,
    pub capacity: u32,
    /// Whether any region has a key.
    pub has_keys: u32,
    /// A bit for each level that has a region.
    pub levels: u64,
}

/// The part in the control block. Zeros are an empty table.
#[derive(Default)]
#[repr(C)]
pub struct RegionTable {
    /// Odd during a change.
    version: AtomicU64,
    directory: Words<6>,
}

impl RegionTable {
    /// `edit` may change the slots. Calls must not overlap.
    pub fn change(&self, edit: impl FnOnce() -> Directory) {
        // See `Words` for the orderings, here and below.
        let version = self.version();
        self.version.store(version + 1, Release);
        self.directory.store(transmute!(edit()));
        self.version.store(version + 2, Release);
    }

    /// What was found under this version is attached for as long as it stays.
    #[inline(always)]
    pub fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    /// A hint, which spares windows on private memory the search.
    #[inline(always)]
    pub fn has_keys(&self) -> bool {
        let [_capacity, has_keys]: [u32; 2] = transmute!(self.directory.0[4].load(Acquire));
        has_keys != 0
    }

    /// A region that holds `address`, if the table still has that `version` afterwards. `map` gives
    /// the slots, which the owner may have put to another use by the time that they are read.
    pub fn find<'a>(
        &self,
        version: u64,
        address: usize,
        map: impl FnOnce(&Directory) -> Option<&'a [Slot]>,
    ) -> Option<Region> {
        let directory: Directory = transmute!(self.directory.load());
        let is_unchanged = || self.version() == version & !1;
        let slots = (directory.levels != 0 && is_unchanged()).then(|| map(&directory))??;
        let is_wanted = |it: &Region| it.holds(address) && it.is_on_host != 0;
        search(slots, directory.levels, address..address.checked_add(1)?, is_wanted)
            .filter(|_| is_unchanged())
    }
}
