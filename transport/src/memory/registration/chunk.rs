//! Pinning faults in every page, which commits it and places it near the thread that pins.

use crate::memory::find_resident;
use rustix::param::page_size;
use std::ops::Range;

/// Larger memory is registered in chunks, so that touching a huge window does not pin all of it.
pub const CHUNK: usize = 128 << 20;
/// Chunks part at a huge page's edge.
const GRAIN: usize = 2 << 20;

/// Up to this much is pinned whole, since each further key costs every peer a round trip.
const SMALL: usize = 32 << 20;

/// Cuts the chunks of one piece of memory. Each may fault in as much as all before it, so that memory
/// which is used throughout still takes few.
#[derive(Default)]
pub struct Chunker {
    faulted: usize,
}

impl Chunker {
    /// Halves the addresses `chunk` until few of its pages are absent. It keeps those in `needed`.
    pub fn narrow(&mut self, mut chunk: Range<usize>, needed: &Range<usize>) -> Range<usize> {
        let allowed = self.faulted.max(GRAIN);
        if chunk.len() <= allowed.max(SMALL) {
            self.faulted += chunk.len();
            return chunk;
        }
        let (page, first) = (page_size(), chunk.start / page_size());
        let mut found = vec![0; chunk.end.div_ceil(page) - first];
        // If it fails, all count as absent.
        find_resident(first * page, &mut found);
        let absent = |bytes: &Range<usize>| {
            let pages = &found[bytes.start / page - first..bytes.end.div_ceil(page) - first];
            pages.iter().filter(|&&it| it & 1 == 0).count() * page
        };
        let least = (needed.start / GRAIN * GRAIN).max(chunk.start)
            ..needed.end.next_multiple_of(GRAIN).min(chunk.end);
        while absent(&chunk) > allowed && chunk != least {
            let half = |margin: usize| margin / 2 / GRAIN * GRAIN;
            chunk = least.start - half(least.start - chunk.start)
                ..least.end + half(chunk.end - least.end);
        }
        self.faulted += absent(&chunk);
        chunk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absent_pages_are_pinned_little_at_first_and_present_ones_all_at_once() {
        // Large enough for the allocator to map afresh.
        let mut memory = Vec::<u8>::with_capacity(CHUNK + GRAIN);
        let start = (memory.as_ptr() as usize + GRAIN) / GRAIN * GRAIN;
        let (whole, mut chunker) = (start..start + CHUNK, Chunker::default());
        let middle = start + 33 * GRAIN;
        assert_eq!(
            chunker.narrow(whole.clone(), &(middle + 5..middle + 6)),
            middle..middle + GRAIN
        );

        let (mut next, mut chunks) = (start, 0);
        while next < whole.end {
            let (allowed, chunk) =
                (chunker.faulted, chunker.narrow(next..whole.end, &(next..next + 1)));
            assert!(chunk.start == next && chunk.len() <= allowed.max(SMALL));
            (next, chunks) = (chunk.end, chunks + 1);
        }
        assert!(chunks <= 12, "{chunks} chunks");

        let needed = start + 1..start + 9 * GRAIN;
        assert_eq!(Chunker::default().narrow(whole, &needed), start..needed.end);
        memory.resize(20 * GRAIN, 1);
        let present = start..start + 19 * GRAIN + 8;
        assert_eq!(Chunker::default().narrow(present.clone(), &(start..start + 1)), present);
    }
}
