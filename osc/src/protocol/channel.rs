//! The origin's side: the ordered stream of requests to one rank of one window.

use super::inbound::{Fetch, Inbound, lost};
use super::wire::{ReplyHeader, RequestHeader};
use super::{Key, Patience, Switchboard};
use ferry_ffi::{Error, Request, Result};
use ferry_transport::{Link, ProcessId};
use parking_lot::{Mutex, MutexGuard};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use zerocopy::IntoBytes;

/// Operations up to this long, either way, wait in a batch for others to share their request.
const BATCH: usize = 2048;
const REQUEST: usize = size_of::<RequestHeader>();
const REPLY: usize = size_of::<ReplyHeader>();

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
            let sent = self.issued.load(Ordering::Relaxed);
            *outbound =
                Outbound { sent, is_in_backlog: outbound.is_in_backlog, ..Outbound::default() };
            self.inbound.lock().fetches.clear();
            self.answered.store(sent, Ordering::Release);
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

    /// Without `reply_bytes` the request gets no reply, and has no serial number.
    pub(super) fn try_call(
        &self,
        bytes: usize,
        reply_bytes: Option<usize>,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        self.link.try_call(
            REQUEST + bytes,
            reply_bytes.map_or(0, |bytes| REPLY + bytes),
            |request| self.address(request, fill),
        )
    }

    #[inline(always)]
    fn address(&self, request: &mut [u8], fill: impl FnOnce(&mut [u8])) {
        let (header, operations) = request.split_at_mut(REQUEST);
        header.copy_from_slice(self.header.as_bytes());
        fill(operations);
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
        if bytes.max(reply_bytes) > BATCH {
            return self.send_alone::<P>(fetch, |channel| {
                channel.try_call(bytes, Some(reply_bytes), &mut fill)
            });
        }
        let Outbound { batch_bytes, batch_reply_bytes, .. } = &*self.outbound;
        if (batch_bytes + bytes).max(batch_reply_bytes + reply_bytes) > BATCH {
            self.send_batch::<P>();
        }
        self.note(fetch);
        let Outbound { batch, batch_bytes, batch_reply_bytes, .. } = &mut *self.outbound;
        if batch.len() < *batch_bytes + bytes {
            batch.resize((*batch_bytes + bytes).next_power_of_two(), 0);
        }
        fill(&mut batch[*batch_bytes..][..bytes]);
        *batch_bytes += bytes;
        *batch_reply_bytes += reply_bytes;
    }

    /// Adds an operation whose `operand` may be sent from where it lies.
    ///
    /// # Safety
    /// The operand must stay valid and unchanged for as long as `token` has other owners.
    pub unsafe fn add_borrowing<P: Patience>(
        &mut self,
        bytes: usize,
        reply_bytes: usize,
        fetch: Option<Fetch>,
        mut fill: impl FnMut(&mut [u8]),
        operand: &[u8],
        token: &Arc<()>,
    ) {
        self.send_alone::<P>(fetch, |channel| {
            let fill = |request: &mut [u8]| channel.address(request, &mut fill);
            // SAFETY: passed on.
            unsafe {
                channel.link.try_call_with(
                    REQUEST + bytes,
                    REPLY + reply_bytes,
                    fill,
                    operand,
                    token,
                )
            }
        });
    }

    fn send_alone<P: Patience>(
        &mut self,
        fetch: Option<Fetch>,
        mut try_call: impl FnMut(&Channel) -> bool,
    ) {
        let channel = self.channel;
        self.send_batch::<P>();
        self.note(fetch);
        P::until(|| try_call(channel), || channel.link.nudge());
        self.outbound.sent += 1;
    }

    /// Records that the next request holds an operation.
    #[inline(always)]
    fn note(&mut self, fetch: Option<Fetch>) {
        let serial = self.outbound.sent + 1;
        self.channel.issued.store(serial, Ordering::Relaxed);
        if let Some(fetch) = fetch {
            self.channel.inbound.lock().fetches.push_back(fetch);
            self.channel.last_fetch.store(serial, Ordering::Relaxed);
        }
    }

    #[inline]
    fn send_batch<P: Patience>(&mut self) {
        let link = &self.channel.link;
        P::until(|| self.try_send_batch(true), || link.nudge());
    }

    /// Sends the batch without asking for a reply, unless it fetches. No flush may be under way.
    pub fn send_unconfirmed<P: Patience>(&mut self) {
        let (link, fetches) = (&self.channel.link, self.outbound.batch_reply_bytes > 0);
        P::until(|| self.try_send_batch(fetches), || link.nudge());
        self.channel.issued.store(self.outbound.sent, Ordering::Relaxed);
    }

    #[inline]
    fn try_send_batch(&mut self, wants_reply: bool) -> bool {
        let Outbound { batch, batch_bytes, batch_reply_bytes, sent, .. } = &mut *self.outbound;
        let fill = |operations: &mut [u8]| operations.copy_from_slice(&batch[..*batch_bytes]);
        if *batch_bytes > 0
            && self.channel.try_call(*batch_bytes, wants_reply.then_some(*batch_reply_bytes), fill)
        {
            (*batch_bytes, *batch_reply_bytes) = (0, 0);
            *sent += u64::from(wants_reply);
        }
        *batch_bytes == 0
    }
}
