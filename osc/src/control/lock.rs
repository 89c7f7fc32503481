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

#[derive(Clone, Copy)]
struct Word(u64);

impl Word {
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
    fn update(&self, change: impl Fn(Word) -> Option<Word>) -> Option<Word> {
        // SeqCst: every change publishes to the holders after it and sees those before, and an
        // unlock stands in for a flush's fence. The load is only a guess for the exchange.
        let change = |word| change(Word(word)).map(|word| word.0);
        self.word.fetch_update(Ordering::SeqCst, Ordering::Relaxed, change).ok().map(Word)
    }

    /// Takes the lock and returns `None`, or joins the queue.
    #[inline]
    pub fn request(&self, kind: LockKind) -> Option<Queued> {
        let is_free = |word: Word| !word.has_writer() && word.get(READERS) == 0;
        match kind {
            LockKind::Shared => {
                let join = |word: Word| {
                    word.add(if word.has_writer() { WAITING_READERS } else { READERS }, 1)
                };
                let before = self.update(|word| Some(join(word)))?;
                before.has_writer().then(|| Queued::Reader { phase: before.get(PHASE) })
            }
            LockKind::Exclusive => {
                let before = self.update(|word| Some(word.add(NEXT_TICKET, 1)))?;
                (!is_free(before)).then(|| Queued::Writer { ticket: before.get(NEXT_TICKET) })
            }
        }
    }

    /// Takes the lock if the turn has come.
    pub fn try_enter(&self, queued: Queued) -> bool {
        // Acquire: pairs with the change that brought the turn.
        let word = Word(self.word.load(Ordering::Acquire));
        match queued {
            Queued::Reader { phase } => word.get(PHASE) != phase,
            // With a writer queued, readers join only other readers, so none can come now.
            Queued::Writer { ticket } => {
                let entered = word.get(SERVED_TICKET) == ticket && word.get(READERS) == 0;
                if entered {
                    // Relaxed: it only sets a delay.
                    self.overtakes.store(0, Ordering::Relaxed);
                }
                entered
            }
        }
    }

    /// Lets the waiting readers in ahead of a writer that other readers keep out, once one has
    /// `waited` long enough. Returns whether it did.
    ///
    /// The readers inside may be waiting for those outside, say in a barrier, and strict fairness
    /// would hang them all. The wait doubles each time, so the writer cannot starve either.
    pub fn overtake(&self, queued: Queued, waited: Duration) -> bool {
        let Queued::Reader { phase } = queued else { return false };
        // Relaxed, twice: it only sets a delay.
        if waited < FIRST_PATIENCE * (1 << self.overtakes.load(Ordering::Relaxed).min(16)) {
            return false;
        }
        let is_stuck = |word: Word| word.get(PHASE) == phase && word.get(READERS) > 0;
        let admitted = self.update(|word| is_stuck(word).then(|| word.admit_readers())).is_some();
        self.overtakes.fetch_add(admitted.into(), Ordering::Relaxed);
        admitted
    }

    #[inline]
    pub fn release(&self, kind: LockKind) {
        match kind {
            // SeqCst: see `update`. The readers are the lowest field.
            LockKind::Shared => _ = self.word.fetch_sub(1, Ordering::SeqCst),
            LockKind::Exclusive => {
                self.update(|word| Some(word.add(SERVED_TICKET, 1).admit_readers()));
            }
        }
    }
}
