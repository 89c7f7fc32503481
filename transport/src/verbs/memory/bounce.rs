//! Registered memory for data on its way, so that operations need no registration.
//!
//! The device has a fixed number of pages, and all connections cut their pieces from the same one. So
//! the memory follows neither the traffic nor the number of peers. Without a free page, they wait.

use super::{Domain, RegisteredBuffer};
use crate::Result;
use crate::api::{Access, Serial};
use crate::verbs::library::abi::ibv_sge;
use crate::verbs::port::sizes::PAGE_BYTES;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

/// So that a peer that has stopped answering cannot take every page.
const PAGES_PER_CONNECTION: usize = 8;
/// Behind the pages, for fetches whose result nobody wants.
const SINK_BYTES: usize = 64;

pub struct BouncePool {
    buffer: RegisteredBuffer,
    pages: usize,
    state: Mutex<Allocator>,
}

struct Allocator {
    /// For each page, how many holds there are on it.
    holds: Vec<usize>,
    free: Vec<usize>,
    /// The page that pieces are cut from, and how much of it is gone. It has holds.
    open: Option<(usize, usize)>,
    /// The queue pairs that have found no room, by number.
    waiting: VecDeque<u32>,
}

impl Allocator {
    fn new(pages: usize) -> Self {
        Self {
            holds: vec![0; pages],
            free: (0..pages).rev().collect(),
            open: None,
            waiting: VecDeque::new(),
        }
    }

    /// Returns the page and the offset in it. Adds a hold, unless the caller has that page as `held`.
    fn cut(&mut self, bytes: usize, held: Option<usize>) -> Option<(usize, usize)> {
        let open = self.open.filter(|&(_, used)| used + bytes <= PAGE_BYTES);
        let (page, offset) = open.or_else(|| Some((self.free.pop()?, 0)))?;
        self.open = Some((page, offset + bytes.next_multiple_of(8)));
        self.holds[page] += usize::from(held != Some(page));
        Some((page, offset))
    }

    fn release(&mut self, page: usize) {
        self.holds[page] -= 1;
        if self.holds[page] == 0 {
            self.free.push(page);
            self.open.take_if(|(open, _)| *open == page);
        }
    }
}

impl BouncePool {
    pub fn new(domain: &Arc<Domain>) -> Result<Arc<Self>> {
        let pages = domain.sizes.pages;
        let buffer =
            RegisteredBuffer::new(domain, pages * PAGE_BYTES + SINK_BYTES, Access::Destination)?;
        Ok(Arc::new(Self { buffer, pages, state: Allocator::new(pages).into() }))
    }

    /// A queue pair that has waited for room, if there is some now.
    pub fn take_waiting(&self) -> Option<u32> {
        let state = &mut *self.state.lock();
        state.free.last().and_then(|_| state.waiting.pop_front())
    }

    fn piece(&self, page: usize, offset: usize, bytes: usize) -> ibv_sge {
        self.buffer.region.piece(self.buffer.address() + page * PAGE_BYTES + offset, bytes)
    }
}

/// The pages in which one queue pair has pieces.
pub struct HeldPages {
    /// Each with the serial number of the last request that uses it.
    held: VecDeque<(usize, Serial)>,
    /// Whether over half of the pool was in use at the last piece. Such a piece must not wait in a
    /// batch, or go unsignalled: its caller may never come back, and others would wait for the page.
    pub is_scarce: bool,
    pair: u32,
    pool: Arc<BouncePool>,
}

impl HeldPages {
    pub fn new(pool: Arc<BouncePool>, pair: u32) -> Self {
        Self { held: VecDeque::with_capacity(PAGES_PER_CONNECTION), is_scarce: false, pair, pool }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Aligned room until `serial` completes. `None` until other requests have.
    pub fn take(&mut self, bytes: usize, serial: Serial) -> Option<ibv_sge> {
        assert!(bytes <= PAGE_BYTES);
        (self.held.len() < PAGES_PER_CONNECTION).then_some(())?;
        let (mut state, last) = (self.pool.state.lock(), self.held.back().map(|&(page, _)| page));
        let Some((page, offset)) = state.cut(bytes, last) else {
            if !state.waiting.contains(&self.pair) {
                state.waiting.push_back(self.pair);
            }
            return None;
        };
        self.is_scarce = 2 * state.free.len() < self.pool.pages;
        if last == Some(page) {
            self.held.pop_back();
        }
        self.held.push_back((page, serial));
        Some(self.pool.piece(page, offset, bytes))
    }

    /// Room that any number of requests may fill at once.
    pub fn sink(&self, bytes: usize) -> ibv_sge {
        assert!(bytes <= SINK_BYTES);
        self.pool.piece(self.pool.pages, 0, bytes)
    }

    pub fn release(&mut self, completed: Serial) {
        while let Some(&(page, _)) = self.held.front().filter(|(_, last)| *last <= completed) {
            self.held.pop_front();
            self.pool.state.lock().release(page);
        }
    }
}

impl Drop for HeldPages {
    fn drop(&mut self) {
        self.release(Serial::MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_peers_share_a_page_that_is_free_once_all_have_let_go() {
        let mut allocator = Allocator::new(2);
        assert!((0..1000).all(|peer| allocator.cut(60, None) == Some((0, 64 * peer))));
        assert_eq!(allocator.cut(PAGE_BYTES, Some(0)), Some((1, 0)));
        (1..1000).for_each(|_| allocator.release(0));
        assert_eq!(allocator.cut(1, None), None);
        allocator.release(0);
        assert_eq!(
            [None, Some(0)].map(|held| allocator.cut(1, held)),
            [Some((0, 0)), Some((0, 8))]
        );
        allocator.release(0);
        assert_eq!((allocator.free, allocator.open), (vec![0], None));
    }
}
