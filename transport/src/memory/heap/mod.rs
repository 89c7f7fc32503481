//! The memory that a process offers to its peers.
//!
//! A host has few System V segments, and a process may have little address space. So segments are
//! large and sparse, and only their arenas are mapped. A large block mostly has an arena of its own,
//! of just its size. Empty arenas are unmapped, beyond the [`Reserve`].

pub mod arena;
pub mod extents;
pub mod peer;
pub mod reserve;

use super::huge_pages::HugePages;
use super::location::{self, ArenaLocation, ArenaMapping, Location};
use super::segment::file::{self, Files};
use super::segment::mapping::{Pages, are_new_pages_locked, free_pages};
use super::segment::{self, Segment};
use crate::{Error, Result};
use arena::{Arena, ArenaClass, SMALL};
use extents::FreeExtents;
use parking_lot::Mutex;
use reserve::{LEAST_SHARE, Reserve};
use rustix::param::page_size;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const FIRST_SEGMENT: usize = 4 << 20;
/// Later segments triple the total, within these bounds, unless a block needs more.
const LATER_SEGMENTS: Range<usize> = 64 << 20..16 << 30;
const LEAST_ARENA: usize = 1 << 20;
/// Past this many of a class, each arena adds a sixteenth: every peer has a mapping for each, and
/// Linux allows a process 65,530.
const MANY_ARENAS: usize = 64;
/// Shorter private memory could have no huge page, and is slower to get than a block of an arena.
pub const PRIVATE_FROM: usize = 2 << 20;
/// Two cache lines, which x86-64 fetches together. As many follow the program's data unused, so
/// that a small overrun is harmless.
const GRANULE: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// ferry's own shared words, which never lie next to the program's data.
    Control,
    Data,
    /// Data that no peer will map. It gets transparent huge pages where `malloc`'s memory would.
    PrivateData,
    /// Data that need not start as zeros, in whole pages.
    UninitialisedData,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    /// With room for later blocks.
    Roomy,
    /// In the least address space, here and in the peers, and never private.
    Exact,
}

#[derive(Default)]
pub struct Heap {
    pub(crate) reserve: Arc<Reserve>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    files: Option<Files>,
    segments: Vec<OwnSegment>,
    /// By address.
    arenas: BTreeMap<usize, Arena>,
    /// The addresses of those without blocks, oldest first.
    empty: Vec<usize>,
    last_serial: u32,
    live_bytes: usize,
}

/// It lives for as long as it has arenas.
struct OwnSegment {
    segment: Segment,
    length: usize,
    free: FreeExtents,
}

/// Memory that starts as zeros, unless its purpose says otherwise. Dropping it lets the heap reuse
/// it, so every peer must have finished with it by then.
pub struct Block {
    heap: Arc<Heap>,
    range: Range<usize>,
    /// If it is not from an arena.
    private: Option<Box<Pages>>,
    /// Whether it is whole pages of an arena, which the program may have changed.
    has_own_pages: bool,
    /// Whether dropping it gives its pages back to the kernel.
    frees_pages: bool,
    huge_pages: Option<HugePages>,
}

impl Heap {
    pub fn with_files(files: Files) -> Self {
        let state = State { files: Some(files), ..State::default() };
        Self { state: state.into(), ..Self::default() }
    }

    /// The bytes that `/dev/shm` can still hold, if the heap has its segments there.
    pub fn room_for_files(&self) -> Option<u64> {
        self.state.lock().segments.iter().any(|it| segment::is_file(it.segment.id)).then(file::room)
    }

