//! The messages to and from one peer, without I/O. Providers complete receives in any order, and hold any number of
//! messages that have none. So frames are numbered, and a caller has only so much credit.

use crate::api::ProcessId;
use std::collections::{BTreeMap, VecDeque};
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

/// The most that a caller's requests and their replies may take, at both ends together.
const CREDIT: u64 = 512 << 10;
/// What a call takes besides its bytes.
const OVERHEAD: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u16)]
pub enum Kind {
    Request,
    /// A request that takes no credit.
    Notice,
    Reply,
    /// It only returns credit, or tries the way.
    Empty,
    /// The sender is finalizing, or answers that.
    Goodbye,
    /// The sender has given the receiver up. It counts whatever its number.
    Abort,
}

#[derive(Clone, Copy, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub from: ProcessId,
    /// A new process may have the address of an old one.
    pub to: ProcessId,
    number: u64,
    /// The cost of all the receiver's calls that have been served.
    served: u64,
    reply_length: u32,
    pub kind: Kind,
    is_last: u16,
}

#[derive(Debug, PartialEq)]
pub struct Message {
    pub kind: Kind,
    pub reply_length: usize,
    pub bytes: Vec<u8>,
}

impl Message {
    pub fn new(kind: Kind, bytes: Vec<u8>) -> Self {
        Self { kind, reply_length: 0, bytes }
    }
}

fn cost(length: usize, reply_length: usize) -> u64 {
    (OVERHEAD + length + reply_length) as u64
}

#[derive(Default)]
pub struct Stream {
    /// Each with `served` as it was then, so that no credit overtakes its reply.
    outgoing: VecDeque<(Message, u64)>,
    /// Of the first of those.
    bytes_framed: usize,
    frames_sent: u64,
    /// The costs of this side's calls, and of those among them that are served.
    spent: u64,
    returned: u64,
    /// The costs of the peer's calls that are served, and of those among them that it is being told of.
    served: u64,
    reported: u64,
    frames_received: u64,
    early: BTreeMap<u64, (Header, Vec<u8>)>,
    partial: Vec<u8>,
}

impl Stream {
    pub fn has_credit(&self, length: usize, reply_length: usize) -> bool {
        self.spent - self.returned + cost(length, reply_length) <= CREDIT
    }

    pub fn has_called(&self) -> bool {
        self.spent > 0
    }

    pub fn has_frames(&self) -> bool {
        !self.outgoing.is_empty()
    }

    pub fn push(&mut self, message: Message) {
        if message.kind == Kind::Request {
            self.spent += cost(message.bytes.len(), message.reply_length);
        }
        self.reported = self.served;
        self.outgoing.push_back((message, self.served));
    }

    /// Follows each request of the peer's.
    pub fn answer(&mut self, request: &Message, reply: Vec<u8>) {
        self.served += cost(request.bytes.len(), request.reply_length);
        if !reply.is_empty() {
            self.push(Message::new(Kind::Reply, reply));
        } else if self.served - self.reported >= CREDIT / 4 {
            self.push(Message::new(Kind::Empty, reply));
        }
    }

    /// Writes the next frame, which there must be, and returns its length.
    pub fn write_frame(&mut self, (from, to): (ProcessId, ProcessId), room: &mut [u8]) -> usize {
        let (head, body) = room.split_at_mut(size_of::<Header>());
        let (Message { kind, reply_length, ref bytes }, served) = self.outgoing[0];
        let rest = &bytes[self.bytes_framed..];
        let (length, number, reply_length) =
            (rest.len().min(body.len()), self.frames_sent, reply_length as u32);
        let is_last = u16::from(length == rest.len());
        head.copy_from_slice(
            Header { from, to, number, served, reply_length, kind, is_last }.as_bytes(),
        );
        body[..length].copy_from_slice(&rest[..length]);
        (self.frames_sent, self.bytes_framed) = (number + 1, self.bytes_framed + length);
        if is_last != 0 {
            (_, self.bytes_framed) = (self.outgoing.pop_front(), 0);
        }
        head.len() + length
    }

    /// Passes on each message that this frame completes, in their order.
    pub fn read_frame(&mut self, header: Header, body: &[u8], mut deliver: impl FnMut(Message)) {
        if header.number != self.frames_received {
            self.early.insert(header.number, (header, body.into()));
            return;
        }
        self.take(header, body, &mut deliver);
        while let Some((header, body)) = self.early.remove(&self.frames_received) {
            self.take(header, &body, &mut deliver);
        }
    }

    fn take(&mut self, header: Header, body: &[u8], deliver: &mut impl FnMut(Message)) {
        self.frames_received += 1;
        self.partial.extend_from_slice(body);
        if header.is_last != 0 {
            self.returned = header.served.min(self.spent);
            let (kind, reply_length) = (header.kind, header.reply_length as usize);
            deliver(Message { kind, reply_length, bytes: std::mem::take(&mut self.partial) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Carries all frames, shuffled.
    fn carry(from: &mut Stream, to: &mut Stream, random: &mut fastrand::Rng) -> Vec<Message> {
        let (mut frames, mut messages, mut room) = (Vec::new(), Vec::new(), [0; 4096]);
        while from.has_frames() {
            let length = from.write_frame((1, 2), &mut room);
            frames.push(room[..length].to_vec());
        }
        random.shuffle(&mut frames);
        for frame in frames {
            let (header, body) = Header::try_read_from_prefix(&frame).unwrap();
            to.read_frame(header, body, |it| messages.push(it));
        }
        messages
    }

    #[test]
    fn calls_arrive_whole_in_order_and_within_their_credit_however_frames_do() {
        let (mut caller, mut callee, mut random) =
            (Stream::default(), Stream::default(), fastrand::Rng::with_seed(1));
        // The longest that a link takes, and a long run of calls with no reply.
        let request = |index: usize| {
            let length = [0, 7, 4056, 4057, 80 << 10][index % 5];
            let reply_length = if index < 200 { [0, 16, 80 << 10][index % 3] } else { 0 };
            Message { kind: Kind::Request, reply_length, bytes: vec![index as u8; length] }
        };
        let (mut called, mut served) = (0, 0);
        while called < 400 {
            let (first, mut bytes, mut replies) = (called, 0, Vec::new());
            while let Some(it) = Some(request(called))
                .filter(|it| caller.has_credit(it.bytes.len(), it.reply_length))
            {
                (called, bytes) = (called + 1, bytes + it.bytes.len() + it.reply_length);
                caller.push(it);
            }
            assert!(called > first && bytes as u64 <= CREDIT);
            for message in carry(&mut caller, &mut callee, &mut random) {
                assert_eq!(message, request(served));
                let reply = vec![served as u8; message.reply_length];
                replies
                    .extend((!reply.is_empty()).then(|| Message::new(Kind::Reply, reply.clone())));
                callee.answer(&message, reply);
                served += 1;
            }
            let mut answers = carry(&mut callee, &mut caller, &mut random);
            answers.retain(|it| it.kind != Kind::Empty);
            assert!(served == called && answers == replies);
        }
    }
}
