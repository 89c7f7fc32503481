//! A queue of messages in shared memory, with many writers and one reader.
//!
//! A record starts on a cache line and is published by a stamp derived from its position, so a
//! short message reaches the reader in one line, and the reader never writes to the records. A
//! record that starts near the end runs on into a spare area instead of wrapping.

use super::streaming;
use crossbeam_utils::CachePadded;
use std::cell::UnsafeCell;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

const CAPACITY: usize = 256 << 10;
const LINE: usize = 64;
/// Flipped in the stamp of a record that has its envelope and not yet its payload.
const UNFINISHED: u64 = 2;
pub const MAX_PAYLOAD: usize = 40 << 10;

/// What travels with a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Envelope {
    pub sender: i32,
    pub length: u16,
    pub reply_length: u16,
}

#[repr(C)]
struct Header {
    stamp: AtomicU64,
    envelope: UnsafeCell<Envelope>,
}

/// Zeroed memory is an empty ring, once [`Ring::salt`] has been called on it.
#[repr(C)]
pub struct Ring {
    /// Mixed into stamps, so that no payload left from the last lap looks like one.
    salt: CachePadded<AtomicU64>,
    /// The end of the last record that a writer has claimed.
    tail: CachePadded<AtomicU64>,
    /// The start of the first record that the reader has not finished.
    head: CachePadded<AtomicU64>,
    records: UnsafeCell<[u8; CAPACITY + MAX_PAYLOAD + LINE]>,
}

// SAFETY: a record belongs to one writer from its claim to its stamp, and then to the reader.
unsafe impl Sync for Ring {}

/// The newest head that the writers of one process have seen, which spares them the reader's line.
#[derive(Default)]
pub struct KnownHead(AtomicU64);

fn footprint(payload: usize) -> u64 {
    (size_of::<Header>() + payload).next_multiple_of(LINE) as u64
}

impl Ring {
    /// To be called with a random number, before any other use.
    pub fn salt(&self, random: u64) {
        // The low bit keeps every stamp from being zero.
        // Relaxed: whatever tells the writers of the ring orders this before them.
        self.salt.store(random | 1, Ordering::Relaxed);
    }

    /// Appends the payload that `fill` writes, or returns false if there is no room.
    #[inline]
    pub fn push(
        &self,
        known: &KnownHead,
        envelope: Envelope,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let length = usize::from(envelope.length);
        assert!(length <= MAX_PAYLOAD);
        let Some(position) = self.claim(known, footprint(length)) else { return false };
        let (header, payload) = self.record(position);
        // SAFETY: the claim gives this thread the record, and the reader has finished with
        // whatever was there before.
        unsafe {
            header.envelope.get().write(envelope);
            // Release: pairs with the load in `unfinished`.
            header.stamp.store(self.stamp(position) ^ UNFINISHED, Ordering::Release);
            streaming::write(slice::from_raw_parts_mut(payload, length), fill);
        }
        // Release: pairs with the load in `front`.
        header.stamp.store(self.stamp(position), Ordering::Release);
        true
    }

