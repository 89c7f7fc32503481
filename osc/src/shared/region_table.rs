//! The regions of one rank's dynamic window, for the other ranks of its host to read.
//!
//! A region that is found is attached. One that is not may still be: only the owner can say no.
//!
//! It is a hash table under a sequence lock. A region's key is the least power of two that is as long,
//! its level, and its start divided by that. So an address is looked for under two keys for each level.

use crate::primitives::AtomicU64;
use crate::primitives::Ordering::{Acquire, Release};
use ferry_transport::memory::Location;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Region {
    pub start: usize,
    /// Zero in an empty slot.
    pub end: usize,
    /// Of its start.
    pub location: Location,
}

impl Region {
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

/// The slots from `first` on, once round.
fn probe(first: usize, slots: &[Slot]) -> impl Iterator<Item = (usize, Region)> {
    let indices = (first..first + slots.len()).map(|index| index & (slots.len() - 1));
    indices.map(|index| (index, slots[index].get()))
}

/// Each Release pairs with the Acquire loads: whoever sees a new word also sees that the version has
/// changed.
#[derive(Default)]
#[repr(C)]
struct Words([AtomicU64; 6]);

impl Words {
    fn load(&self) -> [u64; 6] {
        self.0.each_ref().map(|word| word.load(Acquire))
    }

    fn store(&self, values: [u64; 6]) {
        self.0.iter().zip(values).for_each(|(word, value)| word.store(value, Release));
    }
}

/// Zeros are an empty one. A table has a power of two of them, and always an empty one.
#[derive(Default)]
#[repr(C)]
pub struct Slot(Words);

impl Slot {
    pub fn get(&self) -> Region {
        transmute!(self.0.load())
    }

    fn set(&self, region: Region) {
        self.0.store(transmute!(region));
    }
}

pub fn insert(slots: &[Slot], region: Region) {
    let empty = probe(region.home(slots), slots).find(|(_, other)| other.end == 0);
    slots[empty.expect("a slot is empty").0].set(region);
}

/// Returns the region, if it was there.
pub fn remove(slots: &[Slot], start: usize, end: usize) -> Option<Region> {
    let first = Region { start, end, ..Region::default() }.home(slots);
    let mut cluster = probe(first, slots).take_while(|(_, other)| other.end != 0);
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

/// What a search starts from.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Directory {
    pub slots: Location,
    pub capacity: u32,
    /// Whether any region lies in shared memory.
    pub has_shared: u32,
    /// A bit for each level that has a region.
    pub levels: u64,
}

/// The part in the control block. Zeros are an empty table.
#[derive(Default)]
#[repr(C)]
pub struct RegionTable {
    /// Odd during a change.
    version: AtomicU64,
    directory: Words,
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
    pub fn has_shared(&self) -> bool {
        let [_capacity, has_shared]: [u32; 2] = transmute!(self.directory.0[4].load(Acquire));
        has_shared != 0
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
        let mut levels = directory.levels;
        while levels != 0 {
            let level = levels.trailing_zeros();
            for cell in [address >> level, (address >> level).wrapping_sub(1)] {
                let cluster = probe(home(level, cell, slots), slots).map(|(_, region)| region);
                let mut cluster = cluster.take_while(|region| region.end != 0);
                if let Some(region) = cluster.find(|it| (it.start..it.end).contains(&address)) {
                    return is_unchanged().then_some(region);
                }
            }
            levels &= levels - 1;
        }
        None
    }
}
