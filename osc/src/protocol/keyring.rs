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
use std::sync::{Arc, OnceLock};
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
    /// Its offsets. Those of no other chunk overlap them.
    pub span: Range<usize>,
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
    /// Recalled chunks of which a part is still attached, where an operation may be under way.
    retired: Mutex<Vec<Lent>>,
    borrowed: Mutex<FxHashMap<ProcessId, Arc<Mutex<Borrowed>>>>,
    /// The window's lock, if NICs work it.
    pub lock_word: Mutex<Option<Box<Word>>>,
}

impl Keyring {
    pub fn new(device: Arc<OnceLock<Arc<Device>>>) -> Self {
        Self { device, ..Self::default() }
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
        let mut lent = self.lent.lock();
        // Overlapping regions come and go, so the chunks that are out may not fit today's `region`.
        let before = lent.range(..=offset).next_back().map_or(0..0, |(_, it)| it.span.clone());
        let after = lent.range(offset + 1..).next().map_or(usize::MAX, |(&start, _)| start);
        let chunk = chunk_at(base, region, offset);
        let span = if offset < before.end {
            before
        } else {
            chunk.start.max(before.end)..chunk.end.min(after)
        };
        let register = || {
            // SAFETY: passed on.
            let region = unsafe {
                self.device.get()?.domain().register(base + span.start, span.len(), Access::Remote)
            };
            region
                .inspect_err(|error| {
                    ferry_ffi::say_once!(
                        "{error}; such memory takes messages instead, which is slower"
                    )
                })
                .ok()
        };
        let lent = lent.entry(span.start).or_insert_with(|| Lent {
            span: span.clone(),
            region: register(),
            borrowers: BTreeSet::new(),
        });
        lent.borrowers.insert(rank);
        Loan::new(&span, lent.region.as_ref().map(Region::remote))
    }

    pub(super) fn lend_lock(&self) -> Loan {
        Loan::new(&(0..size_of::<u64>()), self.lock_word.lock().as_deref().map(Word::remote))
    }

    /// Stops lending the keys to any of those bytes. Each dies when it is dropped.
    pub fn recall(&self, bytes: &Range<usize>) -> Vec<Lent> {
        let mut lent = self.lent.lock();
        let overlapping =
            lent.range(..bytes.end).rev().take_while(|(_, it)| it.span.end > bytes.start);
        let starts: Vec<_> = overlapping.map(|(&start, _)| start).collect();
        starts.iter().filter_map(|start| lent.remove(start)).collect()
    }

    /// Kills these and earlier recalled keys, except while they cover a byte that `is_attached`.
    pub fn retire(&self, recalled: Vec<Lent>, is_attached: impl Fn(&Range<usize>) -> bool) {
        let mut retired = self.retired.lock();
        retired.extend(recalled);
        retired.retain(|lent| is_attached(&lent.span));
    }

    /// Kills every key.
    pub fn clear(&self) {
        self.lent.lock().clear();
        self.retired.lock().clear();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loans_never_overlap_and_are_recalled_with_any_of_their_bytes() {
        let keyring = Keyring::default();
        // SAFETY: without a device nothing is registered.
        let lend = |region, offset| unsafe { keyring.lend(0, 0, region, offset) };
        let loans = [lend(40..60, 50), lend(0..100, 45), lend(0..100, 10), lend(0..100, 60)];
        assert_eq!(loans.map(|loan| loan.start..loan.end), [40..60, 40..60, 0..40, 60..100]);
        let recalled = keyring.recall(&(59..61));
        assert_eq!(Vec::from_iter(recalled.iter().map(|lent| lent.span.start)), [60, 40]);
        keyring.retire(recalled, |span| span.contains(&99));
        assert_eq!((keyring.lent.lock().len(), keyring.retired.lock().len()), (1, 1));
    }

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
