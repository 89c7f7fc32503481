//! The origin's side: the ordered stream of requests to one rank of one window.

mod writer;

pub(super) use writer::Writer;

use super::inbound::{Inbound, lost};
use super::wire::{ReplyHeader, RequestHeader};
use super::{Key, Patience, Switchboard};
use ferry_ffi::{Error, Request, Result};
use ferry_transport::{Link, ProcessId};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use writer::Outbound;

pub struct Channel {
    header: RequestHeader,
    /// This rank's own exposure in the same window.
    pub(super) window: Key,
    pub(super) rank: usize,
    pub(super) link: Link,
    /// May be held while waiting for room. Replies never need it, so they keep flowing.
    outbound: Mutex<Outbound>,
    inbound: Mutex<Inbound>,
    /// Requests have serial numbers from 1. These are the ones with the newest operation and the
    /// newest fetch. Relaxed: a thread relies only on operations that happened before its call.
    issued: AtomicU64,
    last_fetch: AtomicU64,
    /// Stored with Release once a reply is delivered; loaded with Acquire by whoever waits for it.
    answered: AtomicU64,
    /// Whether `inbound` holds a fault. Relaxed: set before `answered`, and read after it.
    has_fault: AtomicBool,
}

impl Channel {
    pub(super) fn new(key: Key, window: Key, rank: usize, link: Link, exposure: Key) -> Self {
        Self {
            header: RequestHeader { exposure, channel: key },
            window,
            rank,
            link,
            outbound: Mutex::default(),
            inbound: Mutex::default(),
            issued: AtomicU64::new(0),
            last_fetch: AtomicU64::new(0),
            answered: AtomicU64::new(0),
            has_fault: AtomicBool::new(false),
        }
    }

    pub(super) fn key(&self) -> Key {
        self.header.channel
    }

    #[inline]
    pub(super) fn writer(self: &Arc<Self>, switchboard: &Switchboard) -> Writer<'_> {
        let mut outbound = self.outbound.lock();
        if !outbound.is_in_backlog {
            outbound.is_in_backlog = true;
            switchboard.add_to_backlog(self.clone());
        }
        Writer { channel: self, outbound }
    }

    #[inline]
    fn is_answered(&self, serial: u64) -> bool {
        self.answered.load(Ordering::Acquire) >= serial
    }

    /// Sends what is batched, and returns the serial number that completes all operations so far.
    #[inline]
    pub fn send<P: Patience>(&self) -> u64 {
        let issued = self.issued.load(Ordering::Relaxed);
        if !self.is_answered(issued) {
            Writer { channel: self, outbound: self.outbound.lock() }.send_batch::<P>();
        }
        issued
    }

    /// The serial number that fills all result buffers so far. Operands are copied at once.
    #[inline]
    pub fn last_fetch(&self) -> u64 {
        self.last_fetch.load(Ordering::Relaxed)
    }

    /// Fails if the target is lost first. No result buffer is written to after that.
    #[inline]
    fn wait_for<P: Patience>(&self, serial: u64) -> Result {
        P::until(
            || self.is_answered(serial) || self.link.failure().is_some(),
            || self.link.nudge(),
        );
        if self.is_answered(serial) {
            return Ok(());
        }
        self.inbound.lock().fetches.clear();
        Err(self.lost())
    }

    fn lost(&self) -> Error {
        lost(self.rank, self.link.failure().unwrap_or_default())
    }

    /// Waits until every operation so far has been applied. Faults stay for [`Self::finish`].
    pub fn drain<P: Patience>(&self) -> Result {
        self.wait_for::<P>(self.send::<P>())
    }

    /// Waits for the answer to a request that has been sent, and reports the first fault that has
    /// not been reported. Operations that were lost fail every such call until [`Self::write_off`].
    #[inline]
    pub fn finish<P: Patience>(&self, serial: u64) -> Result {
        self.wait_for::<P>(serial)?;
        if self.has_fault.load(Ordering::Relaxed) {
            self.take_fault(&mut self.inbound.lock())
        } else {
            Ok(())
        }
    }

    /// Forgets the operations on a lost target, once the call that ends their epoch has failed.
    pub fn write_off(&self) {
        if self.link.failure().is_some() {
            let mut outbound = self.outbound.lock();
            outbound.discard_batch();
            self.inbound.lock().fetches.clear();
            self.answered.store(outbound.sent, Ordering::Release);
        }
    }

    /// The target's rank, if it is lost.
    pub fn lost_rank(&self) -> Option<usize> {
        self.link.failure().map(|_| self.rank)
    }

    fn take_fault(&self, inbound: &mut Inbound) -> Result {
        self.has_fault.store(false, Ordering::Relaxed);
        inbound.fault.take().map_or(Ok(()), Err)
    }

    /// Has the request from `start` completed once every fetch so far has, unless they all have.
    pub fn track_fetches<P: Patience>(&self, start: impl FnOnce() -> Result<Request>) -> Result {
        let serial = self.last_fetch();
        self.send::<P>();
        let mut inbound = self.inbound.lock();
        if self.is_answered(serial) {
            return self.take_fault(&mut inbound);
        }
        let place = inbound.requests.partition_point(|&(other, _)| other <= serial);
        inbound.requests.insert(place, (serial, start()?));
        Ok(())
    }

    /// Passes the requests that the reply finishes to `finished`.
    pub(super) fn on_reply(
        &self,
        from: ProcessId,
        header: &ReplyHeader,
        results: &[u8],
        mut finished: impl FnMut(Request, Result),
    ) {
        let mut inbound = self.inbound.lock();
        let serial = self.answered.load(Ordering::Relaxed) + 1;
        if from != self.link.id() || self.link.failure().is_some() {
            return;
        }
        inbound.receive(self.rank, header, results);
        while inbound.requests.front().is_some_and(|&(due, _)| due <= serial)
            && let Some((_, request)) = inbound.requests.pop_front()
        {
            finished(request, self.take_fault(&mut inbound));
        }
        self.has_fault.store(inbound.fault.is_some(), Ordering::Relaxed);
        self.answered.store(serial, Ordering::Release);
    }

    /// Moves the channel along without waiting. Returns false once it has left the backlog.
    pub(super) fn tend(&self, mut finished: impl FnMut(Request, Result)) -> bool {
        let Some(outbound) = self.outbound.try_lock() else { return true };
        if self.link.failure().is_some() {
            let inbound = &mut *self.inbound.lock();
            inbound.fetches.clear();
            inbound.requests.drain(..).for_each(|(_, request)| finished(request, Err(self.lost())));
        }
        let mut writer = Writer { channel: self, outbound };
        let is_answered = writer.try_send_batch(true) && self.is_answered(writer.outbound.sent);
        if !is_answered {
            self.link.nudge();
        }
        writer.outbound.is_in_backlog = !is_answered || self.has_fault.load(Ordering::Relaxed);
        writer.outbound.is_in_backlog
    }
}
