//! The side that sends requests: its pending queue and its credit.

use super::frame::{Prefix, Reader};
use super::lane::{Interest, LENT_FROM, Lane, is_bad_address, ready};
use super::{End, Remote};
use crate::api::{Fill, Full, Sender};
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
pub struct Message<'a> {
    /// Of the header, which `fill` writes. That may not call the endpoint.
    pub length: usize,
    pub fill: Fill<'a>,
    pub payload: &'a [u8],
    /// Zero for no reply.
    pub reply_length: usize,
    pub completion: Option<Completion>,
}

struct Pending {
    prefix: Prefix,
    /// It begins with the header.
    room: Vec<u8>,
    length: usize,
    payload: *const [u8],
    /// What is sent instead of a payload that turned out to be unreadable.
    zeros: Option<Vec<u8>>,
    completion: Option<Completion>,
}

// SAFETY: the pointer is to bytes that the sender leaves alone until the completion.
unsafe impl Send for Pending {}

impl Pending {
    fn bytes(&self) -> usize {
        Prefix::BYTES + self.length + self.payload.len()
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
    /// Room for the next header. It is lent to its message, and comes back once that is sent.
    spare: Vec<u8>,
    /// Each reservation holds a reference, and keeps `spare` from being trimmed.
    pub reservations: Arc<()>,
    /// The length and the cost of each reply that is due.
    awaited: VecDeque<(usize, usize)>,
    credit_used: usize,
    reader: Reader,
    pub has_sent: bool,
    is_closing: bool,
}

impl Caller {
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty() && self.awaited.is_empty()
    }

    /// Secures the room to queue a message with a header of that length.
    pub fn reserve(&mut self, length: usize) -> bool {
        let more = length.saturating_sub(self.spare.len());
        self.spare.try_reserve_exact(more).and(self.pending.try_reserve(1)).is_ok()
    }

    /// Queues the message. Returns whether it is the first.
    ///
    /// # Safety
    /// As for `Endpoint::try_send`.
    pub unsafe fn try_submit(&mut self, message: Message) -> Result<bool, Full> {
        let Message { length, fill, payload, reply_length, completion } = message;
        if self.queued_bytes >= QUEUE_BYTES || !self.reserve(length) {
            return Err(Full);
        }
        let mut room = std::mem::take(&mut self.spare);
        room.resize(room.len().max(length), 0);
        fill(&mut room[..length]);
        let prefix = Prefix::new(length + payload.len(), reply_length);
        self.enqueue(Pending { prefix, room, length, payload, zeros: None, completion });
        Ok(self.pending.len() == 1)
    }

    fn enqueue(&mut self, message: Pending) {
        self.queued_bytes += OVERHEAD + message.bytes();
        self.pending.push_back(message);
    }

    pub fn say_goodbye(&mut self) {
        if !std::mem::replace(&mut self.is_closing, true) {
            let (prefix, (room, length, zeros, completion)) = (Prefix::GOODBYE, Default::default());
            self.enqueue(Pending { prefix, room, length, payload: &[], zeros, completion });
        }
    }

    pub fn advance(&mut self, lane: &mut dyn Lane, peer: Remote) -> Result<(), End> {
        let received = self.receive(lane, peer);
        // The callee closes its end after the goodbye.
        if !(self.is_closing && self.is_idle()) {
            received?;
            self.transmit(lane)?;
        }
        if self.is_closing && self.is_idle() { Err(End::Closed) } else { Ok(()) }
    }

    fn receive(&mut self, lane: &mut dyn Lane, peer: Remote) -> Result<(), End> {
        loop {
            let has_more = self.reader.fill(lane)?;
            let mut deliver = |prefix, body: &[u8]| {
                if prefix == Prefix::of_notice(body.len()) {
                    peer.handler.serve(Sender { id: peer.id, memory: None }, body, &mut []);
                    return Ok(());
                }
                let Some((_, cost)) = self.awaited.pop_front().filter(|it| it.0 == body.len())
                else {
                    return Err(End::Failed("the peer sent a reply that nothing asked for".into()));
                };
                self.credit_used -= cost;
                peer.handler.on_reply(peer.id, body);
                Ok(())
            };
            while self.reader.take(&mut deliver)? {}
            if !has_more {
                return Ok(());
            }
        }
    }

    pub fn transmit(&mut self, lane: &mut dyn Lane) -> Result<(), End> {
        let mut is_blocked = false;
        while let Some(first) = self
            .pending
            .front_mut()
            .filter(|first| !is_blocked && self.credit_used + first.cost() <= WINDOW_BYTES)
        {
            // SAFETY: the sender keeps the payload until the completion.
            let payload = unsafe { &*first.payload };
            let mut parts =
                [first.prefix.as_bytes(), &first.room[..first.length], payload].map(IoSlice::new);
            let mut rest = &mut parts[..];
            IoSlice::advance_slices(&mut rest, self.written);
            let written = if payload.len() >= LENT_FROM {
                lane.write_lending(rest)
            } else {
                lane.write(rest)
            };
            if is_bad_address(&written) && first.zeros.is_none() {
                self.queued_bytes -= first.bytes();
                first.replace_payload(self.written > 0);
                self.queued_bytes += first.bytes();
                continue;
            }
            self.written += ready(written)?.unwrap_or(0);
            self.has_sent |= self.written > 0;
            is_blocked = self.written < first.bytes();
            if let Some(sent) = (!is_blocked).then(|| self.pending.pop_front()).flatten() {
                self.written = 0;
                self.queued_bytes -= OVERHEAD + sent.bytes();
                if sent.cost() > 0 {
                    self.credit_used += sent.cost();
                    self.awaited.push_back((sent.prefix.reply_length(), sent.cost()));
                }
                if sent.room.capacity() > self.spare.capacity() {
                    self.spare = sent.room;
                }
                if let Some(complete) = sent.completion {
                    complete(sent.zeros.map_or(Ok(()), |_| Err(End::BadAddress)));
                }
            }
        }
        Ok(lane.watch(Interest { read: true, write: is_blocked })?)
    }

    pub fn purge(self, end: &End) {
        let completions = self.pending.into_iter().filter_map(|message| message.completion);
        completions.for_each(|complete| complete(Err(end.clone())));
    }

    /// Returns whether there is more to free later.
    pub fn trim(&mut self) -> bool {
        let is_reserved = Arc::strong_count(&self.reservations) > 1;
        if !is_reserved {
            self.spare.truncate(SHORT_HEADER);
            self.spare.shrink_to(SHORT_HEADER);
        }
        self.reader.0.trim() || is_reserved
    }
}
