//! Registered memory for data on its way, so that small operations need no registration.
//!
//! A connection borrows pages from the device while it has work outstanding. So the memory follows
//! the traffic, not the number of peers.

use super::abi::ibv_sge;
use super::memory::{Buffer, Domain};
use crate::Result;
use crate::api::Access;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

/// The most that one operation can bounce.
pub const PAGE_BYTES: usize = 64 << 10;
const PAGES_PER_CONNECTION: usize = 8;
/// The pool starts with one connection's worth, and keeps up to this many that are free.
const SPARE_PAGES: usize = 64;

pub struct Pool {
    free: Mutex<Vec<Buffer>>,
    domain: Arc<Domain>,
}

impl Pool {
    pub fn new(domain: Arc<Domain>) -> Result<Arc<Self>> {
        let pages = (0..PAGES_PER_CONNECTION).map(|_| new_page(&domain)).collect::<Result<_>>()?;
        Ok(Arc::new(Self { free: Mutex::new(pages), domain }))
    }
}

fn new_page(domain: &Arc<Domain>) -> Result<Buffer> {
    Buffer::new(domain, PAGE_BYTES, Access::Destination)
}

/// The pages that one connection has borrowed.
pub struct Pages {
    /// Each with the serial number of the last work request that uses it.
    held: VecDeque<(Buffer, u64)>,
    /// Of the last page.
    used: usize,
    pool: Arc<Pool>,
}

impl Pages {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self { held: VecDeque::with_capacity(PAGES_PER_CONNECTION), used: 0, pool }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Aligned room until `serial` completes. `None` until earlier requests have.
    pub fn take(&mut self, bytes: usize, serial: u64) -> Result<Option<ibv_sge>> {
        assert!(bytes <= PAGE_BYTES);
        if self.held.is_empty() || self.used + bytes > PAGE_BYTES {
            if self.held.len() == PAGES_PER_CONNECTION {
                return Ok(None);
            }
            let spare = self.pool.free.lock().pop();
            match spare.map_or_else(|| new_page(&self.pool.domain), Ok) {
                Ok(page) => self.held.push_back((page, serial)),
                Err(error) if self.held.is_empty() => return Err(error),
                Err(_) => return Ok(None),
            }
            self.used = 0;
        }
        let start = self.used;
        self.used += bytes.next_multiple_of(8);
        Ok(self.held.back_mut().map(|(page, last_user)| {
            *last_user = serial;
            page.region.piece(page.address() + start, bytes)
        }))
    }

    pub fn release(&mut self, completed: u64) {
        while self.held.front().is_some_and(|&(_, last_user)| last_user <= completed)
            && let Some((page, _)) = self.held.pop_front()
        {
            let mut free = self.pool.free.lock();
            if free.len() < SPARE_PAGES {
                free.push(page);
            }
        }
    }
}
