//! The side that sends requests: its pending queue and its credit.

use super::End;
use super::frame::{Prefix, Reader};
use super::lane::{Interest, Lane, is_bad_address, ready};
use crate::api::{Handler, ProcessId};
use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;
use zerocopy::IntoBytes;

/// The queue takes messages until it holds this much.
pub const QUEUE_BYTES: usize = 1 << 20;
/// The credit: how much of requests and replies may be on the way.
pub const WINDOW_BYTES: usize = 4 << 20;
/// What a message counts for besides its bytes, so that the number of tiny ones is bounded too.
const OVERHEAD: usize = 256;
/// Room for a header of this length stays reserved for good.
pub const SHORT_HEADER: usize = (16 << 10) + 512;

/// Told once that a message's buffers are free: because it has been sent, or why it never will be.
/// It may not call the endpoint.
pub type Completion = Box<dyn FnOnce(Result<(), End>) + Send>;

/// A request: a header and a payload, which arrive as one.
#[derive(Default)]
pub struct Message<'a> {
    /// Free again as soon as `send` returns.
    pub header: &'a [u8],
    pub payload: &'a [u8],
    /// Zero for no reply.
    pub reply_length: usize,
    pub completion: Option<Completion>,
}

impl Message<'_> {
    pub(super) fn refuse(self, end: End) {
        complete(self.completion, Err(end));
    }
}

fn complete(completion: Option<Completion>, outcome: Result<(), End>) {
    if let Some(completion) = completion {
        completion(outcome);
    }
}

struct Pending {
    prefix: Prefix,
    /// Points into `copied_header`, if that was asked for and the message could not go at once.
    header: *const [u8],
    copied_header: Vec<u8>,
    payload: *const [u8],
    /// What is sent instead of a payload that turned out to be unreadable.
    zeros: Option<Vec<u8>>,
    completion: Option<Completion>,
}

// SAFETY: the pointers are to bytes that the sender leaves alone until the completion.
unsafe impl Send for Pending {}

impl Pending {
    fn bytes(&self) -> usize {
        Prefix::BYTES + self.header.len() + self.payload.len()
    }

    /// Gives up the payload. The frame is cut short unless it is `under_way`, and then filled up.
    fn replace_payload(&mut self, is_under_way: bool) {
        let zeros = vec![0; if is_under_way { self.payload.len() } else { 0 }];
        self.payload = self.zeros.insert(zeros).as_slice();
        self.prefix = Prefix::new(self.bytes() - Prefix::BYTES, self.prefix.reply_length());
    }

    /// The credit that it holds until its reply. Only the lane holds back a message without one.
    fn cost(&self) -> usize {
        match self.prefix.reply_length() {
            reply if reply == 0 || self.prefix == Prefix::GOODBYE => 0,
            reply => OVERHEAD + self.bytes() + reply,
        }
    }
}

#[derive(Default)]
pub struct Caller {
    pending: VecDeque<Pending>,
    queued_bytes: usize,
    /// How much of the first pending message the lane has taken.
    written: usize,
    /// Room for the next header copy. It is lent to a message that has to queue, and comes back.
    spare: Vec<u8>,
    /// Each reservation holds a reference, and keeps `spare` from being trimmed.
    reservations: Arc<()>,
    /// The length and the cost of each reply that is due.
    awaited: VecDeque<(usize, usize)>,
    credit_used: usize,
    reader: Reader,
    has_sent: bool,
    is_closing: bool,
}

impl Caller {
    pub fn is_full(&self) -> bool {
        self.queued_bytes >= QUEUE_BYTES
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty() && self.awaited.is_empty()
    }

    pub fn has_sent(&self) -> bool {
        self.has_sent
    }

    /// Secures the room to queue a message and copy that much of it. Once a part is sent the rest
    /// must follow, so this comes first.
    pub fn reserve(&mut self, copy_bytes: usize) -> bool {
        self.spare.try_reserve_exact(copy_bytes).and(self.pending.try_reserve(1)).is_ok()
    }

    pub fn reservation(&self) -> Arc<()> {
        self.reservations.clone()
    }