    #[inline]
    fn claim(&self, known: &KnownHead, bytes: u64) -> Option<u64> {
        // Relaxed: the tail only shares out positions. Reuse is ordered through the head.
        let claimed = self.tail.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |tail| {
            let fits = |head| tail + bytes <= head + CAPACITY as u64;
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
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.front().is_some()
    }

    /// Offers the first record to `read`, and removes it if that returns true.
    ///
    /// # Safety
    /// Calls must not overlap.
    #[inline]
    pub unsafe fn pop(&self, read: impl FnOnce(Envelope, &[u8]) -> bool) -> bool {
        let Some(position) = self.front() else { return false };
        let (header, payload) = self.record(position);
        // SAFETY: the stamp says that the writer is done, and no other claims the record until the
        // head has passed it.
        let (envelope, payload) = unsafe {
            let envelope = header.envelope.get().read();
            (envelope, slice::from_raw_parts(payload, envelope.length.into()))
        };
        let done = read(envelope, payload);
        if done {
            // Release: pairs with the loads in `claim`.
            self.head.store(position + footprint(payload.len()), Ordering::Release);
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
        let header = self.record(position).0;
        // Acquire: pairs with the first store in `push`.
        let is_unfinished =
            header.stamp.load(Ordering::Acquire) == self.stamp(position) ^ UNFINISHED;
        // SAFETY: that store came after the envelope.
        is_unfinished.then(|| (position, unsafe { header.envelope.get().read_volatile() }))
    }

    #[inline]
    fn front(&self) -> Option<u64> {
        // Relaxed: readers are ordered by their caller's lock, and for others this is a hint.
        let position = self.head.load(Ordering::Relaxed);
        // Acquire: pairs with the last store in `push`.
        (self.record(position).0.stamp.load(Ordering::Acquire) == self.stamp(position))
            .then_some(position)
    }

    #[inline]
    fn stamp(&self, position: u64) -> u64 {
        // Relaxed: see `salt`.
        position ^ self.salt.load(Ordering::Relaxed)
    }

    #[inline]
    fn record(&self, position: u64) -> (&Header, *mut u8) {
        // SAFETY: the offset is aligned and within the records, and any bytes make a header.
        unsafe {
            let header = self.records.get().byte_add(position as usize % CAPACITY).cast::<Header>();
            (&*header, header.add(1).cast())
        }
    }

    /// An empty ring in private memory, for tests and benchmarks.
    pub fn boxed(salt: u64) -> Box<Self> {
        let layout = std::alloc::Layout::new::<Self>();
        // SAFETY: the layout is the ring's, and zeros are a valid ring.
        let ring: Box<Self> = unsafe {
            let memory = std::ptr::NonNull::new(std::alloc::alloc_zeroed(layout));
            Box::from_raw(memory.expect("out of memory").as_ptr().cast())
        };
        ring.salt(salt);
        ring
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn envelope(sender: i32, length: usize) -> Envelope {
        Envelope { sender, length: length as u16, reply_length: 0 }
    }

    #[test]
    fn a_full_ring_refuses_until_a_record_is_removed() {
        let (ring, known) = (Ring::boxed(99), KnownHead::default());
        let push = || ring.push(&known, envelope(0, 8), |payload| payload.fill(1));
        assert_eq!(std::iter::repeat_with(push).take_while(|&done| done).count(), CAPACITY / LINE);
        // SAFETY: this is the only reader.
        unsafe {
            assert!(!ring.pop(|_, _| false) && !push());
            assert!(ring.pop(|_, _| true) && push() && !push());
        }
    }

    #[test]
    fn a_record_whose_sender_died_writing_it_can_be_skipped() {
        let (ring, known) = (Ring::boxed(99), KnownHead::default());
        let die =
            || ring.push(&known, envelope(7, 500), |_| std::panic::resume_unwind(Box::new(())));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(die)).is_err());
        assert!(ring.push(&known, envelope(8, 1), |payload| payload.fill(1)));
        // SAFETY: this is the only reader.
        unsafe {
            ring.skip_unfinished(|sender| sender == 8);
            assert!(!ring.is_ready());
            ring.skip_unfinished(|sender| sender == 7);
            assert!(ring.pop(|envelope, _| envelope.sender == 8));
        }
    }

    #[test]
    fn messages_of_every_length_arrive_whole_and_in_each_writers_order() {
        const WRITERS: usize = 3;
        const MESSAGES: usize = 3000;
        let length =
            |n: usize| if n.is_multiple_of(5) { n * 7919 % (MAX_PAYLOAD + 1) } else { n % 200 };
        let ring = Ring::boxed(0x1234_5678_9abc_def0);
        std::thread::scope(|scope| {
            for writer in 0..WRITERS {
                let ring = &ring;
                scope.spawn(move || {
                    let known = KnownHead::default();
                    for n in 0..MESSAGES {
                        let fill = |payload: &mut [u8]| payload.fill((n + writer) as u8);
                        while !ring.push(&known, envelope(writer as i32, length(n)), fill) {
                            std::thread::yield_now();
                        }
                    }
                });
            }
            let mut next = [0; WRITERS];
            while next != [MESSAGES; WRITERS] {
                let check = |envelope: Envelope, payload: &[u8]| {
                    let writer = envelope.sender as usize;
                    assert_eq!(payload, vec![(next[writer] + writer) as u8; length(next[writer])]);
                    next[writer] += 1;
                    true
                };
                // SAFETY: this is the only reader.
                if !unsafe { ring.pop(check) } {
                    std::thread::yield_now();
                }
            }
        });
        assert!(!ring.is_ready());
    }
}
