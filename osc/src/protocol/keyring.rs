//! The remote keys of one rank's part of a window: those that it lends, and those that it has borrowed.
//!
//! Memory is registered when a key to it is first asked for, so a window that only takes messages
//! pins nothing. The lender remembers who has asked, and takes the key back before it lets it die:
//! using a dead key would break the connection.

use ferry_transport::ProcessId;
use ferry_transport::verbs::{Access, Device, Region, Remote, Word};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Once, OnceLock};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The answer to a request for a key. Zeros say that nothing is there.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Loan {
    /// The window offsets that it covers.
    start: usize,
    end: usize,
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

    /// Where the first byte of `span` is, if the key covers it all.
    #[inline]
    pub fn locate(&self, span: &Range<usize>) -> Option<Remote> {
        (self.has_key != 0 && self.start <= span.start && span.end <= self.end).then(|| {
            Remote { address: self.address, key: self.key }.offset(span.start - self.start)
        })
    }
}

/// One region, and the ranks that have asked for its key.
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
    pub lock_word: Mutex<Option<Word>>,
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

    /// Lends `rank` the key to the offsets `span`, which count from the address `base`.
    ///
    /// # Safety
    /// That memory must be exposed until [`Self::recall`] or [`Self::clear`].
    pub(super) unsafe fn lend(&self, rank: usize, base: usize, span: Range<usize>) -> Loan {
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
        Loan::new(&(0..size_of::<u64>()), self.lock_word.lock().as_ref().map(Word::remote))
    }

    /// Stops lending the key to the region at `start`. It dies when the result is dropped.
    pub fn recall(&self, start: usize) -> Option<Lent> {
        self.lent.lock().remove(&start)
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
