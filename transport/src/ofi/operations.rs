//! The reads and writes of one queue. Providers keep no order among them, so one that would meet another waits.

use crate::api::{Deliver, Direction, Registration, Serial};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// What an operation still does with the program's memory.
pub enum Buffer {
    None,
    Fetch(Deliver),
    InPlace(#[expect(dead_code, reason = "it is only held")] Arc<Registration>),
}

struct Operation {
    direction: Direction,
    /// The target's addresses. None are left once it is complete.
    span: Range<u64>,
    buffer: Buffer,
}

#[derive(Default)]
struct List {
    /// Those after `Operations::completed`.
    open: VecDeque<Operation>,
    issued: Serial,
    last_with_buffer: Serial,
    /// Those up to here count as complete, though they failed.
    discarded: Serial,
}

#[derive(Default)]
pub struct Operations {
    list: Mutex<List>,
    /// Stored with Release once the operations up to it are complete, and loaded with Acquire by whoever waits.
    completed: AtomicU64,
}

impl Operations {
    pub fn would_meet(&self, direction: Direction, span: &Range<u64>) -> bool {
        let meets = |it: &Operation| {
            it.span.start < span.end
                && span.start < it.span.end
                && (it.direction, direction) != (Direction::Get, Direction::Get)
        };
        let list = self.list.lock();
        // One that is slow must not let the list grow without end.
        list.open.len() >= 256 || list.open.iter().any(meets)
    }

    pub fn add(&self, direction: Direction, span: Range<u64>, buffer: Buffer) -> Serial {
        let mut list = self.list.lock();
        list.issued += 1;
        if !matches!(buffer, Buffer::None) {
            list.last_with_buffer = list.issued;
        }
        list.open.push_back(Operation { direction, span, buffer });
        list.issued
    }

    /// For an operation on a lost peer, which never completes.
    pub fn add_failed(&self) {
        let mut list = self.list.lock();
        if list.open.is_empty() {
            list.issued += 1;
            list.open.push_back(Operation {
                direction: Direction::Get,
                span: 0..1,
                buffer: Buffer::None,
            });
        }
        list.last_with_buffer = list.issued;
    }

    /// `fetched` is what a get has left in its slot.
    pub fn complete(&self, serial: Serial, fetched: &[u8]) {
        let List { open, issued, discarded, .. } = &mut *self.list.lock();
        if serial <= *discarded {
            return;
        }
        let index = open.len() - 1 - (*issued - serial) as usize;
        open[index].span = 0..0;
        if let Buffer::Fetch(deliver) = std::mem::replace(&mut open[index].buffer, Buffer::None) {
            deliver(fetched);
        }
        while open.front().is_some_and(|it| it.span.is_empty()) {
            open.pop_front();
        }
        self.completed.store(*issued - open.len() as u64, Ordering::Release);
    }

    pub fn last(&self, at_target: bool) -> Serial {
        let list = self.list.lock();
        if at_target { list.issued } else { list.last_with_buffer }
    }

    pub fn has_completed(&self, serial: Serial) -> bool {
        self.completed.load(Ordering::Acquire) >= serial
    }

    /// See [`Rma::halt`](crate::api::Rma::halt).
    pub fn halt(&self, discards: bool) {
        let list = &mut *self.list.lock();
        // A later completion must not pass for a get's, whose bytes were dropped.
        list.discarded = list.issued;
        list.open.iter_mut().for_each(|it| it.buffer = Buffer::None);
        if discards {
            list.open.clear();
            self.completed.store(list.issued, Ordering::Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Direction::{Get, Put};

    #[test]
    fn only_gets_may_overlap_and_a_flush_waits_for_the_slowest() {
        let queue = Operations::default();
        let fetch = Buffer::Fetch(Box::new(|bytes| assert_eq!(bytes, [7])));
        let (get, put) = (queue.add(Get, 8..16, fetch), queue.add(Put, 16..24, Buffer::None));
        let others = [(Get, 8..16), (Put, 15..16), (Get, 23..30), (Put, 0..8), (Put, 24..25)];
        assert_eq!(
            others.map(|(way, span)| queue.would_meet(way, &span)),
            [false, true, true, false, false]
        );
        assert_eq!([queue.last(false), queue.last(true)], [get, put]);
        queue.complete(put, &[]);
        assert!(!queue.has_completed(get) && !queue.would_meet(Put, &(16..24)));
        queue.complete(get, &[7]);
        assert!(queue.has_completed(put));
    }

    #[test]
    fn a_halted_get_delivers_nothing_and_completes_only_when_discarded() {
        let queue = Operations::default();
        let get = queue.add(Get, 8..16, Buffer::Fetch(Box::new(|_| panic!("it was delivered"))));
        queue.halt(false);
        queue.complete(get, &[7]);
        assert!(!queue.has_completed(get));
        queue.halt(true);
        assert!(queue.has_completed(get));
        queue.add_failed();
        assert!(!queue.has_completed(queue.last(false)));
    }
}
