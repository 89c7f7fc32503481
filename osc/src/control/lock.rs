//! The lock behind `MPI_Win_lock`: phase-fair, in one shared word, and never blocking.
//!
//! Writers take turns by ticket. Readers that come after a writer wait for just that one, and then
//! enter together. If earlier readers keep the writer out for longer than its [`Holdoff`], it opens
//! the lock to the later ones. The caller does the waiting, so that it can drive progress meanwhile.

use super::holdoff::Holdoff;
use crate::sync::{AtomicU64, Ordering};
use ferry_ffi::LockKind;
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

/// A transition that may no longer apply by the time that it is made.
pub type Change = fn(LockState) -> Option<LockState>;

impl LockState {
    /// What a reader takes from the word to leave.
    #[inline]
    pub fn reader(phase: bool) -> u64 {
        1 << Self::readers_field(phase).shift
    }

    /// With one more request.
    #[inline]
    pub fn join(self, kind: LockKind) -> Self {
        match kind {
            LockKind::Shared => Self(self.0 + Self::reader(self.phase_of_new_reader())),
            LockKind::Exclusive => self.add(NEXT_TICKET, 1),
        }
    }

    /// What the request that joined this state holds, or where it waits.
    #[inline]
    pub fn outcome_of(self, kind: LockKind) -> Result<Held, Place> {
        match kind {
            LockKind::Shared => {
                let phase = self.phase_of_new_reader();
                if self.admits_readers(phase) {
                    Ok(Held::Shared { phase })
                } else {
                    Err(Place::Reader { phase })
                }
            }
            LockKind::Exclusive if self.is_free() => Ok(Held::Exclusive),
            LockKind::Exclusive => Err(Place::Writer { ticket: self.get(NEXT_TICKET) }),
        }
    }

    #[inline]
    pub fn without_writer(self) -> Self {
        self.add(SERVED_TICKET, 1).add(PHASE, 1)
    }

    fn opened(self) -> Option<Self> {
        (!self.is_open() && self.readers(self.phase()) > 0).then(|| self.add(IS_OPEN, 1))
    }

    /// The later readers become the earlier ones.
    fn closed(self) -> Option<Self> {
        (self.is_open() && self.readers(self.phase()) == 0)
            .then(|| self.add(IS_OPEN, 1).add(PHASE, 1))
    }

    #[inline]
    fn readers_field(phase: bool) -> Field {
        Field { shift: READERS[1].shift * u32::from(phase), ..READERS[0] }
    }

    #[inline]
    fn readers(self, phase: bool) -> u64 {
        self.get(Self::readers_field(phase))
    }

    #[inline]
    fn phase_of_new_reader(self) -> bool {
        self.phase() != self.has_writer()
    }

    #[inline]
    fn admits_readers(self, phase: bool) -> bool {
        self.phase() == phase || self.is_open()
    }

    #[inline]
    fn phase(self) -> bool {
        self.get(PHASE) != 0
    }

    #[inline]
    fn is_open(self) -> bool {
        self.get(IS_OPEN) != 0
    }

    #[inline]
    fn has_writer(self) -> bool {
        self.get(NEXT_TICKET) != self.get(SERVED_TICKET)
    }

    #[inline]
    fn is_free(self) -> bool {
        !self.has_writer() && self.0.is_multiple_of(1 << NEXT_TICKET.shift)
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
}

/// A place in the queue. It cannot be given up.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Reader { phase: bool },
    Writer { ticket: u64 },
}

/// A request that waits.
pub struct Waiter {
    place: Place,
    holdoff: Holdoff,
}

/// What a waiter does after a look at the word.
pub enum Step {
    Enter(Held),
    Wait,
    /// And then it looks again.
    Make(Change),
}

impl Waiter {
    pub fn new(place: Place) -> Self {
        Self { place, holdoff: Holdoff::new(FIRST_HOLDOFF) }
    }

    pub fn step(&mut self, state: LockState, now: impl Fn() -> Instant) -> Step {
        let ticket = match self.place {
            Place::Reader { phase } if state.admits_readers(phase) => {
                return Step::Enter(Held::Shared { phase });
            }
            Place::Reader { .. } => return Step::Wait,
            Place::Writer { ticket } => ticket,
        };
        if state.get(SERVED_TICKET) != ticket {
            return Step::Wait;
        }
        match (state.is_open(), state.readers(state.phase()), state.readers(!state.phase())) {
            (false, 0, _) => Step::Enter(Held::Exclusive),
            (false, _, 1..) if self.holdoff.must_open(now()) => Step::Make(LockState::opened),
            (true, 0, later) if self.holdoff.may_close(now(), later == 0) => {
                Step::Make(LockState::closed)
            }
            _ => Step::Wait,
        }
    }
}

/// The word in memory that the caller maps. Zeros are its initial state.
#[derive(Default)]
#[repr(C)]
pub struct FairLock(AtomicU64);

impl FairLock {
    /// Returns the word as it was, if `change` changed it.
    #[inline]
    fn update(&self, change: impl Fn(LockState) -> Option<LockState>) -> Option<LockState> {
        // SeqCst: every change publishes to the holders after it and sees those before, and an
        // unlock stands in for a flush's fence. The load is only a guess for the exchange.
        let change = |word| change(LockState(word)).map(|word| word.0);
        self.0.fetch_update(Ordering::SeqCst, Ordering::Relaxed, change).ok().map(LockState)
    }

    /// Takes the lock, or joins the queue.
    #[inline]
    pub fn request(&self, kind: LockKind) -> Result<Held, Place> {
        self.update(|state| Some(state.join(kind))).expect("joining never fails").outcome_of(kind)
    }

    /// Takes the lock exclusively if it is free, and does not queue if not.
    #[inline]
    pub fn try_exclusive(&self) -> bool {
        self.update(|state| state.is_free().then(|| state.join(LockKind::Exclusive))).is_some()
    }

    pub fn load(&self) -> LockState {
        // SeqCst: pairs with `update`, whose change may have brought a turn.
        LockState(self.0.load(Ordering::SeqCst))
    }

    /// Takes the lock if the waiter's turn has come.
    pub fn poll(&self, waiter: &mut Waiter, now: impl Fn() -> Instant) -> Option<Held> {
        loop {
            match waiter.step(self.load(), &now) {
                Step::Enter(held) => return Some(held),
                Step::Wait => return None,
                Step::Make(change) => _ = self.update(change),
            }
        }
    }

    #[inline]
    pub fn release(&self, held: Held) {
        match held {
            // SeqCst: see `update`.
            Held::Shared { phase } => {
                _ = self.0.fetch_sub(LockState::reader(phase), Ordering::SeqCst)
            }
            Held::Exclusive => _ = self.update(|state| Some(state.without_writer())),
        }
    }
}
