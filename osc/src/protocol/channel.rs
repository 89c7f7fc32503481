//! The origin's side: the ordered stream of requests to one rank of one window.

use super::inbound::{Fetch, Inbound};
use super::wire::{ReplyHeader, RequestHeader};
use super::{Key, Patience, Switchboard};
use ferry_ffi::{Request, Result};
use ferry_transport::ProcessId;
use ferry_transport::shm::Peer;
use parking_lot::{Mutex, MutexGuard};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use zerocopy::IntoBytes;

/// Operations up to this long, either way, wait in a batch for others to share their request.
const BATCH: usize = 2048;

pub struct Channel {
    header: RequestHeader,
    /// This rank's own exposure in the same window.
    pub(super) window: Key,
    pub(super) rank: usize,
    pub(super) link: Arc<Peer>,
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

#[derive(Default)]
struct Outbound {
    /// Grows with use; only the first `batch_bytes` count.
    batch: Vec<u8>,
    batch_bytes: usize,
    batch_reply_bytes: usize,
    sent: u64,
    is_in_backlog: bool,
}

/// The right to add operations to a channel, which keeps the pieces of one together.
pub(super) struct Writer<'a> {
    channel: &'a Channel,
    outbound: MutexGuard<'a, Outbound>,
}

impl Channel {
    pub(super) fn new(key: Key, window: Key, rank: usize, link: Arc<Peer>, exposure: Key) -> Self {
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

    #[inline]
    fn wait_for<P: Patience>(&self, serial: u64) {
        if !self.is_answered(serial) {
            P::until(|| self.is_answered(serial), || self.link.nudge());
        }
    }

    /// Waits until every operation so far has been applied. Failures stay for [`Self::finish`].
    pub fn drain<P: Patience>(&self) {
        self.wait_for::<P>(self.send::<P>());
    }

    /// Waits for the answer to a request that has been sent, and reports the first failure that
    /// has not been reported.
    #[inline]
    pub fn finish<P: Patience>(&self, serial: u64) -> Result {
        self.wait_for::<P>(serial);
        if self.has_fault.load(Ordering::Relaxed) {
            self.take_fault(&mut self.inbound.lock())
        } else {
            Ok(())
        }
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
        if from != self.link.id() {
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
    pub(super) fn tend(&self) -> bool {
        let Some(outbound) = self.outbound.try_lock() else { return true };
        let mut writer = Writer { channel: self, outbound };
        let is_answered = writer.try_send_batch() && self.is_answered(writer.outbound.sent);
        if !is_answered {
            self.link.nudge();
        }
        writer.outbound.is_in_backlog = !is_answered || self.has_fault.load(Ordering::Relaxed);
        writer.outbound.is_in_backlog
    }

    fn try_call(&self, bytes: usize, reply_bytes: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        const HEADER: usize = size_of::<RequestHeader>();
        self.link.try_call(HEADER + bytes, size_of::<ReplyHeader>() + reply_bytes, |request| {
            let (header, operations) = request.split_at_mut(HEADER);
            header.copy_from_slice(self.header.as_bytes());
            fill(operations);
        })
    }
}

impl Writer<'_> {
    /// Adds one operation, whose `bytes` are written by one call of `fill`.
    #[inline(always)]
    pub fn add<P: Patience>(
        &mut self,
        bytes: usize,
        reply_bytes: usize,
        fetch: Option<Fetch>,
        mut fill: impl FnMut(&mut [u8]),
    ) {
        let channel = self.channel;
        let Outbound { batch_bytes, batch_reply_bytes, .. } = &*self.outbound;
        if (batch_bytes + bytes).max(batch_reply_bytes + reply_bytes) > BATCH {
            self.send_batch::<P>();
        }
        let serial = self.outbound.sent + 1;
        channel.issued.store(serial, Ordering::Relaxed);
        if let Some(fetch) = fetch {
            channel.inbound.lock().fetches.push_back(fetch);
            channel.last_fetch.store(serial, Ordering::Relaxed);
        }
        if bytes.max(reply_bytes) > BATCH {
            P::until(|| channel.try_call(bytes, reply_bytes, &mut fill), || channel.link.nudge());
            self.outbound.sent = serial;
        } else {
            let Outbound { batch, batch_bytes, batch_reply_bytes, .. } = &mut *self.outbound;
            if batch.len() < *batch_bytes + bytes {
                batch.resize((*batch_bytes + bytes).next_power_of_two(), 0);
            }
            fill(&mut batch[*batch_bytes..][..bytes]);
            *batch_bytes += bytes;
            *batch_reply_bytes += reply_bytes;
        }
    }

    #[inline]
    fn send_batch<P: Patience>(&mut self) {
        let link = &self.channel.link;
        P::until(|| self.try_send_batch(), || link.nudge());
    }

    #[inline]
    fn try_send_batch(&mut self) -> bool {
        let Outbound { batch, batch_bytes, batch_reply_bytes, sent, .. } = &mut *self.outbound;
        let fill = |operations: &mut [u8]| operations.copy_from_slice(&batch[..*batch_bytes]);
        if *batch_bytes > 0 && self.channel.try_call(*batch_bytes, *batch_reply_bytes, fill) {
            (*batch_bytes, *batch_reply_bytes) = (0, 0);
            *sent += 1;
        }
        *batch_bytes == 0
    }
}
