//! Two streams of bytes each way, over the sends and receives of one queue pair.

use super::flow::{Flow, Header, STREAMS};
use crate::verbs::port::sizes::SLOT_BYTES;
use crate::verbs::queues::sends::{Operation, SendQueue};
use std::collections::VecDeque;
use std::io::{self, IoSlice, Read};

/// A stream is paused while more than this is unread.
const PAUSE_FROM: usize = 64 << 10;

#[derive(Default)]
pub struct Streams {
    pub flow: Flow,
    /// Holding on to the slots instead could leave none for the credits that would free them.
    pub unread: [VecDeque<u8>; STREAMS],
}

impl Streams {
    /// Returns how many bytes it took.
    pub fn write(
        &mut self,
        queue: &mut SendQueue,
        stream: usize,
        parts: &[IoSlice],
    ) -> io::Result<usize> {
        let total: usize = parts.iter().map(|part| part.len()).sum();
        let longest = SLOT_BYTES.min(queue.pair.domain.sizes.longest_message);
        let (mut rest, mut current, mut written) = (parts.iter(), &[][..], 0);
        while written < total && self.flow.may_send(stream) {
            let bytes = (total - written).min(longest);
            let fill = |mut room: &mut [u8]| {
                while !room.is_empty() {
                    if current.is_empty() {
                        current = rest.next().expect("the parts add up to the total");
                    }
                    let copied = current.read(room).unwrap_or(0);
                    room = &mut room[copied..];
                }
            };
            if !self.send(queue, stream, bytes, fill)? {
                break;
            }
            written += bytes;
        }
        queue.post().map(|()| written)
    }

    fn send(
        &mut self,
        queue: &mut SendQueue,
        stream: usize,
        bytes: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> io::Result<bool> {
        let immediate = self.flow.header(stream).encode();
        let is_sent = queue.add_copy(Operation::Send { immediate }, bytes, fill)?.is_some();
        if is_sent {
            self.flow.note_sent(bytes > 0);
        }
        Ok(is_sent)
    }

    /// Sends a header by itself, unless the queue is full.
    pub fn send_header(&mut self, queue: &mut SendQueue) -> io::Result<()> {
        self.send(queue, 0, 0, |_| {})?;
        queue.post()
    }

    /// The same if the peer needs one.
    pub fn update_peer(&mut self, queue: &mut SendQueue) -> io::Result<()> {
        self.flow.own.is_paused = self.unread.each_ref().map(|it| it.len() > PAUSE_FROM);
        if self.flow.owes_header() { self.send_header(queue) } else { Ok(()) }
    }

    pub fn read(&mut self, stream: usize, room: &mut [u8]) -> usize {
        let unread = &mut self.unread[stream];
        let bytes = room.len().min(unread.len());
        // It fails only for more than there is.
        _ = unread.read_exact(&mut room[..bytes]);
        if unread.is_empty() {
            *unread = VecDeque::new();
        }
        bytes
    }

    /// Takes in one receive.
    pub fn receive(&mut self, header: Header, data: &[u8]) -> io::Result<()> {
        self.flow.note_received(header, !data.is_empty())?;
        if !self.flow.own.is_closed[header.stream] {
            self.unread[header.stream].extend(data);
        }
        Ok(())
    }

    /// Nothing more of it is read or written here.
    pub fn close(&mut self, stream: usize) {
        (self.flow.own.is_closed[stream], self.unread[stream]) = (true, VecDeque::new());
    }
}