    /// `alignment` must be a power of two. Blocks of a page or more are page-aligned in any case.
    pub fn allocate(
        self: &Arc<Self>,
        bytes: usize,
        alignment: usize,
        purpose: Purpose,
        fit: Fit,
    ) -> Result<Block> {
        let (page, refused) = (page_size(), |source| Error::NoSharedMemory { bytes, source });
        if bytes.saturating_add(alignment) > isize::MAX as usize {
            return Err(refused(io::ErrorKind::OutOfMemory.into()));
        }
        let alignment = alignment.max(if bytes >= page { page } else { GRANULE });
        let pages = (bytes + GRANULE).next_multiple_of(page);
        let (class, length, alignment) = match purpose {
            Purpose::Control => {
                (ArenaClass::Control, bytes.max(1).next_multiple_of(GRANULE), alignment)
            }
            Purpose::UninitialisedData => (ArenaClass::Reused, pages, alignment.max(page)),
            _ if bytes <= SMALL => {
                (ArenaClass::Small, (bytes + GRANULE).next_multiple_of(GRANULE), alignment)
            }
            _ => (ArenaClass::Large, pages, alignment.max(page)),
        };
        // Mappings begin at a page.
        let room = (length + alignment.saturating_sub(page)).next_multiple_of(page);

        let mut state = self.state.lock();
        let (start, private) =
            if (purpose, fit) == (Purpose::PrivateData, Fit::Roomy) && bytes >= PRIVATE_FROM {
                let mapping = Box::new(Pages::private(room).map_err(refused)?);
                let start = mapping.range().start.next_multiple_of(alignment);
                (start, Some(mapping))
            } else {
                let start = match state.take(class, length, alignment, fit) {
                    Some(start) => start,
                    None => {
                        let arena = state.add_arena(class, room, fit).map_err(refused)?;
                        arena.take(length, alignment).expect("the new arena has room")
                    }
                };
                (start, None)
            };
        state.live_bytes += length;
        drop(state);
        let (range, is_shared) = (start..start + length, private.is_none());
        let huge_pages =
            (is_shared && class != ArenaClass::Control).then(|| HugePages::new(&range)).flatten();
        let frees_pages = is_shared && class == ArenaClass::Large;
        let has_own_pages = frees_pages || class == ArenaClass::Reused;
        Ok(Block { heap: self.clone(), range, private, has_own_pages, frees_pages, huge_pages })
    }

    /// The addresses of the arenas that have blocks.
    pub(crate) fn used_arenas(&self) -> Vec<Range<usize>> {
        let state = self.state.lock();
        state.arenas.values().filter(|it| it.used > 0).map(|it| it.range().clone()).collect()
    }

    /// Changes whenever an arena of a peer is unmapped.
    pub fn unmappings(&self) -> u32 {
        self.reserve.unmappings.load(Relaxed)
    }

    /// Names this process to [`has_ended`](super::has_ended), for as long as its first block lives.
    pub fn process_number(&self) -> i32 {
        self.state.lock().segments[0].segment.id
    }

    pub fn live_bytes(&self) -> usize {
        self.state.lock().live_bytes
    }

    pub fn drop_reserve(&self) {
        let mut state = self.state.lock();
        while !state.empty.is_empty() {
            state.remove_oldest_empty();
        }
    }
}

impl State {
    fn take(
        &mut self,
        class: ArenaClass,
        length: usize,
        alignment: usize,
        fit: Fit,
    ) -> Option<usize> {
        // To map an arena, a peer needs room for its whole segment.
        let is_small =
            |id| self.segments.iter().any(|it| it.segment.id == id && it.length <= FIRST_SEGMENT);
        let (address, start) = self.arenas.iter_mut().find_map(|(&address, arena)| {
            let suits = arena.class == class
                && arena.unused() >= length
                && (fit == Fit::Roomy || is_small(arena.location().segment));
            Some((address, suits.then(|| arena.take(length, alignment))??))
        })?;
        self.empty.retain(|&empty| empty != address);
        Some(start)
    }

    /// Maps an arena with `room` for blocks.
    fn add_arena(&mut self, class: ArenaClass, room: usize, fit: Fit) -> io::Result<&mut Arena> {
        let needed = (room + class.overhead()).next_multiple_of(page_size());
        let length = if fit == Fit::Exact { needed } else { needed.max(self.least_arena(class)) };
        // With new pages locked, attaching a roomy segment would fault in all of it.
        let (segment, offset, mapping) = match fit == Fit::Exact || are_new_pages_locked() {
            true => self.add_segment(length, length)?,
            false => self.map_anywhere(length)?,
        };
        self.last_serial = self.last_serial.checked_add(1).unwrap_or(1);
        let location = ArenaLocation { segment, serial: self.last_serial, offset, length };
        let arena = Arena::new(class, ArenaMapping::new(location, mapping));
        Ok(self.arenas.entry(arena.range().start).or_insert(arena))
    }

