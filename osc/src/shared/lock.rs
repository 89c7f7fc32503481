//! The lock behind `MPI_Win_lock`: phase-fair, in one shared word, and never blocking.
//!
//! Writers take turns by ticket. Readers that come after a writer wait for just that one, and then
//! enter together. If earlier readers keep the writer out for longer than its [`Holdoff`], it opens
//! the lock to the later ones. The caller does the waiting, so that it can drive progress meanwhile.

use super::holdoff::Holdoff;
use crate::primitives::{AtomicU32, AtomicU64, EXCHANGE_IS_FENCE, Ordering, fence};
use ferry_ffi::LockKind;
use std::convert::Infallible;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
}

/// By phase. Those of the present phase hold the lock; the others came after the first queued writer.
const READERS: [Field; 2] = [Field { shift: 0, bits: 18 }, Field { shift: 18, bits: 18 }];
const NEXT_TICKET: Field = Field { shift: 36, bits: 13 };
const SERVED_TICKET: Field = Field { shift: 49, bits: 13 };
const PHASE: Field = Field { shift: 62, bits: 1 };
/// Set while the later readers hold the lock too.
const IS_OPEN: Field = Field { shift: 63, bits: 1 };

/// The word with one writer and nobody else. Below it there are only readers.
const LONE_WRITER: u64 = 1 << NEXT_TICKET.shift;

pub const MAX_READERS: usize = (1 << READERS[0].bits) - 1;
pub const MAX_WRITERS: usize = (1 << NEXT_TICKET.bits) - 1;

/// Long enough for most epochs on one host. Each wait cycle that the queue closes costs this much.
const FIRST_HOLDOFF: Duration = Duration::from_micros(50);

/// A held lock, with what its release needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Held {
    Shared { phase: bool },
    Exclusive,
}

/// The word, and its transitions. Zero is a free lock.
#[derive(Clone, Copy)]
pub struct LockState(pub u64);

impl LockState {
    /// What a reader takes from the word to leave.
    fn reader(phase: bool) -> u64 {
        1 << Self::readers_field(phase).shift
    }

    /// A free lock starts again from zero, where the quickest ways to take it expect it.
    fn restarted(self) -> Self {
        if self.is_free() { Self(0) } else { self }
    }

    /// With one more request.
    fn join(self, kind: LockKind) -> Self {
        match kind {
            LockKind::Shared => Self(self.0 + Self::reader(self.phase_of_new_reader())),
            LockKind::Exclusive => self.add(NEXT_TICKET, 1),
        }
    }

    /// What the request that joined this state holds, or where it waits.
    fn outcome_of(self, kind: LockKind) -> Result<Held, QueuePosition> {
        match kind {
            LockKind::Shared => {
                let phase = self.phase_of_new_reader();
                if self.admits_readers(phase) {
                    Ok(Held::Shared { phase })
                } else {
                    Err(QueuePosition::Reader { phase })
                }
            }
            LockKind::Exclusive if self.is_free() => Ok(Held::Exclusive),
            LockKind::Exclusive => Err(QueuePosition::Writer { ticket: self.get(NEXT_TICKET) }),
        }
    }

    fn without_writer(self) -> Self {
        self.add(SERVED_TICKET, 1).add(PHASE, 1).restarted()
    }

    fn opened(self) -> Option<Self> {
        (!self.is_open() && self.readers(self.phase()) > 0).then(|| self.add(IS_OPEN, 1))
    }

    /// The later readers become the earlier ones.
    fn closed(self) -> Option<Self> {
        (self.is_open() && self.readers(self.phase()) == 0)
            .then(|| self.add(IS_OPEN, 1).add(PHASE, 1))
    }

    fn readers_field(phase: bool) -> Field {
        Field { shift: READERS[1].shift * u32::from(phase), ..READERS[0] }
    }

    fn readers(self, phase: bool) -> u64 {
        self.get(Self::readers_field(phase))
    }

