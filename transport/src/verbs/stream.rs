//! A stream of bytes each way, over sends and receives.
//!
//! Each send with data takes a credit, and its immediate value gives credits back. So a peer can
//! have only a few receive slots in use, and a reader that stops makes the writer stop.

use super::queues::SLOT_BYTES;
use super::send_queue::{Operation, SendQueue};
use std::collections::VecDeque;
use std::io::{self, IoSlice, Read};

const CREDITS: u32 = 32;

#[derive(Default)]
pub struct Stream {
    credits_used: u32,
    credits_owed: u32,
    /// What was left unread when its slot had to go back. Only a reader that has stopped leaves any.
    spilled: VecDeque<u8>,
    /// What is unread in the slot that is being delivered.
    fresh: &'static [u8],
}

impl Stream {
    pub fn unread(&self) -> usize {
        self.spilled.len() + self.fresh.len()
    }

    /// Returns how many bytes it took.
    pub fn write(&mut self, queue: &mut SendQueue, parts: &[IoSlice]) -> io::Result<usize> {
        let total: usize = parts.iter().map(|part| part.len()).sum();
        let (mut rest, mut current, mut written) = (parts.iter(), &[][..], 0);
        while written < total && self.credits_used < CREDITS {
            let bytes = (total - written).min(SLOT_BYTES);
            let fill = |mut room: &mut [u8]| {
                while !room.is_empty() {
                    if current.is_empty() {
                        current = rest.next().expect("the parts add up to the total");
                    }
                    let copied = current.read(room).unwrap_or(0);
                    room = &mut room[copied..];
                }
            };
            if !self.send(queue, bytes, fill)? {
                break;
            }
            self.credits_used += 1;
            written += bytes;
        }
        queue.post().map(|()| written)
    }

    fn send(
        &mut self,
        queue: &mut SendQueue,
        bytes: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> io::Result<bool> {
        let immediate = if self.unread() == 0 { self.credits_owed } else { 0 };
        let is_sent = queue.add_copy(Operation::Send { immediate }, bytes, fill)?.is_some();
        self.credits_owed -= if is_sent { immediate } else { 0 };
        Ok(is_sent)
    }

    pub fn read(&mut self, room: &mut [u8]) -> usize {
        let (front, back) = self.spilled.as_slices();
        let mut source = front.chain(back).chain(&mut self.fresh);
        let mut filled = 0;
        while let Ok(copied @ 1..) = source.read(&mut room[filled..]) {
            filled += copied;
        }
        if filled >= self.spilled.len() {
            self.spilled = VecDeque::new();
        } else {
            self.spilled.drain(..filled);
        }
        filled
    }

    /// Sends credits by themselves, if many are owed and no data has taken them along.
    pub fn return_credits(&mut self, queue: &mut SendQueue) -> io::Result<()> {
        if self.credits_owed >= CREDITS / 2 && self.unread() == 0 {
            self.send(queue, 0, |_| {})?;
            queue.post()?;
        }
        Ok(())
    }

    /// Takes in one receive.
    ///
    /// # Safety
    /// The data must stay valid and unchanged until [`Self::spill`].
    pub unsafe fn receive(&mut self, data: &[u8], credits: u32) -> io::Result<()> {
        self.credits_owed += u32::from(!data.is_empty());
        if credits > self.credits_used || self.credits_owed > CREDITS {
            return Err(io::Error::other("the peer has miscounted its credits"));
        }
        self.credits_used -= credits;
        // SAFETY: passed on.
        self.fresh = unsafe { &*std::ptr::from_ref(data) };
        Ok(())
    }

    /// Holding on to slots instead could leave none for the credits that would free them.
    pub fn spill(&mut self) {
        self.spilled.extend(std::mem::take(&mut self.fresh));
    }
}
