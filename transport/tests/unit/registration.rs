//! The registration cache, over a domain that only keeps count.

use super::*;
use crate::Result;
use crate::api::{Access, Capabilities, Key, Registration, RmaDomain};
use crate::memory::{Fit, Heap, Purpose};
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;

/// Each registration holds a reference to the list of all so far.
#[derive(Default)]
struct Domain(Arc<Mutex<Vec<Range<usize>>>>);

impl Domain {
    fn live(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

impl RmaDomain for Domain {
    fn capabilities(&self) -> Capabilities {
        unreachable!()
    }

    unsafe fn register(&self, start: usize, bytes: usize, _: Access) -> Result<Registration> {
        self.0.lock().push(start..start + bytes);
        Ok(Registration { _resources: Box::new(self.0.clone()), ..Registration::of_key(Key::NONE) })
    }

    fn new_word(&self, _: &mut dyn FnMut(String)) -> Result<(Registration, bool)> {
        unreachable!()
    }
}

/// One test, since `release_all` is for the whole process.
#[test]
fn known_memory_is_registered_once_by_chunks_until_it_goes_or_is_replaced() {
    let (domain, bytes) = (Domain::default(), 3 * CHUNK);
    let block = Arc::<Heap>::default().allocate(bytes, 1, Purpose::Data, Fit::Roomy).unwrap();
    let start = block.address();
    // SAFETY: it is dropped before the block.
    let known = unsafe { KnownMemory::new(start, bytes) };
    let end_of = |buffer: Range<usize>| {
        let found = find(&domain, &(start + buffer.start..start + buffer.end));
        found.map(|it| it.unwrap().0 - start)
    };
    assert_eq!(end_of(bytes - 8..bytes + 1), None);

    // A buffer that spans chunks gets the rest of its first.
    let ends = [CHUNK, 2 * CHUNK - 1, 2 * CHUNK].map(|from| end_of(from..bytes));
    assert_eq!(ends, [2 * CHUNK, 2 * CHUNK, bytes].map(Some));
    let chunks = [start + CHUNK..start + 2 * CHUNK, start + 2 * CHUNK..start + bytes];
    assert_eq!((&domain.0.lock()[..], domain.live()), (&chunks[..], 2));

    assert_eq!((release_all(), domain.live(), release_all()), (true, 0, false));
    // By now it may fault in a whole chunk.
    assert_eq!(end_of(CHUNK + 4096..CHUNK + 8192), Some(2 * CHUNK));
    assert_eq!(domain.0.lock().last(), Some(&chunks[0]));

    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: nothing uses the page, and the heap maps its own there again.
    unsafe { libc::mmap(start as _, 4096, libc::PROT_READ, flags, -1, 0) };
    assert_eq!((end_of(CHUNK..CHUNK + 8), domain.live()), (None, 1));
    drop(known);
    assert_eq!(domain.live(), 0);
}
