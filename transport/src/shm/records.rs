//! The records of a ring in shared memory. One that starts near the end runs on into a spare area
//! instead of wrapping.

use super::ring::{Header, LINE, Records, Ring};
use std::cell::UnsafeCell;
use std::slice;

const CAPACITY: usize = 256 << 10;
/// The longest request or reply.
pub const MAX_MESSAGE: usize = 40 << 10;

pub type SharedRing = Ring<SharedRecords>;

#[repr(C, align(64))]
pub struct SharedRecords(UnsafeCell<[u8; CAPACITY + MAX_MESSAGE + LINE]>);

// SAFETY: a payload belongs to one writer from its claim to its stamp, and then to the reader.
unsafe impl Sync for SharedRecords {}

impl SharedRecords {
    fn record(&self, offset: usize) -> *mut Header {
        self.0.get().wrapping_byte_add(offset % CAPACITY / LINE * LINE).cast()
    }
}

impl Records for SharedRecords {
    const CAPACITY: usize = CAPACITY;
    const LONGEST: usize = MAX_MESSAGE;

    fn header(&self, offset: usize) -> &Header {
        // SAFETY: the record is aligned and within the memory, and any bytes make a header.
        unsafe { &*self.record(offset) }
    }

    unsafe fn write(&self, offset: usize, length: usize, fill: impl FnOnce(&mut [u8])) {
        assert!(length <= MAX_MESSAGE);
        // SAFETY: the spare area holds the longest payload, and no other thread uses this one.
        let payload =
            unsafe { slice::from_raw_parts_mut(self.record(offset).add(1).cast(), length) };
        fill(payload);
    }

    unsafe fn read(&self, offset: usize, length: usize, read: impl FnOnce(&[u8]) -> bool) -> bool {
        // SAFETY: that many bytes are written, and stay as they are meanwhile.
        read(unsafe { slice::from_raw_parts(self.record(offset).add(1).cast(), length) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::shm::ring::{Envelope, Holes, KnownHead};
    use std::sync::mpsc::channel;

    fn envelope(sender: i32, length: usize) -> Envelope {
        Envelope { sender, length: length as u16, reply_length: 0 }
    }

    impl SharedRing {
        /// An empty ring in private memory.
        fn boxed(salt: u64) -> Box<Self> {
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

    #[test]
    fn a_full_ring_refuses_until_a_record_is_removed() {
        let (ring, known) = (Ring::boxed(99), KnownHead::default());
        let push = || ring.push(&known, envelope(0, 8), |payload| payload.fill(1));
        assert_eq!(std::iter::repeat_with(push).take_while(|&done| done).count(), CAPACITY / LINE);
        // SAFETY: this is the only reader.
        unsafe {
            let holes = &mut Holes::default();
            assert!(!ring.pop(holes, |_, _| false) && !push());
            assert!(ring.pop(holes, |_, _| true) && push() && !push());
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
            let holes = &mut Holes::default();
            holes.pass_over(&ring, |sender| sender == 8);
            assert!(ring.pop(holes, |envelope, _| envelope.sender == 8) && !holes.is_empty());
            holes.pass_over(&ring, |sender| sender == 7);
            assert!(holes.is_empty() && ring.is_empty());
        }
    }

    #[test]
    fn laps_go_round_records_whose_writers_are_stopped() {
        let (ring, known, mut holes) = (&*Ring::boxed(99), &KnownHead::default(), Holes::default());
        let mut expect = |sender: i32, length: usize| {
            let check = |found: Envelope, payload: &[u8]| {
                found.sender == sender && payload == vec![sender as u8; length]
            };
            // SAFETY: this is the only reader.
            unsafe {
                holes.pass_over(ring, |_| false);
                assert!(ring.pop(&mut holes, check), "{length} bytes from {sender}");
            }
            holes.is_empty()
        };
        std::thread::scope(|scope| {
            let mut stopped = Vec::new();
            for (sender, length) in [(1, MAX_MESSAGE), (2, 1), (3, 9000)] {
                let ((stop, has_stopped), (resume, is_resumed)) = (channel(), channel::<()>());
                let fill = move |payload: &mut [u8]| {
                    stop.send(()).unwrap();
                    _ = is_resumed.recv();
                    payload.fill(sender as u8);
                };
                let writer = scope.spawn(move || ring.push(known, envelope(sender, length), fill));
                has_stopped.recv().unwrap();
                stopped.push((sender, length, resume, writer));
                for length in (0..200).map(|n| n * 7919 % (MAX_MESSAGE + 1)) {
                    assert!(ring.push(known, envelope(9, length), |payload| payload.fill(9)));
                    assert!(!expect(9, length));
                }
            }
            for (sender, length, resume, writer) in stopped {
                drop(resume);
                assert!(writer.join().unwrap());
                assert!(ring.push(known, envelope(sender, 5), |it| it.fill(sender as u8)));
                expect(sender, length);
                assert_eq!(expect(sender, 5), sender == 3);
            }
        });
    }

    #[test]
    fn messages_of_every_length_arrive_whole_and_in_each_writers_order() {
        const WRITERS: usize = 3;
        const MESSAGES: usize = 3000;
        let length =
            |n: usize| if n.is_multiple_of(5) { n * 7919 % (MAX_MESSAGE + 1) } else { n % 200 };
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
            let (mut next, mut holes) = ([0; WRITERS], Holes::default());
            while next != [MESSAGES; WRITERS] {
                let check = |envelope: Envelope, payload: &[u8]| {
                    let writer = envelope.sender as usize;
                    assert_eq!(payload, vec![(next[writer] + writer) as u8; length(next[writer])]);
                    next[writer] += 1;
                    true
                };
                // SAFETY: this is the only reader.
                unsafe {
                    if !ring.pop(&mut holes, check) {
                        holes.pass_over(&ring, |_| false);
                        std::thread::yield_now();
                    }
                }
            }
        });
        assert!(!ring.is_ready());
    }
}
