//! The remote keys of one rank's part of a window: those that it lends, and those that it has borrowed.
//!
//! Memory is registered when a key to it is first asked for, so a window that only takes messages
//! pins nothing. The lender remembers who has asked, and takes the key back before it lets it die:
//! using a dead key would break the connection.

use ferry_transport::ProcessId;
use ferry_transport::verbs::{Access, Device, Region, Remote, Word};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Once, OnceLock};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Larger memory is registered in chunks, so that touching a huge window does not pin all of it.
const CHUNK: usize = 128 << 20;

/// The chunk of `region` that holds `offset`. No aligned word lies in two.
fn chunk_at(base: usize, region: Range<usize>, offset: usize) -> Range<usize> {
    let skew = (base + region.start) % size_of::<u64>();
    let first = (offset - region.start + skew) / CHUNK * CHUNK;
    region.start + first.saturating_sub(skew)..region.end.min(region.start + first + CHUNK - skew)
}

/// The answer to a request for a key. Zeros say that nothing is there.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Loan {
    /// The window offsets that it covers.
    start: usize,
    pub end: usize,
    address: u64,
    key: u32,
    /// Zero if the memory cannot be registered. It then takes only messages, from everyone.
    has_key: u32,
}

impl Loan {
    fn new(span: &Range<usize>, first: Option<Remote>) -> Self {
        let Remote { address, key } = first.unwrap_or_default();
        Self { start: span.start, end: span.end, address, key, has_key: first.is_some().into() }
    }

    /// Where the byte at one of its offsets is.
    #[inline]
    pub fn locate(&self, offset: usize) -> Option<Remote> {
        (self.has_key != 0 && (self.start..self.end).contains(&offset))
            .then(|| Remote { address: self.address, key: self.key }.offset(offset - self.start))
    }
}

/// Adjacent loans, each with a key.
#[derive(Default)]
pub struct Keys(pub(super) SmallVec<[Loan; 1]>);

impl Keys {
    /// Where the byte at a covered offset is, and how many from there on its key covers.
    #[inline]
    pub fn locate(&self, offset: usize) -> (Remote, usize) {
        let loan = &self.0[self.0.partition_point(|loan| loan.end <= offset)];
        (loan.locate(offset).expect("it has a key"), loan.end - offset)
    }
}

/// One chunk, and the ranks that have asked for its key.
pub struct Lent {
    region: Option<Region>,
    pub borrowers: BTreeSet<usize>,
}

/// The keys from one rank.
#[derive(Default)]
pub struct Borrowed {
    by_start: BTreeMap<usize, Loan>,
    /// A key can be taken back before it has arrived, since the two travel on different connections.
    pub recalls: u64,
}

impl Borrowed {
    #[inline]
    pub fn find(&self, offset: usize) -> Option<Loan> {
        self.by_start
            .range(..=offset)
            .next_back()
            .map(|(_, &loan)| loan)
            .filter(|loan| offset < loan.end)
    }

    pub fn keep(&mut self, loan: Loan) {
        if loan.start < loan.end {
            self.by_start.insert(loan.start, loan);
        }
    }
}

#[derive(Default)]
pub struct Keyring {
    /// The process's, once its network has started.
    device: Arc<OnceLock<Arc<Device>>>,
    lent: Mutex<BTreeMap<usize, Lent>>,
    borrowed: Mutex<FxHashMap<ProcessId, Arc<Mutex<Borrowed>>>>,
    /// The window's lock, if NICs work it.
    pub lock_word: Mutex<Option<Box<Word>>>,
}

impl Keyring {
    pub fn new(device: Arc<OnceLock<Arc<Device>>>) -> Self {
        Self {
            device,
            lent: Mutex::default(),
            borrowed: Mutex::default(),
            lock_word: Mutex::default(),
        }
    }

    /// Lends `rank` the key to `offset` in `region`. Offsets count from the address `base`.
    ///
    /// # Safety
    /// That memory must be exposed until [`Self::recall`] or [`Self::clear`].
    pub(super) unsafe fn lend(
        &self,
        rank: usize,
        base: usize,
        region: Range<usize>,
        offset: usize,
    ) -> Loan {
        let span = chunk_at(base, region, offset);
        let register = || {
            // SAFETY: passed on.
            let region = unsafe {
                self.device.get()?.domain().register(base + span.start, span.len(), Access::Remote)
            };
            region
                .inspect_err(|error| {
                    warn_once(format_args!(
                        "{error}; such memory takes messages instead, which is slower"
                    ))
                })
                .ok()
        };
        let mut lent = self.lent.lock();
        let lent = lent
            .entry(span.start)
            .or_insert_with(|| Lent { region: register(), borrowers: BTreeSet::new() });
        lent.borrowers.insert(rank);
        Loan::new(&span, lent.region.as_ref().map(Region::remote))
    }

    pub(super) fn lend_lock(&self) -> Loan {
        Loan::new(&(0..size_of::<u64>()), self.lock_word.lock().as_deref().map(Word::remote))
    }

    /// Stops lending the keys to a region. Each comes with its start, and dies when it is dropped.
    pub fn recall(&self, region: Range<usize>) -> Vec<(usize, Lent)> {
        let mut lent = self.lent.lock();
        let starts: Vec<_> = lent.range(region).map(|(&start, _)| start).collect();
        starts.iter().filter_map(|start| lent.remove_entry(start)).collect()
    }

    /// Kills every key.
    pub fn clear(&self) {
        self.lent.lock().clear();
        *self.lock_word.lock() = None;
    }

    pub(super) fn borrowed_from(&self, lender: ProcessId) -> Arc<Mutex<Borrowed>> {
        self.borrowed.lock().entry(lender).or_default().clone()
    }

    pub fn give_back(&self, lender: ProcessId, start: usize) {
        if let Some(borrowed) = self.borrowed.lock().get(&lender) {
            let mut borrowed = borrowed.lock();
            borrowed.by_start.remove(&start);
            borrowed.recalls += 1;
        }
    }
}

/// The cause is mostly a limit, which every later attempt runs into too.
pub(super) fn warn_once(message: std::fmt::Arguments) {
    static SAID: Once = Once::new();
    SAID.call_once(|| ferry_ffi::say(message));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_tile_a_region_and_part_between_words() {
        let region = 1000..1000 + 2 * CHUNK;
        let chunks = [1000, 1000 + CHUNK, region.end - 1]
            .map(|offset| chunk_at(4099, region.clone(), offset));
        assert_eq!(
            chunks,
            [1000..997 + CHUNK, 997 + CHUNK..997 + 2 * CHUNK, 997 + 2 * CHUNK..region.end]
        );
        assert_eq!(chunk_at(0, 8..100, 99), 8..100);
    }
}
