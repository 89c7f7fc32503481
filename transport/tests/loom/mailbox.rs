use crate::doorbell::Doorbell;
use crate::primitives::{model, race};
use crate::ring::{Envelope, Header, Holes, KnownHead, LINE, Records, Ring};
use loom::cell::UnsafeCell;
use loom::thread::yield_now;
use std::cell::RefCell;
use std::rc::Rc;

/// Two records of one byte. loom fails a test on any access to one that the ring does not order.
#[derive(Default)]
struct TwoRecords([(Header, UnsafeCell<[u8; 1]>); 2]);

impl Records for TwoRecords {
    const CAPACITY: usize = 2 * LINE;
    const LONGEST: usize = 1;

    fn header(&self, offset: usize) -> &Header {
        &self.0[offset / LINE].0
    }

    unsafe fn write(&self, offset: usize, _: usize, fill: impl FnOnce(&mut [u8])) {
        // SAFETY: that is what loom checks.
        self.0[offset / LINE].1.with_mut(|payload| fill(unsafe { &mut *payload }));
    }

    unsafe fn read(&self, offset: usize, _: usize, read: impl FnOnce(&[u8]) -> bool) -> bool {
        // SAFETY: likewise.
        self.0[offset / LINE].1.with(|payload| read(unsafe { &*payload }))
    }
}

#[derive(Default)]
struct Mailbox {
    ring: Ring<TwoRecords>,
    known: KnownHead,
    doorbell: Doorbell,
    holes: RefCell<Holes>,
}

impl Mailbox {
    fn new() -> Rc<Self> {
        let mailbox = Rc::<Self>::default();
        mailbox.ring.salt(0x5eed);
        mailbox
    }

    fn try_push(&self, sender: u8) -> bool {
        let envelope = Envelope { sender: sender.into(), length: 1, reply_length: 0 };
        self.ring.push(&self.known, envelope, |payload| payload.fill(sender))
    }

    fn try_pop(&self) -> Option<u8> {
        let mut found = None;
        let read = |envelope: Envelope, payload: &[u8]| {
            assert_eq!(envelope.sender, payload[0].into());
            found.replace(payload[0]).is_none()
        };
        // SAFETY: each test has one reader at a time.
        unsafe { self.ring.pop(&mut self.holes.borrow_mut(), read) };
        found
    }
}

#[test]
fn records_of_racing_writers_arrive_whole_and_never_overwrite_an_unread_one() {
    model(|| {
        let mailbox = Mailbox::new();
        assert!(mailbox.try_push(9));
        let outcomes: [_; 3] = race(&mailbox, |mailbox, index| match index {
            0 => Vec::from_iter((0..2).filter_map(|_| mailbox.try_pop())),
            _ => Vec::from_iter(mailbox.try_push(index as u8).then_some(index as u8)),
        });
        let [mut read, first, second] = outcomes;
        read.extend(std::iter::from_fn(|| mailbox.try_pop()));
        read[1..].sort_unstable();
        assert!(read.len() > 1 && read == [vec![9], first, second].concat());
    });
}

#[test]
fn a_record_that_is_passed_over_arrives_whole_and_in_its_writers_order() {
    model(|| {
        let mailbox = Mailbox::new();
        let outcomes: [_; 3] = race(&mailbox, |mailbox, index| match index {
            0 => {
                // SAFETY: this is the only reader.
                unsafe { mailbox.holes.borrow_mut().pass_over(&mailbox.ring, |_| false) };
                Vec::from_iter((0..2).filter_map(|_| mailbox.try_pop()))
            }
            1 => Vec::from_iter([1, 2].into_iter().filter(|&it| mailbox.try_push(it))),
            _ => Vec::from_iter(mailbox.try_push(3).then_some(3)),
        });
        let [mut read, first, second] = outcomes;
        read.extend(std::iter::from_fn(|| mailbox.try_pop()));
        assert_eq!(read.into_iter().partition(|&it| it < 3), (first, second));
        assert!(mailbox.holes.borrow().is_empty() && mailbox.try_push(4) && mailbox.try_push(5));
    });
}

#[test]
fn a_helper_never_sleeps_through_a_message() {
    model(|| {
        let [(), ()] = race(&Mailbox::new(), |mailbox, index| {
            if index == 0 {
                assert!(mailbox.try_push(1));
                return mailbox.doorbell.ring();
            }
            while mailbox.try_pop().is_none() {
                mailbox.doorbell.sleep_unless(|| mailbox.ring.is_ready());
                yield_now();
            }
        });
    });
}
