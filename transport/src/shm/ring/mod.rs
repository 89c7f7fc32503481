//! A queue of messages in shared memory, with many writers and one reader.
//!
//! A record starts on a cache line and is published by a stamp derived from its position, so a
//! short message reaches the reader in one line, and the reader never writes to the records.

mod holes;

pub use holes::Holes;

use crate::primitives::{AtomicU64, Ordering};
use crossbeam_utils::CachePadded;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

pub const LINE: usize = 64;
/// Flipped in the stamp of a record that has its envelope and not yet its payload.
const UNFINISHED: u64 = 2;

/// What travels with a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Envelope {
    pub sender: i32,
    pub length: u16,
    pub reply_length: u16,
}

#[derive(Default)]
#[repr(C)]
pub struct Header {
    stamp: AtomicU64,
    /// Atomic, since threads other than the reader look at it, perhaps a lap late. Relaxed: the
    /// stamp publishes it.
    envelope: AtomicU64,
}

impl Header {
    fn envelope(&self) -> Envelope {
        transmute!(self.envelope.load(Ordering::Relaxed))
    }
}

/// The memory of a ring's records. Each offset is a multiple of [`LINE`] below the capacity.
pub trait Records {
    const CAPACITY: usize;
    /// Of a payload.
    const LONGEST: usize;

    fn header(&self, offset: usize) -> &Header;

    /// # Safety
    /// No other thread may use the record's payload meanwhile.
    unsafe fn write(&self, offset: usize, length: usize, fill: impl FnOnce(&mut [u8]));

    /// # Safety
    /// That many bytes must have been written, and no thread may write them meanwhile.
    unsafe fn read(&self, offset: usize, length: usize, read: impl FnOnce(&[u8]) -> bool) -> bool;
}

/// Zeroed memory is an empty ring, once [`Ring::salt`] has been called on it.
#[derive(Default)]
#[repr(C)]
pub struct Ring<R> {
    /// Mixed into stamps, so that no payload left from the last lap looks like one.
    salt: CachePadded<AtomicU64>,
    /// The end of the last record that a writer has claimed.
    tail: CachePadded<AtomicU64>,
    reader: CachePadded<ReaderState>,
    records: R,
}

#[derive(Default)]
#[repr(C)]
struct ReaderState {
    /// The start of the first record that the reader has neither finished nor passed over.
    head: AtomicU64,
    /// Writers may claim up to a lap past this. It is the head, unless there are [`Holes`].
    freed: AtomicU64,
}

/// The newest `freed` that the writers of one process have seen, which spares them the reader's line.
#[derive(Default)]
pub struct KnownHead(AtomicU64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// No record starts here, or its writer has only claimed it.
    Unstamped,
    Unfinished,
    Finished,
}

fn footprint(payload: usize) -> u64 {
    (2 * size_of::<u64>() + payload).next_multiple_of(LINE) as u64
}

impl<R: Records> Ring<R> {
    /// To be called with a random number, before any other use.
    pub fn salt(&self, random: u64) {
        // The low bit keeps every stamp from being zero.
        // Relaxed: whatever tells the writers of the ring orders this before them.
        self.salt.store(random | 1, Ordering::Relaxed);
    }

    /// Appends the payload that `fill` writes, or returns false if there is no room.
    pub fn push(
        &self,
        known: &KnownHead,
        envelope: Envelope,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let length = usize::from(envelope.length);
        let Some(position) = self.claim(known, footprint(length)) else { return false };
        let header = self.header(position);
        header.envelope.store(transmute!(envelope), Ordering::Relaxed);
        // Release: pairs with the load in `state_at`.
        header.stamp.store(self.stamp(position) ^ UNFINISHED, Ordering::Release);
        // SAFETY: the claim gives this thread the record, and the reader has finished with
        // whatever was there before.
        unsafe { self.records.write(position as usize % R::CAPACITY, length, fill) };
        // Release: pairs with the load in `state_at`.
        header.stamp.store(self.stamp(position), Ordering::Release);
        true
    }

