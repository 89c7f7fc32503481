//! The side that serves requests.

use super::frame::{ByteQueue, Prefix, Reader};
use super::lane::{Interest, LENT_FROM, Lane, is_bad_address, ready};
use super::{End, Remote};
use crate::api::{Handler, Sender};
use std::io::IoSlice;
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::IntoBytes;

/// Replies are gathered up to this much before they are written.
const GATHER: usize = 32 << 10;
/// How often one event reads, so that a flood on one connection does not starve the others.
const READS_IN_TURN: usize = 16;

#[derive(Default)]
pub struct Callee {
    reader: Reader,
    replies: ByteQueue,
    is_closing: bool,
}

impl Callee {
    pub fn advance(&mut self, lane: &mut dyn Lane, peer: Remote) -> Result<(), End> {
        let mut reads = READS_IN_TURN;
        // Nothing more is read while replies are stuck, which is what bounds this side's memory.
        while self.write_replies(lane)? {
            if self.is_closing {
                return Err(End::Closed);
            }
            if self.serve(lane, peer)? {
                continue;
            }
            if reads == 0 {
                return Ok(lane.watch(Interest { read: true, write: false })?);
            }
            let is_unused = !peer.has_served.load(Relaxed) && self.reader.0.data().is_empty();
            let has_more =
                self.reader.fill(lane).map_err(|end| if is_unused { End::Closed } else { end })?;
            reads = if has_more { reads - 1 } else { 0 };
        }
        Ok(lane.watch(Interest { read: false, write: true })?)
    }

    /// Serves the requests that have come, until enough replies are gathered. Returns whether there
    /// were any.
    fn serve(&mut self, lane: &mut dyn Lane, peer: Remote) -> Result<bool, End> {
        let (mut served, from) = (false, Sender { id: peer.id, memory: None });
        let handler = peer.handler;
        while !self.is_closing && self.replies.data().len() < GATHER {
            let serve = |prefix: Prefix, request: &[u8]| {
                peer.has_served.store(true, Relaxed);
                match prefix.reply_length() {
                    _ if prefix == Prefix::GOODBYE => self.is_closing = true,
                    0 => handler.serve(from, request, &mut []),
                    length
                        if length >= GATHER
                            && reply_in_place(
                                &mut self.replies,
                                lane,
                                handler,
                                request,
                                length,
                            )? => {}
                    length => {
                        let (head, reply) =
                            self.replies.room(Prefix::BYTES + length)?.split_at_mut(Prefix::BYTES);
                        head.copy_from_slice(Prefix::new(length, 0).as_bytes());
                        handler.serve(from, request, reply);
                        self.replies.commit(Prefix::BYTES + length);
                    }
                }
                Ok(())
            };
            if !self.reader.take(serve)? {
                break;
            }
            served = true;
        }
        Ok(served)
    }

    /// Sends frames between the replies. Whatever goes wrong is found by the next event.
    pub fn send_notices(&mut self, lane: &mut dyn Lane, frames: &[u8]) -> Result<(), End> {
        self.replies.room(frames.len())?.copy_from_slice(frames);
        self.replies.commit(frames.len());
        match self.write_replies(lane)? {
            true => Ok(()),
            false => Ok(lane.watch(Interest { read: false, write: true })?),
        }
    }

    /// Returns whether all are written.
    fn write_replies(&mut self, lane: &mut dyn Lane) -> Result<bool, End> {
        if !self.replies.data().is_empty() {
            let written = ready(lane.write(&[IoSlice::new(self.replies.data())]))?;
            self.replies.consume(written.unwrap_or(0));
        }
        Ok(self.replies.data().is_empty())
    }

    /// Returns whether there is more to free later.
    pub fn trim(&mut self) -> bool {
        self.reader.0.trim() | self.replies.trim()
    }
}

/// Sends a reply from where it lies, behind the gathered ones, and copies only what the lane does not
/// take. Returns false if the handler has no such reply.
fn reply_in_place(
    replies: &mut ByteQueue,
    lane: &mut dyn Lane,
    handler: &dyn Handler,
    request: &[u8],
    length: usize,
) -> Result<bool, End> {
    let mut send = |head: &[u8], body: &[u8]| {
        let prefix = Prefix::new(length, 0);
        let (gathered, parts) = (replies.data(), [prefix.as_bytes(), head, body]);
        let all = [gathered, parts[0], head, body].map(IoSlice::new);
        let written =
            if body.len() >= LENT_FROM { lane.write_lending(&all) } else { lane.write(&all) };
        // The copy below then meets the fault, and the program's handler hears of it.
        let mut taken = if is_bad_address(&written) { 0 } else { ready(written)?.unwrap_or(0) };
        let mut pass = |bytes: usize| {
            let passed = taken.min(bytes);
            taken -= passed;
            passed
        };
        replies.consume(pass(gathered.len()));
        for rest in parts.map(|part| &part[pass(part.len())..]) {
            replies.room(rest.len())?.copy_from_slice(rest);
            replies.commit(rest.len());
        }
        Ok(())
    };
    let mut outcome = Ok(());
    let served =
        handler.serve_in_place(request, length, &mut |head, body| outcome = send(head, body));
    outcome.map(|()| served.is_some())
}
