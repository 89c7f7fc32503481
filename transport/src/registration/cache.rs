//! The registrations of memory whose lifetime ferry knows: windows, and blocks from `MPI_Alloc_mem`.
//!
//! Other memory cannot be cached without patching the allocator, since its pages may change unseen.

use super::chunk::{CHUNK, Chunker};
use crate::Result;
use crate::api::{Access, Registration, RmaDomain};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// Operations up to this long are copied, wherever their buffer lies.
pub const SHORT: usize = 64 << 10;
/// Blocks overlap where one is a window on another, or is attached twice. This many are looked at.
const OVERLAPS: usize = 8;

static CACHE: Mutex<Cache> = Mutex::new(Cache { blocks: BTreeMap::new(), last_serial: 0 });

struct Cache {
    /// By their start, and their serial number.
    blocks: BTreeMap<(usize, u64), Block>,
    last_serial: u64,
}

#[derive(Default)]
struct Block {
    end: usize,
    /// By their start, each with its end.
    chunks: BTreeMap<usize, (usize, Arc<Registration>)>,
    chunker: Chunker,
}

/// Lets operations on some memory share their registrations, until it is dropped.
pub struct KnownMemory((usize, u64));

impl KnownMemory {
    /// `None` if it is too short to matter. Nothing is registered until an operation needs that.
    ///
    /// # Safety
    /// The addresses must keep their pages for as long as the result lives.
    pub unsafe fn new(start: usize, bytes: usize) -> Option<Self> {
        let end = start.checked_add(bytes).filter(|_| bytes > SHORT)?;
        let cache = &mut *CACHE.lock();
        cache.last_serial += 1;
        cache.blocks.insert((start, cache.last_serial), Block { end, ..Block::default() });
        Some(Self((start, cache.last_serial)))
    }
}

impl Drop for KnownMemory {
    fn drop(&mut self) {
        // Unpinning takes long, so it happens after the cache is unlocked.
        let block = CACHE.lock().blocks.remove(&self.0);
        drop(block);
    }
}

/// If all of `buffer` lies in known memory: a registration from its start, and where that ends.
/// Registers on the first use. `domain` must stay the same until [`release_all`].
pub fn find(
    domain: &dyn RmaDomain,
    buffer: &Range<usize>,
) -> Option<Result<(usize, Arc<Registration>)>> {
    let mut cache = CACHE.lock();
    let nearest = cache.blocks.range_mut(..=(buffer.start, u64::MAX)).rev().take(OVERLAPS);
    // The oldest is likely to last longest.
    let (&(start, _), block) =
        nearest.filter(|(_, it)| buffer.end <= it.end).min_by_key(|((_, serial), _)| *serial)?;
    let before = block.chunks.range(..=buffer.start).next_back().map(|(_, chunk)| chunk);
    if let Some(chunk) = before.filter(|(end, _)| buffer.start < *end) {
        return Some(Ok(chunk.clone()));
    }
    let after = block.chunks.range(buffer.start..).next().map_or(block.end, |(&start, _)| start);
    let first = start + (buffer.start - start) / CHUNK * CHUNK;
    let gap = before.map_or(first, |&(end, _)| end.max(first))..after.min(first + CHUNK);
    let chunk = block.chunker.narrow(gap, buffer);
    // SAFETY: the block has its pages until it is removed. An operation that outlasts that is the
    // program's mistake, and reaches only the pinned pages.
    let registered = unsafe { domain.register(chunk.start, chunk.len(), Access::Destination) };
    Some(
        registered
            .map(|it| block.chunks.entry(chunk.start).or_insert((chunk.end, it.into())).clone()),
    )
}

/// Unpins all that no operation uses. Returns whether there was anything.
pub fn release_all() -> bool {
    let mut cache = CACHE.lock();
    cache.blocks.values_mut().map(|block| std::mem::take(&mut block.chunks).len()).sum::<usize>()
        > 0
}