    /// Follows [`Self::reserve`]. The message stays queued if the lane fails.
    ///
    /// # Safety
    /// As for `Endpoint::send`.
    pub unsafe fn submit(
        &mut self,
        message: Message,
        lane: Option<&mut (dyn Lane + 'static)>,
    ) -> Result<(), End> {
        let Message { header, payload, reply_length, completion } = message;
        let prefix = Prefix::new(header.len() + payload.len(), reply_length);
        let is_first = self.pending.is_empty();
        self.enqueue(prefix, header, payload, completion);
        let outcome = lane.filter(|_| is_first).map_or(Ok(()), |lane| self.transmit(lane));
        if let Some(last) = self.pending.back_mut() {
            last.copied_header = std::mem::take(&mut self.spare);
            last.copied_header.extend_from_slice(header);
            last.header = last.copied_header.as_slice();
        }
        outcome
    }

    fn enqueue(
        &mut self,
        prefix: Prefix,
        header: &[u8],
        payload: &[u8],
        completion: Option<Completion>,
    ) {
        let (copied_header, zeros) = Default::default();
        let message = Pending { prefix, header, copied_header, payload, zeros, completion };
        self.queued_bytes += OVERHEAD + message.bytes();
        self.pending.push_back(message);
    }

    pub fn say_goodbye(&mut self) {
        if !std::mem::replace(&mut self.is_closing, true) {
            self.enqueue(Prefix::GOODBYE, &[], &[], None);
        }
    }

    pub fn advance(
        &mut self,
        lane: &mut dyn Lane,
        peer: ProcessId,
        handler: &dyn Handler,
    ) -> Result<(), End> {
        let received = self.receive(lane, peer, handler);
        // The callee closes its end after the goodbye.
        if !(self.is_closing && self.is_idle()) {
            received?;
            self.transmit(lane)?;
        }
        if self.is_closing && self.is_idle() { Err(End::Closed) } else { Ok(()) }
    }

    fn receive(
        &mut self,
        lane: &mut dyn Lane,
        peer: ProcessId,
        handler: &dyn Handler,
    ) -> Result<(), End> {
        loop {
            let has_more = self.reader.fill(lane, |reply| {
                if let Some((length, _)) =
                    self.awaited.front_mut().filter(|it| it.0 == reply.length())
                {
                    handler.on_reply_arriving(peer, reply);
                    *length = reply.length();
                }
            })?;
            let mut deliver = |_, reply: &[u8]| match self.awaited.pop_front() {
                Some((length, cost)) if length == reply.len() => {
                    self.credit_used -= cost;
                    handler.on_reply(peer, reply);
                    Ok(())
                }
                _ => Err(End::Failed("the peer sent a reply that nothing asked for".into())),
            };
            while self.reader.take(&mut deliver)? {}
            if !has_more {
                return Ok(());
            }
        }
    }

    fn transmit(&mut self, lane: &mut dyn Lane) -> Result<(), End> {
        let mut is_blocked = false;
        while let Some(first) = self
            .pending
            .front_mut()
            .filter(|first| !is_blocked && self.credit_used + first.cost() <= WINDOW_BYTES)
        {
            // SAFETY: the sender keeps both until the completion, or the header is the copy.
            let mut parts = unsafe {
                [first.prefix.as_bytes(), &*first.header, &*first.payload].map(IoSlice::new)
            };
            let mut rest = &mut parts[..];
            IoSlice::advance_slices(&mut rest, self.written);
            let written = lane.write(rest);
            if is_bad_address(&written) && first.zeros.is_none() {
                self.queued_bytes -= first.bytes();
                first.replace_payload(self.written > 0);
                self.queued_bytes += first.bytes();
                continue;
            }
            self.written += ready(written)?.unwrap_or(0);
            self.has_sent |= self.written > 0;
            is_blocked = self.written < first.bytes();
            if let Some(mut sent) = (!is_blocked).then(|| self.pending.pop_front()).flatten() {
                self.written = 0;
                self.queued_bytes -= OVERHEAD + sent.bytes();
                if sent.cost() > 0 {
                    self.credit_used += sent.cost();
                    self.awaited.push_back((sent.prefix.reply_length(), sent.cost()));
                }
                if sent.copied_header.capacity() > self.spare.capacity() {
                    sent.copied_header.clear();
                    self.spare = sent.copied_header;
                }
                complete(sent.completion, sent.zeros.map_or(Ok(()), |_| Err(End::BadAddress)));
            }
        }
        Ok(lane.watch(Interest { read: true, write: is_blocked })?)
    }

    pub fn purge(self, end: &End) {
        self.pending.into_iter().for_each(|message| complete(message.completion, Err(end.clone())));
    }

    /// Returns whether there is more to free later.
    pub fn trim(&mut self) -> bool {
        let is_reserved = Arc::strong_count(&self.reservations) > 1;
        if !is_reserved {
            self.spare.shrink_to(SHORT_HEADER);
        }
        self.reader.0.trim() || is_reserved
    }
}
