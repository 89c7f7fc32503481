//! Where an address lies in shared memory, whichever process has allocated that.

use super::intact::{are_mapped_like, is_one_mapping};
use super::segment;
use super::segment::mapping::Pages;
use parking_lot::RwLock;
use rustix::param::page_size;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Every arena that this process maps, by its address.
static ARENAS: RwLock<BTreeMap<usize, ArenaLocation>> = RwLock::new(BTreeMap::new());

/// Tells a peer how to map an arena. No two that a process maps are equal, unless they are one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ArenaLocation {
    pub(crate) segment: i32,
    /// Counts a heap's arenas from one. A later arena may take the same part of the segment.
    pub(crate) serial: u32,
    pub(crate) offset: usize,
    pub(crate) length: usize,
}

impl ArenaLocation {
    /// Its bytes in the segment.
    pub(crate) fn part(&self) -> Range<usize> {
        self.offset..self.offset + self.length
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
    /// Of the first of `bytes`, if they all lie in one arena. It is for memory that the program has
    /// not had.
    pub fn of(bytes: Range<usize>) -> Self {
        let arenas = ARENAS.read();
        let last = arenas.range(..=bytes.start).next_back();
        last.filter(|&(start, arena)| !bytes.is_empty() && bytes.end - start <= arena.length)
            .map_or(Self::default(), |(start, &arena)| Self { arena, offset: bytes.start - start })
    }

    /// The same for the program's memory, unless that has mapped other pages over any of it.
    pub fn of_intact(bytes: Range<usize>) -> Self {
        let (location, page) = (Self::of(bytes.clone()), page_size());
        let pages = || bytes.start / page * page..bytes.end.next_multiple_of(page);
        let is_intact =
            |rest: Range<usize>| is_one_mapping(&rest) || are_mapped_like(&pages(), rest.end - 1);
        location
            .rest_of_arena(bytes.start)
            .filter(|it| is_intact(it.clone()))
            .map_or(Self::default(), |_| location)
    }

    /// A quick test, which also fails for some memory that is intact.
    pub fn is_surely_intact(bytes: Range<usize>) -> bool {
        Self::of(bytes.clone()).rest_of_arena(bytes.start).is_some_and(|it| is_one_mapping(&it))
    }

    /// The pages from that of `address`, which this locates, to the arena's last, which no block fills.
    fn rest_of_arena(&self, address: usize) -> Option<Range<usize>> {
        let end = || address - self.offset + self.arena.length;
        self.is_shared().then(|| address / page_size() * page_size()..end())
    }

    pub fn is_shared(&self) -> bool {
        self.arena.length > 0
    }
}

/// Undoes whatever the program has mapped over whole pages of an arena, or has set for them.
///
/// # Safety
/// Nothing may use what it has mapped there.
pub(crate) unsafe fn restore(pages: &Range<usize>) -> io::Result<()> {
    if Location::is_surely_intact(pages.clone()) {
        return Ok(());
    }
    let Location { arena, offset } = Location::of(pages.clone());
    let start = arena.offset + offset;
    // SAFETY: nothing uses what the program has mapped there.
    unsafe { segment::map(arena.segment, start..start + pages.len())?.move_to(pages.start) }
}

/// An arena in this process's address space, which [`Location::of`] finds while this lives.
pub struct ArenaMapping {
    pub location: ArenaLocation,
    mapping: Pages,
}

impl ArenaMapping {
    pub fn new(location: ArenaLocation, mapping: Pages) -> Self {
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
