//! A queue of messages in shared memory, with many writers and one reader.
//!
//! A record starts on a cache line and is published by a stamp derived from its position, so a
//! short message reaches the reader in one line, and the reader never writes to the records.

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
    /// The start of the first record that the reader has not finished.
    head: CachePadded<AtomicU64>,
    records: R,
}

/// The newest head that the writers of one process have seen, which spares them the reader's line.
#[derive(Default)]
pub struct KnownHead(AtomicU64);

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
        // Release: pairs with the load in `unfinished`.
        header.stamp.store(self.stamp(position) ^ UNFINISHED, Ordering::Release);
        // SAFETY: the claim gives this thread the record, and the reader has finished with
        // whatever was there before.
        unsafe { self.records.write(position as usize % R::CAPACITY, length, fill) };
        // Release: pairs with the load in `front`.
        header.stamp.store(self.stamp(position), Ordering::Release);
        true
    }

    fn claim(&self, known: &KnownHead, bytes: u64) -> Option<u64> {
        // Relaxed: the tail only shares out positions. Reuse is ordered through the head.
        let claimed = self.tail.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |tail| {
            let fits = |head| tail + bytes <= head + R::CAPACITY as u64;
            // Acquire, twice: pairs with the reader's store in `pop`, directly or through the
            // Release below by another thread of this process.
            if !fits(known.0.load(Ordering::Acquire)) {
                let head = self.head.load(Ordering::Acquire);
                known.0.store(head, Ordering::Release);
                fits(head).then_some(())?;
            }
            Some(tail + bytes)
        });
        claimed.ok()
    }

    /// Whether a record awaits the reader. Any thread may ask.
    pub fn is_ready(&self) -> bool {
        self.front().is_some()
    }

    /// Offers the first record to `read`, and removes it if that returns true.
    ///
    /// # Safety
    /// Calls must not overlap.
    pub unsafe fn pop(&self, read: impl FnOnce(Envelope, &[u8]) -> bool) -> bool {
        let Some(position) = self.front() else { return false };
        let (envelope, offset) =
            (self.header(position).envelope(), position as usize % R::CAPACITY);
        let length = envelope.length.into();
        // SAFETY: the stamp says that the writer is done, and no other claims the record until the
        // head has passed it.
        let done = unsafe { self.records.read(offset, length, |payload| read(envelope, payload)) };
        if done {
            // Release: pairs with the loads in `claim`.
            self.head.store(position + footprint(length), Ordering::Release);
        }
        done
    }

    /// Who is writing the first record. For any thread but the reader, this is a hint.
    pub fn unfinished_sender(&self) -> Option<i32> {
        self.unfinished().map(|(_, envelope)| envelope.sender)
    }

    /// Removes the first record if its sender `has_ended` without finishing it.
    ///
    /// # Safety
    /// As for [`Self::pop`].
    pub unsafe fn skip_unfinished(&self, has_ended: impl FnOnce(i32) -> bool) {
        // Looked at again, since the sender may have finished it just before its end.
        if self.unfinished_sender().is_some_and(has_ended)
            && let Some((position, envelope)) = self.unfinished()
        {
            // Release: as in `pop`.
            self.head.store(position + footprint(envelope.length.into()), Ordering::Release);
        }
    }

    fn unfinished(&self) -> Option<(u64, Envelope)> {
        // Relaxed: as in `front`.
        let position = self.head.load(Ordering::Relaxed);
        let header = self.header(position);
        // Acquire: pairs with the first store in `push`.
        let is_unfinished =
            header.stamp.load(Ordering::Acquire) == self.stamp(position) ^ UNFINISHED;
        is_unfinished.then(|| (position, header.envelope()))
    }

    fn front(&self) -> Option<u64> {
        // Relaxed: readers are ordered by their caller's lock, and for others this is a hint.
        let position = self.head.load(Ordering::Relaxed);
        // Acquire: pairs with the last store in `push`.
        (self.header(position).stamp.load(Ordering::Acquire) == self.stamp(position))
            .then_some(position)
    }

    fn stamp(&self, position: u64) -> u64 {
        // Relaxed: see `salt`.
        position ^ self.salt.load(Ordering::Relaxed)
    }

    fn header(&self, position: u64) -> &Header {
        self.records.header(position as usize % R::CAPACITY)
    }
}
