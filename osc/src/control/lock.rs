//! The lock behind `MPI_Win_lock`: phase-fair, in one shared word, and never blocking.
//!
//! Writers take turns by ticket. Readers that come after a writer wait for just that one, and then
//! enter together. The caller does the waiting, so that it can drive progress meanwhile.

use crate::sync::{AtomicU32, AtomicU64, Ordering};
use ferry_ffi::LockKind;
use std::time::Duration;

#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
}

const READERS: Field = Field { shift: 0, bits: 18 };
const WAITING_READERS: Field = Field { shift: 18, bits: 18 };
const NEXT_TICKET: Field = Field { shift: 36, bits: 13 };
const SERVED_TICKET: Field = Field { shift: 49, bits: 13 };
/// Flips whenever the waiting readers are let in.
const PHASE: Field = Field { shift: 62, bits: 1 };

pub const MAX_READERS: usize = (1 << READERS.bits) - 1;
pub const MAX_WRITERS: usize = (1 << NEXT_TICKET.bits) - 1;

const FIRST_PATIENCE: Duration = Duration::from_secs(1);

/// The word, and its transitions. Zero is a free lock.
#[derive(Clone, Copy)]
pub struct LockState(pub u64);

impl LockState {
    /// What a reader takes from the word to leave.
    pub const READER: u64 = 1 << READERS.shift;

    /// With one more request.
    #[inline]
    pub fn join(self, kind: LockKind) -> Self {
        match kind {
            LockKind::Shared => {
                self.add(if self.has_writer() { WAITING_READERS } else { READERS }, 1)
            }
            LockKind::Exclusive => self.add(NEXT_TICKET, 1),
        }
    }

    /// Where the request that joined this state waits. `None` if it has the lock.
    #[inline]
    pub fn place_of(self, kind: LockKind) -> Option<Queued> {
        match kind {
            LockKind::Shared => {
                self.has_writer().then(|| Queued::Reader { phase: self.get(PHASE) })
            }
            LockKind::Exclusive => (self.has_writer() || self.get(READERS) > 0)
                .then(|| Queued::Writer { ticket: self.get(NEXT_TICKET) }),
        }
    }

    pub fn is_turn_of(self, queued: Queued) -> bool {
        match queued {
            Queued::Reader { phase } => self.get(PHASE) != phase,
            // With a writer queued, readers join only other readers, so none can come now.
            Queued::Writer { ticket } => {
                self.get(SERVED_TICKET) == ticket && self.get(READERS) == 0
            }
        }
    }

    /// See [`FairLock::overtake`].
    pub fn overtaken_by(self, queued: Queued) -> Option<Self> {
        let is_stuck = matches!(queued, Queued::Reader { .. })
            && !self.is_turn_of(queued)
            && self.get(READERS) > 0;
        is_stuck.then(|| self.admit_readers())
    }

    #[inline]
    pub fn without_writer(self) -> Self {
        self.add(SERVED_TICKET, 1).admit_readers()
    }

    #[inline]
    fn get(self, field: Field) -> u64 {
        (self.0 >> field.shift) % (1 << field.bits)
    }

    /// Wraps within the field.
    #[inline]
    fn add(self, field: Field, amount: u64) -> Self {
        let mask = ((1 << field.bits) - 1) << field.shift;
        Self(self.0 & !mask | self.0.wrapping_add(amount << field.shift) & mask)
    }

    #[inline]
    fn has_writer(self) -> bool {
        self.get(NEXT_TICKET) != self.get(SERVED_TICKET)
    }

    #[inline]
    fn admit_readers(self) -> Self {
        let waiting = self.get(WAITING_READERS);
        self.add(READERS, waiting).add(WAITING_READERS, waiting.wrapping_neg()).add(PHASE, 1)
    }
}

/// Zeros are its initial state.
#[derive(Default)]
#[repr(C)]
pub struct FairLock {
    word: AtomicU64,
    /// How often readers have overtaken the writer whose turn it is.
    overtakes: AtomicU32,
}

/// A place in the queue. It cannot be given up.
#[derive(Clone, Copy, Debug)]
pub enum Queued {
    Reader { phase: u64 },
    Writer { ticket: u64 },
}

impl FairLock {
    /// Returns the word as it was, if `change` changed it.
    #[inline]
    fn update(&self, change: impl Fn(LockState) -> Option<LockState>) -> Option<LockState> {
        // SeqCst: every change publishes to the holders after it and sees those before, and an
        // unlock stands in for a flush's fence. The load is only a guess for the exchange.
        let change = |word| change(LockState(word)).map(|word| word.0);
        self.word.fetch_update(Ordering::SeqCst, Ordering::Relaxed, change).ok().map(LockState)
    }

    /// Takes the lock and returns `None`, or joins the queue.
    #[inline]
    pub fn request(&self, kind: LockKind) -> Option<Queued> {
        self.update(|state| Some(state.join(kind)))?.place_of(kind)
    }

    /// Takes the lock if the turn has come.
    pub fn try_enter(&self, queued: Queued) -> bool {
        // Acquire: pairs with the change that brought the turn.
        let entered = LockState(self.word.load(Ordering::Acquire)).is_turn_of(queued);
        if entered && matches!(queued, Queued::Writer { .. }) {
            // Relaxed: it only sets a delay.
            self.overtakes.store(0, Ordering::Relaxed);
        }
        entered
    }

    /// Lets the waiting readers in ahead of a writer that other readers keep out, once one has
    /// `waited` long enough. Returns whether it did.
    ///
    /// The readers inside may be waiting for those outside, say in a barrier, and strict fairness
    /// would hang them all. The wait doubles each time, so the writer cannot starve either.
    pub fn overtake(&self, queued: Queued, waited: Duration) -> bool {
        // Relaxed, twice: it only sets a delay.
        if waited < FIRST_PATIENCE * (1 << self.overtakes.load(Ordering::Relaxed).min(16)) {
            return false;
        }
        let admitted = self.update(|state| state.overtaken_by(queued)).is_some();
        self.overtakes.fetch_add(admitted.into(), Ordering::Relaxed);
        admitted
    }

    #[inline]
    pub fn release(&self, kind: LockKind) {
        match kind {
            // SeqCst: see `update`.
            LockKind::Shared => _ = self.word.fetch_sub(LockState::READER, Ordering::SeqCst),
            LockKind::Exclusive => {
                self.update(|state| Some(state.without_writer()));
            }
        }
    }
}
