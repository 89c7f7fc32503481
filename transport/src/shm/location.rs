//! Where an address lies in shared memory, whichever process has allocated that.

use super::mapping::Mapping;
use parking_lot::RwLock;
use std::collections::BTreeMap;
use std::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Every arena that this process maps, by its address.
static ARENAS: RwLock<BTreeMap<usize, ArenaLocation>> = RwLock::new(BTreeMap::new());

/// Tells a peer how to map an arena. No two that a process maps are equal, unless they are one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ArenaLocation {
    pub(super) segment: i32,
    /// Counts a heap's arenas from one. A later arena may take the same part of the segment.
    pub(super) serial: u32,
    pub(super) offset: usize,
    pub(super) length: usize,
}

impl ArenaLocation {
    /// Its bytes in the segment.
    pub(super) fn part(&self) -> Range<usize> {
        self.offset..self.offset + self.length
    }

    /// Names it among all the arenas that its heap ever has.
    pub fn serial(&self) -> u32 {
        self.serial
    }
}

/// Tells a peer where a byte is. Zeros stand for private memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Location {
    pub arena: ArenaLocation,
    pub offset: usize,
}

impl Location {
    /// Of the first of `bytes`, if they all lie in one arena.
    pub fn of(bytes: Range<usize>) -> Self {
        let arenas = ARENAS.read();
        let last = arenas.range(..=bytes.start).next_back();
        last.filter(|&(start, arena)| !bytes.is_empty() && bytes.end - start <= arena.length)
            .map_or(Self::default(), |(start, &arena)| Self { arena, offset: bytes.start - start })
    }

    pub fn is_shared(&self) -> bool {
        self.arena.length > 0
    }
}

/// An arena in this process's address space, which [`Location::of`] finds while this lives.
pub struct ArenaMapping {
    pub location: ArenaLocation,
    mapping: Mapping,
}

impl ArenaMapping {
    pub fn new(location: ArenaLocation, mapping: Mapping) -> Self {
        ARENAS.write().insert(mapping.range().start, location);
        Self { location, mapping }
    }

    pub fn range(&self) -> &Range<usize> {
        self.mapping.range()
    }
}

impl Drop for ArenaMapping {
    fn drop(&mut self) {
        ARENAS.write().remove(&self.range().start);
    }
}