    /// The same for a short payload that is ready. The reader polls the record's first line, and takes it back
    /// between any two stores that are not close together, so the header is written only once.
    #[inline(always)]
    pub fn push_short(&self, known: &KnownHead, envelope: Envelope, payload: &[u8]) -> bool {
        let Some(position) = self.claim(known, footprint(payload.len())) else { return false };
        let (header, stamp) = (self.header(position), self.stamp(position));
        let fill = |room: &mut [u8]| room.copy_from_slice(payload);
        // SAFETY: as in `push`.
        unsafe { self.records.write(position as usize % R::CAPACITY, payload.len(), fill) };
        header.envelope.store(transmute!(envelope), Ordering::Relaxed);
        // Release: pairs with the load in `state_at`.
        header.stamp.store(stamp, Ordering::Release);
        true
    }

    #[inline(always)]
    fn claim(&self, known: &KnownHead, bytes: u64) -> Option<u64> {
        // Relaxed: the tail only shares out positions. Reuse is ordered through `freed`.
        let claimed = self.tail.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |tail| {
            let fits = |freed| tail + bytes <= freed + R::CAPACITY as u64;
            // Acquire, twice: pairs with the reader's store in `advance`, directly or through the
            // Release below by another thread of this process.
            if !fits(known.0.load(Ordering::Acquire)) {
                let freed = self.reader.freed.load(Ordering::Acquire);
                known.0.store(freed, Ordering::Release);
                fits(freed).then_some(())?;
            }
            Some(tail + bytes)
        });
        claimed.ok()
    }

    /// Whether the first record awaits the reader. Any thread may ask.
    pub fn is_ready(&self) -> bool {
        self.state_at(self.head()) == State::Finished
    }

    /// Whether no record has been claimed but those that the reader has finished or passed over. For
    /// any other thread, this is a hint.
    pub fn is_empty(&self) -> bool {
        // Relaxed: see `claim`.
        self.tail.load(Ordering::Relaxed) == self.head()
    }

    /// Offers the first finished record to `read`, and removes it if that returns true.
    ///
    /// # Safety
    /// Calls must not overlap, and all must have the same `holes`.
    #[inline(always)]
    pub unsafe fn pop(
        &self,
        holes: &mut Holes,
        read: impl FnOnce(Envelope, &[u8]) -> bool,
    ) -> bool {
        let head = self.head();
        let front = (self.state_at(head) == State::Finished).then_some(head);
        let found = if holes.is_empty() { front } else { holes.first_finished(self, front) };
        let Some(position) = found else { return false };
        let (envelope, offset) =
            (self.header(position).envelope(), position as usize % R::CAPACITY);
        let (length, end) = (envelope.length.into(), self.end_of(position));
        // SAFETY: the stamp says that the writer is done, and no other claims the record until it is
        // freed.
        let done = unsafe { self.records.read(offset, length, |payload| read(envelope, payload)) };
        if done && holes.is_empty() {
            self.advance(end, end);
        } else if done {
            holes.remove(self, position..end);
        }
        done
    }

    fn advance(&self, head: u64, freed: u64) {
        // Relaxed: see `head`. Release: pairs with the loads in `claim`.
        self.reader.head.store(head, Ordering::Relaxed);
        self.reader.freed.store(freed, Ordering::Release);
    }

    fn head(&self) -> u64 {
        // Relaxed: readers are ordered by their caller's lock, and for others this is a hint.
        self.reader.head.load(Ordering::Relaxed)
    }

    fn state_at(&self, position: u64) -> State {
        // Acquire: pairs with the stores in `push`.
        match self.header(position).stamp.load(Ordering::Acquire) ^ self.stamp(position) {
            0 => State::Finished,
            UNFINISHED => State::Unfinished,
            _ => State::Unstamped,
        }
    }

    /// Of a record that has been stamped.
    fn end_of(&self, position: u64) -> u64 {
        position + footprint(self.header(position).envelope().length.into())
    }

    fn stamp(&self, position: u64) -> u64 {
        // Relaxed: see `salt`.
        position ^ self.salt.load(Ordering::Relaxed)
    }

    fn header(&self, position: u64) -> &Header {
        self.records.header(position as usize % R::CAPACITY)
    }
}