    fn phase_of_new_reader(self) -> bool {
        self.phase() != self.has_writer()
    }

    fn admits_readers(self, phase: bool) -> bool {
        self.phase() == phase || self.is_open()
    }

    fn phase(self) -> bool {
        self.get(PHASE) != 0
    }

    fn is_open(self) -> bool {
        self.get(IS_OPEN) != 0
    }

    fn has_writer(self) -> bool {
        self.get(NEXT_TICKET) != self.get(SERVED_TICKET)
    }

    fn is_free(self) -> bool {
        !self.has_writer() && self.0 % LONE_WRITER == 0
    }

    fn get(self, field: Field) -> u64 {
        (self.0 >> field.shift) % (1 << field.bits)
    }

    /// Wraps within the field.
    fn add(self, field: Field, amount: u64) -> Self {
        let mask = ((1 << field.bits) - 1) << field.shift;
        Self(self.0 & !mask | self.0.wrapping_add(amount << field.shift) & mask)
    }
}

/// A place in the queue. It cannot be given up.
#[derive(Clone, Copy, Debug)]
pub enum QueuePosition {
    Reader { phase: bool },
    Writer { ticket: u64 },
}

/// The word of a lock, wherever it is.
pub trait LockWord {
    type Error;

    fn load(&self) -> Result<LockState, Self::Error>;

    /// Returns the word as it was, whether or not `change` gave a new one.
    fn update(
        &self,
        change: impl Fn(LockState) -> Option<LockState>,
    ) -> Result<LockState, Self::Error>;

    fn subtract(&self, amount: u64) -> Result<(), Self::Error>;

    /// Takes the lock, or joins the queue.
    fn join(&self, kind: LockKind) -> Result<Result<Held, QueuePosition>, Self::Error> {
        Ok(self.update(|state| Some(state.restarted().join(kind)))?.restarted().outcome_of(kind))
    }

    fn leave(&self, held: Held) -> Result<(), Self::Error> {
        match held {
            Held::Shared { phase } => self.subtract(LockState::reader(phase)),
            Held::Exclusive => self.update(|state| Some(state.without_writer())).map(drop),
        }
    }
}

/// One request for a lock, from before it joins the queue until it holds the lock.
pub struct LockRequest {
    kind: LockKind,
    outcome: Option<Result<Held, QueuePosition>>,
    holdoff: Holdoff,
}

impl LockRequest {
    /// It has a `place` if [`LockWord::join`] has given it one already.
    pub fn new(kind: LockKind, place: Option<QueuePosition>) -> Self {
        Self { kind, outcome: place.map(Err), holdoff: Holdoff::new(FIRST_HOLDOFF) }
    }

    /// Gets as far as it can without waiting.
    pub fn poll<W: LockWord>(
        &mut self,
        word: &W,
        now: impl Fn() -> Instant,
    ) -> Result<Option<Held>, W::Error> {
        self.outcome = Some(match self.outcome {
            None => word.join(self.kind)?,
            Some(Err(place)) => self.look(word, place, now)?.ok_or(place),
            Some(held) => held,
        });
        Ok(self.outcome.and_then(Result::ok))
    }

    fn look<W: LockWord>(
        &mut self,
        word: &W,
        place: QueuePosition,
        now: impl Fn() -> Instant,
    ) -> Result<Option<Held>, W::Error> {
        loop {
            let state = word.load()?;
            match place {
                QueuePosition::Reader { phase } => {
                    return Ok(state.admits_readers(phase).then_some(Held::Shared { phase }));
                }
                QueuePosition::Writer { ticket } if state.get(SERVED_TICKET) != ticket => {
                    return Ok(None);
                }
                QueuePosition::Writer { .. } => {}
            }
            match (state.is_open(), state.readers(state.phase()), state.readers(!state.phase())) {
                (false, 0, _) => return Ok(Some(Held::Exclusive)),
                (false, _, 1..) if self.holdoff.must_open(now()) => {
                    word.update(LockState::opened)?
                }
                (true, 0, later) if self.holdoff.may_close(now(), later == 0) => {
                    word.update(LockState::closed)?
                }
                _ => return Ok(None),
            };
        }
    }
}

