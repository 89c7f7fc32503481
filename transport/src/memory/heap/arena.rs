//! A part of a segment that is mapped as one, and that blocks of one class are cut from.

use super::extents::FreeExtents;
use crate::memory::location::{ArenaLocation, ArenaMapping};
use crate::memory::own_arenas::Entry;
use crate::memory::segment::mapping::free_pages;
use rustix::param::page_size;
use std::ops::Range;

/// Data up to this long shares pages with other blocks, and keeps them when it is freed.
pub const SMALL: usize = 16 << 10;
/// Unused bytes at both ends of a control arena, since the kernel may map the program's data there.
const GUARD: usize = 64 << 10;

/// Blocks of different classes never share an arena.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ArenaClass {
    Control,
    Small,
    /// Whole pages, which go back to the kernel with their block.
    Large,
    /// Whole pages that need not be zeros, and so may stay for the next block.
    Reused,
}

impl ArenaClass {
    /// What an arena needs besides its blocks.
    pub fn overhead(self) -> usize {
        match self {
            Self::Control => 2 * GUARD,
            // The program may replace whole pages. One that it never has shows whether it did.
            Self::Reused => page_size(),
            Self::Small | Self::Large => 0,
        }
    }
}

pub struct Arena {
    pub class: ArenaClass,
    /// It goes before the mapping.
    _entry: Option<Entry>,
    mapping: ArenaMapping,
    free: FreeExtents,
    pub used: usize,
    /// The bytes from this address on are zeros, and need not be touched to make them so.
    zeros_from: usize,
}

impl Arena {
    /// The mapping must hold zeros.
    pub fn new(class: ArenaClass, mapping: ArenaMapping) -> Self {
        let Range { start, end } = mapping.range().clone();
        let guard = if class == ArenaClass::Control { GUARD } else { 0 };
        let mut free = FreeExtents::default();
        free.give(start + guard..end + guard - class.overhead());
        let has_pages = matches!(class, ArenaClass::Large | ArenaClass::Reused);
        let _entry = has_pages.then(|| Entry::new(mapping.range())).flatten();
        Self { class, _entry, mapping, free, used: 0, zeros_from: start }
    }

    pub fn range(&self) -> &Range<usize> {
        self.mapping.range()
    }

    pub fn location(&self) -> ArenaLocation {
        self.mapping.location
    }

    pub fn unused(&self) -> usize {
        self.range().len() - self.used
    }

    /// Returns the start of `length` bytes, which are zeros unless the class is `Reused`.
    pub fn take(&mut self, length: usize, alignment: usize) -> Option<usize> {
        let start = self.free.take(length, alignment)?;
        self.used += length;
        if matches!(self.class, ArenaClass::Control | ArenaClass::Small) {
            // SAFETY: the bytes are mapped, and belong to no other block.
            unsafe {
                (start as *mut u8).write_bytes(0, self.zeros_from.saturating_sub(start).min(length))
            };
            self.zeros_from = self.zeros_from.max(start + length);
        }
        Some(start)
    }

    /// The pages of a large block must have been freed.
    pub fn give(&mut self, block: Range<usize>) {
        self.used -= block.len();
        self.free.give(block);
    }
}

impl Drop for Arena {
    /// Peers may keep the segment, and with it the pages, alive for longer.
    fn drop(&mut self) {
        if self.class != ArenaClass::Large {
            // SAFETY: an arena is dropped only once it has no blocks.
            unsafe { free_pages(self.mapping.range()) };
        }
    }
}
