//! Messages in a stream of bytes: each is a [`Prefix`] and a body.

use super::End;
use super::lane::{Lane, is_bad_address, ready};
use crate::api::Arriving;
use std::ptr::slice_from_raw_parts_mut;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The longest request or reply.
pub const MAX_MESSAGE: usize = 272 << 10;
/// What is read at once, unless a longer frame is known to be coming.
const READ_AHEAD: usize = 4 << 10;
/// From here on, saving a copy is worth the further read that the end of the frame then takes.
const DIVERT_FROM: usize = 16 << 10;
const WORD: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Prefix {
    length: U32,
    reply_length: U32,
}

impl Prefix {
    pub const BYTES: usize = size_of::<Self>();
    /// A caller's last frame. It has no body.
    pub const GOODBYE: Self = Self { length: U32::MAX_VALUE, reply_length: U32::MAX_VALUE };

    pub fn new(length: usize, reply_length: usize) -> Self {
        assert!(length.max(reply_length) <= MAX_MESSAGE);
        Self { length: U32::new(length as u32), reply_length: U32::new(reply_length as u32) }
    }

    pub fn reply_length(self) -> usize {
        self.reply_length.get() as usize
    }

    /// The length of the whole frame.
    fn frame_bytes(self) -> Result<usize, End> {
        let length = self.length.get() as usize;
        match length.max(self.reply_length()) {
            _ if self == Self::GOODBYE => Ok(Self::BYTES),
            ..=MAX_MESSAGE => Ok(Self::BYTES + length),
            longest => Err(End::Failed(format!("the peer sent a frame for {longest} bytes"))),
        }
    }
}

/// Bytes between a lane and their use. It grows to what is needed, and [`Self::trim`] undoes that.
#[derive(Default)]
pub struct ByteQueue {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    was_used: bool,
}

impl ByteQueue {
    pub fn data(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
    }

    /// Room behind the data, with unspecified contents, for [`Self::commit`] to add to it.
    pub fn room(&mut self, bytes: usize) -> Result<&mut [u8], End> {
        self.was_used = true;
        if self.bytes.len() < self.end + bytes {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            let needed = self.bytes.len().max(self.end + bytes);
            let no_memory = |_| End::Failed("no memory to receive a message".into());
            self.bytes.try_reserve_exact(needed - self.bytes.len()).map_err(no_memory)?;
            self.bytes.resize(needed, 0);
        }
        Ok(&mut self.bytes[self.end..][..bytes])
    }

    pub fn commit(&mut self, bytes: usize) {
        self.end += bytes;
    }

    /// Frees a large buffer that has been idle since the last call. Returns whether one remains.
    pub fn trim(&mut self) -> bool {
        let is_large = self.bytes.len() > 2 * READ_AHEAD;
        if is_large && !std::mem::take(&mut self.was_used) && self.end == 0 {
            *self = Self::default();
        }
        is_large && self.end == 0
    }
}

/// Finds the frames in what a lane delivers.
#[derive(Default)]
pub struct Reader(pub ByteQueue);

impl Reader {
    fn prefix(&self) -> Option<Prefix> {
        Prefix::read_from_prefix(self.0.data()).ok().map(|(prefix, _)| prefix)
    }

    /// Reads once, and returns whether the lane may hold more. If much of the first frame is still
    /// to come, `offer` may direct that read.
    pub fn fill(
        &mut self,
        lane: &mut dyn Lane,
        offer: impl FnOnce(&mut dyn Arriving),
    ) -> Result<bool, End> {
        let mut frame = self.prefix().map_or(Ok(0), Prefix::frame_bytes)?;
        if frame >= self.0.data().len() + DIVERT_FROM {
            let mut diversion = Diversion { reader: self, lane, frame, outcome: None };
            offer(&mut diversion);
            if let Some(outcome) = diversion.outcome {
                return outcome;
            }
            frame = diversion.frame;
        }
        // Stopping just after the next prefix keeps long frames from being moved in the buffer.
        let wanted = (frame + Prefix::BYTES).saturating_sub(self.0.data().len()).max(READ_AHEAD);
        // SAFETY: the room is the buffer's own.
        let read = count(unsafe { lane.read(self.0.room(wanted)?) })?;
        self.0.commit(read);
        Ok(read == wanted)
    }

    /// Passes the first frame to `handle`, if all of it has come. Returns whether it had.
    pub fn take(
        &mut self,
        handle: impl FnOnce(Prefix, &[u8]) -> Result<(), End>,
    ) -> Result<bool, End> {
        let Some(prefix) = self.prefix() else { return Ok(false) };
        let Some(frame) = self.0.data().get(..prefix.frame_bytes()?) else { return Ok(false) };
        handle(prefix, &frame[Prefix::BYTES..])?;
        self.0.consume(frame.len());
        Ok(true)
    }
}

/// The bytes that a read has brought, which are none if the lane would block.
fn count(read: std::io::Result<usize>) -> Result<usize, End> {
    match ready(read)? {
        Some(0) => Err(End::Failed("the peer closed the connection".into())),
        read => Ok(read.unwrap_or(0)),
    }
}

struct Diversion<'a> {
    reader: &'a mut Reader,
    lane: &'a mut dyn Lane,
    frame: usize,
    /// Whether the lane may hold more, once there has been a read.
    outcome: Option<Result<bool, End>>,
}

impl Arriving for Diversion<'_> {
    fn length(&self) -> usize {
        self.frame - Prefix::BYTES
    }

    fn start(&mut self) -> &mut [u8] {
        let buffer = &mut self.reader.0;
        &mut buffer.bytes[buffer.start + Prefix::BYTES..buffer.end]
    }

    unsafe fn divert(&mut self, head: usize, place: *mut u8) -> usize {
        let (buffer, kept) = (&mut self.reader.0, Prefix::BYTES + head);
        let (early, wanted) = (buffer.data().len() - kept, (self.frame - kept - 1) / WORD * WORD);
        // SAFETY: the place is as long as the rest of the frame, of which over a word is still to come.
        let read = unsafe {
            place.copy_from(buffer.data()[kept..].as_ptr(), early);
            self.lane.read(slice_from_raw_parts_mut(place.add(early), wanted - early))
        };
        // Copying what is read next meets the fault, and the program's handler hears of it.
        let read = (!is_bad_address(&read)).then(|| count(read));
        let filled = early + read.clone().and_then(Result::ok).unwrap_or(0);
        self.outcome = read.map(|read| read.map(|_| filled == wanted));

        let (moved, odd) = (filled - filled % WORD, filled % WORD);
        buffer.end = buffer.start + kept;
        buffer.bytes.resize(buffer.bytes.len().max(buffer.end + odd), 0);
        // SAFETY: those bytes of the place have just been written, and the buffer has room for them.
        unsafe { place.add(moved).copy_to(buffer.bytes.as_mut_ptr().add(buffer.end), odd) };
        buffer.commit(odd);
        self.frame -= moved;
        let length = U32::new((self.frame - Prefix::BYTES) as u32);
        buffer.bytes[buffer.start..][..size_of::<U32>()].copy_from_slice(length.as_bytes());
        moved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_buffer_is_freed_only_when_it_is_empty_and_has_been_idle() {
        let mut buffer = ByteQueue::default();
        buffer.room(4 * READ_AHEAD).unwrap()[0] = 7;
        assert!(buffer.trim() && !buffer.bytes.is_empty(), "it was just used");
        buffer.commit(1);
        assert!(!buffer.trim() && buffer.data() == [7]);
        buffer.consume(1);
        buffer.trim();
        assert_eq!((buffer.bytes.capacity(), buffer.trim()), (0, false));
    }
}