    fn least_arena(&self, class: ArenaClass) -> usize {
        let lengths =
            self.arenas.values().filter(|it| it.class == class).map(|it| it.range().len());
        let share =
            if lengths.clone().count() < MANY_ARENAS { 0 } else { lengths.sum::<usize>() / 16 };
        share.next_multiple_of(page_size()).max(LEAST_ARENA)
    }

    /// Returns the segment and the offset in it too.
    fn map_anywhere(&mut self, length: usize) -> io::Result<(i32, usize, Pages)> {
        for OwnSegment { segment, free, .. } in &mut self.segments {
            if let Some(offset) = free.take(length, 1) {
                let mapping = segment.map_unused(offset..offset + length);
                let mapping = mapping.inspect_err(|_| _ = free.give(offset..offset + length))?;
                return Ok((segment.id, offset, mapping));
            }
        }
        let roomy = match self.segments.iter().map(|segment| segment.length).sum::<usize>() {
            0 => FIRST_SEGMENT,
            total => (2 * total).clamp(LATER_SEGMENTS.start, LATER_SEGMENTS.end),
        };
        self.add_segment(length.max(roomy), length)
    }

    fn add_segment(&mut self, length: usize, mapped: usize) -> io::Result<(i32, usize, Pages)> {
        let (segment, mapping) = Segment::new(length, mapped, self.files)?;
        let (id, mut free) = (segment.id, FreeExtents::default());
        free.give(mapped..length);
        self.segments.push(OwnSegment { segment, length, free });
        Ok((id, 0, mapping))
    }

    fn give(&mut self, block: Range<usize>, reserve: usize) {
        let (_, arena) =
            self.arenas.range_mut(..=block.start).next_back().expect("it has an arena");
        arena.give(block);
        let (address, length) = (arena.range().start, arena.range().len());
        if arena.used > 0 {
            return;
        }
        // One that the reserve could never hold must not push the others out.
        self.empty.insert(if length > reserve { 0 } else { self.empty.len() }, address);
        while self.empty.iter().map(|empty| self.arenas[empty].unused()).sum::<usize>()
            > LEAST_SHARE
            && self.arenas.values().map(Arena::unused).sum::<usize>() > reserve
        {
            self.remove_oldest_empty();
        }
    }

    fn remove_oldest_empty(&mut self) {
        let arena = self.arenas.remove(&self.empty.remove(0)).expect("it is listed while it lives");
        let location = arena.location();
        drop(arena);
        self.segments.retain_mut(|it| {
            it.segment.id != location.segment || it.free.give(location.part()).len() < it.length
        });
    }
}

impl Block {
    pub fn address(&self) -> usize {
        self.range.start
    }

    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    pub(crate) fn location(&self) -> Location {
        Location::of(self.range())
    }

    /// Names its arena among all that its heap ever has. Zero for private memory.
    pub fn arena(&self) -> u32 {
        self.location().arena.serial
    }

    /// Drops a block of [`Purpose::UninitialisedData`], which would otherwise keep its pages.
    pub(crate) fn free_with_pages(mut self) {
        self.frees_pages = true;
    }

    /// Whether it gets huge pages only if the program asks for them.
    pub fn awaits_advice(&self) -> bool {
        self.huge_pages.as_ref().is_some_and(HugePages::awaits_advice)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.huge_pages = None;
        // Pages that may be the program's own, or its file's, are neither freed nor given out again.
        if self.has_own_pages
            // SAFETY: the pages are this block's alone, and its users have finished.
            && unsafe { location::restore(&self.range) }.is_err()
            && !Location::of_intact(self.range.clone()).is_shared()
        {
            return;
        }
        if self.frees_pages {
            // SAFETY: the pages are this block's alone, and its users have finished.
            unsafe { free_pages(&self.range) };
        }
        let mut state = self.heap.state.lock();
        state.live_bytes -= self.range.len();
        if self.private.is_none() {
            state.give(self.range.clone(), self.heap.reserve.share());
        }
    }
}

#[cfg(test)]
#[path = "../../../tests/unit/heap.rs"]
mod tests;
