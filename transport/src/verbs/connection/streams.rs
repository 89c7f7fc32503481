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
    unread: [Unread; STREAMS],
}

#[derive(Default)]
struct Unread {
    /// What was left when its slot had to go back. Only a reader that has stopped leaves any.
    spilled: VecDeque<u8>,
    /// What is left in the slot that is being delivered.
    fresh: &'static [u8],
}

impl Streams {
    pub fn unread(&self, stream: usize) -> usize {
        self.unread[stream].spilled.len() + self.unread[stream].fresh.len()
    }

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
        self.flow.own.is_paused = self.unread.each_ref().map(|it| it.spilled.len() > PAUSE_FROM);
        if self.flow.owes_header() { self.send_header(queue) } else { Ok(()) }
    }

    pub fn read(&mut self, stream: usize, room: &mut [u8]) -> usize {
        let Unread { spilled, fresh } = &mut self.unread[stream];
        let (front, back) = spilled.as_slices();
        let mut source = front.chain(back).chain(fresh);
        let mut filled = 0;
        while let Ok(copied @ 1..) = source.read(&mut room[filled..]) {
            filled += copied;
        }
        if filled >= spilled.len() {
            *spilled = VecDeque::new();
        } else {
            spilled.drain(..filled);
        }
        filled
    }

    /// Takes in one receive.
    ///
    /// # Safety
    /// The data must stay valid and unchanged until [`Self::spill`].
    pub unsafe fn receive(&mut self, header: Header, data: &[u8]) -> io::Result<()> {
        self.flow.note_received(header, !data.is_empty())?;
        if !self.flow.own.is_closed[header.stream] {
            // SAFETY: passed on.
            self.unread[header.stream].fresh = unsafe { &*std::ptr::from_ref(data) };
        }
        Ok(())
    }

    /// Holding on to slots instead could leave none for the credits that would free them.
    pub fn spill(&mut self) {
        self.unread.iter_mut().for_each(|it| it.spilled.extend(std::mem::take(&mut it.fresh)));
    }

    /// Nothing more of it is read or written here.
    pub fn close(&mut self, stream: usize) {
        (self.flow.own.is_closed[stream], self.unread[stream]) = (true, Unread::default());
    }
}
