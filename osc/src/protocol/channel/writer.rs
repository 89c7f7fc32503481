//! Gathers a channel's operations into requests.

use super::Channel;
use crate::protocol::Patience;
use crate::protocol::inbound::Fetch;
use crate::protocol::wire::{ReplyHeader, RequestHeader};
use ferry_ffi::{LatchGuard, Result, error};
use ferry_transport::{PayloadToken, Reservation};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use zerocopy::IntoBytes;

/// Operations up to this long, either way, wait in a batch for others to share their request.
pub(super) const BATCH: usize = 2048;
const REQUEST: usize = size_of::<RequestHeader>();
const REPLY: usize = size_of::<ReplyHeader>();

#[derive(Default)]
pub(super) struct Outbound {
    /// Grows with use; only the first `batch_bytes` count.
    batch: Vec<u8>,
    batch_bytes: usize,
    batch_reply_bytes: usize,
    pub sent: u64,
    /// Whether the last request gets no reply, so that there is no telling when it is applied.
    is_unconfirmed: bool,
    pub is_in_backlog: bool,
}

impl Outbound {
    #[inline]
    fn count_request(&mut self, wants_reply: bool) {
        self.sent += u64::from(wants_reply);
        self.is_unconfirmed = !wants_reply;
    }

    /// Returns false if there is no memory for `bytes` more in the batch.
    #[inline(always)]
    fn make_room(&mut self, bytes: usize) -> bool {
        let Self { batch, batch_bytes, .. } = self;
        if batch.len() < *batch_bytes + bytes {
            let length = (*batch_bytes + bytes).next_power_of_two();
            if batch.try_reserve_exact(length - batch.len()).is_err() {
                return false;
            }
            batch.resize(length, 0);
        }
        true
    }

    pub fn has_batch(&self) -> bool {
        self.batch_bytes > 0
    }

    /// Counts the batch as sent, without sending it.
    pub fn discard_batch(&mut self) {
        self.sent += u64::from(self.batch_bytes > 0);
        (self.batch_bytes, self.batch_reply_bytes) = (0, 0);
    }
}

/// The right to add operations to a channel, which keeps the pieces of one together.
pub struct Writer<'a> {
    pub(super) channel: &'a Channel,
    pub(super) outbound: LatchGuard<'a, Outbound>,
}

impl Channel {
    /// Secures the memory for requests whose operations take up to `bytes`.
    #[inline(always)]
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        self.link.reserve(REQUEST + bytes).map_err(|cause| error!(NoMem, "{cause}"))
    }

    /// Without `reply_bytes` the request gets no reply, and has no serial number.
    pub fn try_call(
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
        let Outbound { batch_bytes, batch_reply_bytes, .. } = &*self.outbound;
        if (batch_bytes + bytes).max(batch_reply_bytes + reply_bytes) > self.channel.link.batch() {
            self.send_batch::<P>();
        }
        if bytes.max(reply_bytes) > BATCH || !self.outbound.make_room(bytes) {
            return self.send_alone::<P>(fetch, true, move |channel| {
                channel.try_call(bytes, Some(reply_bytes), &mut fill)
            });
        }
        self.note(fetch);
        let Outbound { batch, batch_bytes, batch_reply_bytes, .. } = &mut *self.outbound;
        fill(&mut batch[*batch_bytes..][..bytes]);
        *batch_bytes += bytes;
        *batch_reply_bytes += reply_bytes;
    }

    /// Adds an operation whose `operand` may be sent from where it lies. Without `reply_bytes` it
    /// gets no reply, and another operation must follow under this writer.
    ///
    /// # Safety
    /// The operand must stay valid and unchanged for as long as `token` has other owners.
    pub unsafe fn add_borrowing<P: Patience>(
        &mut self,
        bytes: usize,
        reply_bytes: Option<usize>,
        fetch: Option<Fetch>,
        mut fill: impl FnMut(&mut [u8]),
        operand: &[u8],
        token: &Arc<PayloadToken>,
    ) {
        let reply_length = reply_bytes.map_or(0, |bytes| REPLY + bytes);
        self.send_alone::<P>(fetch, reply_bytes.is_some(), |channel| {
            let fill = |request: &mut [u8]| channel.address(request, &mut fill);
            // SAFETY: passed on.
            unsafe {
                channel.link.try_call_with(REQUEST + bytes, reply_length, fill, operand, token)
            }
        });
    }

    #[inline(never)]
    fn send_alone<P: Patience>(
        &mut self,
        fetch: Option<Fetch>,
        wants_reply: bool,
        mut try_call: impl FnMut(&Channel) -> bool,
    ) {
        let channel = self.channel;
        self.send_batch::<P>();
        self.note(fetch);
        P::until(|| try_call(channel), || channel.link.nudge());
        self.outbound.count_request(wants_reply);
    }

    /// Records that the next request holds an operation.
    #[inline(always)]
    fn note(&mut self, fetch: Option<Fetch>) {
        let serial = self.outbound.sent + 1;
        self.channel.issued.store(serial, Ordering::Relaxed);
        // In this order: a flush that finds no write to prove must find the message.
        if let Some(rdma) = self.channel.rdma.get() {
            rdma.leave_proof_to_message();
        }
        if let Some(fetch) = fetch {
            self.channel.inbound.lock().fetches.push_back(fetch);
            self.channel.last_fetch.store(serial, Ordering::Relaxed);
        }
    }

    #[inline(never)]
    pub(super) fn send_batch<P: Patience>(&mut self) {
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
    pub(super) fn try_send_batch(&mut self, wants_reply: bool) -> bool {
        let (channel, outbound) = (self.channel, &mut *self.outbound);
        let batch = &outbound.batch[..outbound.batch_bytes];
        if batch.is_empty() {
            return true;
        }
        let reply_bytes = wants_reply.then_some(outbound.batch_reply_bytes);
        let is_sent =
            (wants_reply && !outbound.is_unconfirmed && channel.try_stand_in(outbound.sent, batch))
                || channel.try_call(batch.len(), reply_bytes, |room| room.copy_from_slice(batch));
        if is_sent {
            (outbound.batch_bytes, outbound.batch_reply_bytes) = (0, 0);
            outbound.count_request(wants_reply);
        }
        is_sent
    }
}