/// The word in memory that the caller maps. Zeros are its initial state.
///
/// SeqCst, throughout: every change publishes to the holders after it and sees those before, and the
/// gate relies on one order of these and its own accesses.
#[derive(Default)]
#[repr(C)]
pub struct FairLock {
    word: AtomicU64,
    /// Whether ranks of other hosts wait. They do not look, so whoever lets them in must tell the owner.
    has_remote_waiters: AtomicU32,
}

impl LockWord for FairLock {
    type Error = Infallible;

    fn load(&self) -> Result<LockState, Infallible> {
        Ok(LockState(self.word.load(Ordering::SeqCst)))
    }

    fn update(
        &self,
        change: impl Fn(LockState) -> Option<LockState>,
    ) -> Result<LockState, Infallible> {
        let change = |word| change(LockState(word)).map(|state| state.0);
        // Relaxed: the load is only a guess for the exchange.
        let (Ok(before) | Err(before)) =
            self.word.fetch_update(Ordering::SeqCst, Ordering::Relaxed, change);
        Ok(LockState(before))
    }

    fn subtract(&self, amount: u64) -> Result<(), Infallible> {
        self.word.fetch_sub(amount, Ordering::SeqCst);
        Ok(())
    }
}

impl FairLock {
    /// Takes the lock exclusively, or else does nothing. It may miss a lock that readers have just left free.
    #[inline(always)]
    pub fn try_exclusive(&self) -> bool {
        self.try_change(0, LONE_WRITER)
    }

    /// The same for a share, which is of phase `false`.
    #[inline(always)]
    pub fn try_shared(&self) -> bool {
        // Relaxed: see `update`.
        let word = self.word.load(Ordering::Relaxed);
        word < LockState::reader(true) && self.try_change(word, word + 1)
    }

    /// As [`Self::release`] if nobody waits. Otherwise, and now and then if others hold it, it does nothing.
    #[inline(always)]
    pub fn try_release(&self, held: Held) -> bool {
        let is_released = match held {
            Held::Exclusive => self.try_change(LONE_WRITER, 0),
            Held::Shared { phase } => {
                // Relaxed: see `update`.
                let word = self.word.load(Ordering::Relaxed);
                word < LONE_WRITER && self.try_change(word, word - LockState::reader(phase))
            }
        };
        if !EXCHANGE_IS_FENCE {
            // SeqCst: as in `release`.
            fence(Ordering::SeqCst);
        }
        is_released
    }

    #[inline(always)]
    fn try_change(&self, from: u64, to: u64) -> bool {
        // Relaxed: a failure changes nothing.
        self.word.compare_exchange(from, to, Ordering::SeqCst, Ordering::Relaxed).is_ok()
    }

    /// To be asked after a change of the lock.
    pub fn has_remote_waiters(&self) -> bool {
        self.has_remote_waiters.load(Ordering::SeqCst) != 0
    }

    /// After a true one, the owner must look at the lock again.
    pub fn set_remote_waiters(&self, has_any: bool) {
        if self.has_remote_waiters() != has_any {
            self.has_remote_waiters.store(has_any.into(), Ordering::SeqCst);
        }
    }

    /// If so, a reader that has to wait gets in when the [`Holdoff`] of the writer before it ends.
    pub fn has_readers_inside(&self) -> bool {
        let Ok(state) = self.load();
        state.readers(state.phase()) > 0
    }

    /// Also completes the holder's loads and stores, as a flush does.
    pub fn release(&self, held: Held) {
        let Ok(()) = self.leave(held);
        if !EXCHANGE_IS_FENCE {
            // SeqCst: pairs with the fence of another rank's flush or unlock.
            fence(Ordering::SeqCst);
        }
    }
}
