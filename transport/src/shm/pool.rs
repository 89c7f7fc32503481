//! The memory that a process offers to its peers.
//!
//! Blocks are carved from a few segments of growing size that stay mapped everywhere, so most cost
//! no system call on either side. Freed pages go back to the kernel, except for a capped cache.

use super::extents::FreeExtents;
use super::segment::Segment;
use crate::{Error, ProcessId, Result};
use parking_lot::Mutex;
use rustix::param::page_size;
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const FIRST_SEGMENT: usize = 32 << 20;
/// Past this, segments grow only to what is asked for, or every peer would map terabytes.
const LARGEST_SPARE_SEGMENT: usize = 16 << 30;
const CACHED_BYTES: usize = 64 << 20;
const CACHED_BLOCKS: usize = 64;
/// Two cache lines, which x86-64 fetches together.
const GRANULE: usize = 128;

/// Tells a peer where a block is.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Location {
    pub(super) segment: i32,
    /// Counts the owner's segments from zero.
    pub ordinal: u32,
    pub(super) offset: usize,
}

pub struct Pool {
    owner: ProcessId,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    segments: Vec<Segment>,
    free: FreeExtents,
    /// Freed blocks that still have their pages, oldest first.
    cache: VecDeque<Range<usize>>,
    cached_bytes: usize,
    live_bytes: usize,
}

/// Memory with unspecified contents. Dropping it lets the pool reuse it, so every peer must have
/// finished with it by then.
pub struct Block {
    pool: Arc<Pool>,
    range: Range<usize>,
    location: Location,
}

impl Pool {
    pub fn new(owner: ProcessId) -> Arc<Self> {
        Arc::new(Self { owner, state: Mutex::default() })
    }

    /// `alignment` must be a power of two. Blocks of a page or more are page-aligned in any case.
    pub fn allocate(self: &Arc<Self>, bytes: usize, alignment: usize) -> Result<Block> {
        let granule = if bytes >= page_size() { page_size() } else { GRANULE };
        let alignment = alignment.max(granule);
        if bytes.saturating_add(alignment) > isize::MAX as usize {
            return Err(Error::NoSharedMemory { bytes, source: io::ErrorKind::OutOfMemory.into() });
        }
        let length = bytes.max(1).next_multiple_of(granule);
        let mut state = self.state.lock();
        let start = match state.take(length, alignment) {
            Some(start) => start,
            None => state.grow(self.owner, length, alignment)?,
        };
        state.live_bytes += length;
        Ok(Block {
            pool: self.clone(),
            range: start..start + length,
            location: state.locate(start),
        })
    }

    pub fn live_bytes(&self) -> usize {
        self.state.lock().live_bytes
    }
}

impl State {
    fn take(&mut self, length: usize, alignment: usize) -> Option<usize> {
        let suits =
            |block: &Range<usize>| block.len() == length && block.start.is_multiple_of(alignment);
        if let Some(index) = self.cache.iter().rposition(suits) {
            self.cached_bytes -= length;
            return self.cache.remove(index).map(|block| block.start);
        }
        self.free.take(length, alignment)
    }

    fn grow(&mut self, owner: ProcessId, length: usize, alignment: usize) -> Result<usize> {
        let needed = (Segment::RESERVED + alignment + length).next_multiple_of(page_size());
        let mapped: usize = self.segments.iter().map(|segment| segment.usable().len()).sum();
        let generous = (2 * mapped).clamp(FIRST_SEGMENT, LARGEST_SPARE_SEGMENT);
        // The spare room may be just what breaks a limit on address space.
        let segment = Segment::create(owner, needed.max(generous.next_multiple_of(page_size())))
            .or_else(|_| Segment::create(owner, needed))?;
        self.free.give(segment.usable());
        self.segments.push(segment);
        Ok(self.free.take(length, alignment).expect("the new segment has room"))
    }

    fn locate(&self, address: usize) -> Location {
        let mut segments = self.segments.iter().zip(0..);
        let (segment, ordinal) = segments
            .find(|(segment, _)| segment.usable().contains(&address))
            .expect("every block lies in a segment");
        Location { segment: segment.id(), ordinal, offset: address - segment.base() }
    }

    fn give(&mut self, block: Range<usize>) {
        self.live_bytes -= block.len();
        if block.len() > CACHED_BYTES {
            return self.release(block);
        }
        self.cached_bytes += block.len();
        self.cache.push_back(block);
        while (self.cached_bytes > CACHED_BYTES || self.cache.len() > CACHED_BLOCKS)
            && let Some(oldest) = self.cache.pop_front()
        {
            self.cached_bytes -= oldest.len();
            self.release(oldest);
        }
    }

    /// Frees those of the block's pages that no other block shares.
    fn release(&mut self, block: Range<usize>) {
        let page = page_size();
        let free = self.free.give(block.clone());
        let start = free.start.next_multiple_of(page).max(block.start / page * page);
        let end = (free.end / page * page).min(block.end.next_multiple_of(page));
        if start < end {
            // If the kernel refuses, the pages merely stay until they are reused.
            // SAFETY: the pages are mapped and belong to no block.
            unsafe { libc::madvise(start as _, end - start, libc::MADV_REMOVE) };
        }
    }
}

impl Block {
    pub fn address(&self) -> usize {
        self.range.start
    }

    pub fn location(&self) -> Location {
        self.location
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.pool.state.lock().give(self.range.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_byte(block: &Block) -> *mut u8 {
        block.address() as _
    }

    #[test]
    fn ten_thousand_blocks_need_few_segments() {
        let pool = Pool::new(1);
        let blocks: Vec<_> = (0..10_000).map(|_| pool.allocate(1 << 20, 1).unwrap()).collect();
        assert_eq!(pool.live_bytes(), 10_000 << 20);
        assert!(blocks.iter().all(|block| block.location().ordinal < 8));
        drop(blocks);
        assert_eq!(pool.live_bytes(), 0);
    }

    #[test]
    fn a_cached_block_keeps_its_pages_and_a_large_one_loses_them() {
        let pool = Pool::new(1);
        for (bytes, survivor) in [(4096, 9), (CACHED_BYTES + 4096, 0)] {
            let block = pool.allocate(bytes, 1).unwrap();
            let byte = first_byte(&block);
            // SAFETY: segments stay mapped for as long as the pool lives.
            unsafe {
                byte.write_volatile(9);
                drop(block);
                assert_eq!(byte.read_volatile(), survivor);
            }
        }
    }

    #[test]
    fn releasing_a_block_spares_its_neighbours_on_the_page() {
        let pool = Pool::new(1);
        let mut blocks: Vec<_> = (0..1000).map(|_| pool.allocate(300, 1).unwrap()).collect();
        // SAFETY: each byte is in a live block.
        blocks.iter().for_each(|block| unsafe { first_byte(block).write(5) });
        blocks.retain(|block| block.address() % 7 == 0);
        // SAFETY: likewise.
        assert!(blocks.iter().all(|block| unsafe { first_byte(block).read() } == 5));
    }

    #[test]
    fn alignment_beyond_a_page_is_kept() {
        let block = Pool::new(1).allocate(1, 1 << 26).unwrap();
        assert_eq!(block.address() % (1 << 26), 0);
    }

    #[test]
    fn an_impossible_size_is_an_error_and_the_pool_goes_on() {
        let pool = Pool::new(1);
        for bytes in [1 << 60, usize::MAX] {
            assert!(matches!(pool.allocate(bytes, 1), Err(Error::NoSharedMemory { .. })));
        }
        assert!(pool.allocate(64, 1).is_ok());
    }
}
