//! The registrations of blocks that ferry has mapped from shared memory.
//!
//! Those keep their pages until ferry frees them, or until the program maps others over them, which
//! is looked for each time. Private pages may change unseen, as when `malloc` gives an address out again.

use super::chunk::{CHUNK, Chunker};
use crate::Result;
use crate::api::{Access, Registration, RmaDomain};
use crate::memory::Location;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// Operations up to this long are copied, wherever their buffer lies.
const SHORT: usize = 64 << 10;

/// By their start.
static BLOCKS: Mutex<BTreeMap<usize, KnownBlock>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct KnownBlock {
    end: usize,
    /// By their start, each with its end.
    chunks: BTreeMap<usize, (usize, Arc<Registration>)>,
    chunker: Chunker,
}

/// Lets operations on some memory share their registrations, until it is dropped.
pub struct KnownMemory(usize);

impl KnownMemory {
    /// `None` if it is too short to matter. Nothing is registered until an operation needs that.
    ///
    /// # Safety
    /// It must be a block of shared memory that outlives the result, and be known only once.
    pub unsafe fn new(start: usize, bytes: usize) -> Option<Self> {
        let end = start.checked_add(bytes).filter(|_| bytes > SHORT)?;
        BLOCKS.lock().insert(start, KnownBlock { end, ..KnownBlock::default() });
        Some(Self(start))
    }
}

impl Drop for KnownMemory {
    fn drop(&mut self) {
        // Unpinning takes long, so it happens after the cache is unlocked.
        let block = BLOCKS.lock().remove(&self.0);
        drop(block);
    }
}

/// If all of `buffer` lies in known memory that is intact: a registration from its start, and where
/// that ends. Registers on the first use. `domain` must stay the same until [`release_all`].
pub fn find(
    domain: &dyn RmaDomain,
    buffer: &Range<usize>,
) -> Option<Result<(usize, Arc<Registration>)>> {
    let mut blocks = BLOCKS.lock();
    let (&start, block) = blocks.range_mut(..=buffer.start).next_back()?;
    (buffer.end <= block.end && Location::is_surely_intact(start..block.end)).then_some(())?;
    let before = block.chunks.range(..=buffer.start).next_back().map(|(_, chunk)| chunk);
    if let Some(chunk) = before.filter(|(end, _)| buffer.start < *end) {
        return Some(Ok(chunk.clone()));
    }
    let after = block.chunks.range(buffer.start..).next().map_or(block.end, |(&start, _)| start);
    let first = start + (buffer.start - start) / CHUNK * CHUNK;
    let gap = before.map_or(first, |&(end, _)| end.max(first))..after.min(first + CHUNK);
    let chunk = block.chunker.narrow(gap, buffer);
    // Pinning takes long, and other threads' operations need the cache meanwhile.
    drop(blocks);
    // SAFETY: the program keeps the buffer, and so its block, until the operation is complete.
    let registered = unsafe { domain.register(chunk.start, chunk.len(), Access::Destination) };
    Some(registered.map(|registration| {
        let found = (chunk.end, Arc::new(registration));
        if let Some(block) = BLOCKS.lock().get_mut(&start) {
            block.chunks.entry(chunk.start).or_insert_with(|| found.clone());
        }
        found
    }))
}

/// Unpins all that no operation uses. Returns whether there was anything.
pub fn release_all() -> bool {
    let take = |block: &mut KnownBlock| std::mem::take(&mut block.chunks).into_values();
    let released = Vec::from_iter(BLOCKS.lock().values_mut().flat_map(take));
    !released.is_empty()
}
