//! Messages in a stream of bytes: each is a [`Prefix`] and a body.

use super::End;
use super::lane::{Lane, ready};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The longest request or reply.
pub const MAX_MESSAGE: usize = 272 << 10;
/// What is read at once, unless a longer frame is known to be coming.
const READ_AHEAD: usize = 4 << 10;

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

    /// Of a request that the callee sends. A reply's has no reply length.
    pub fn of_notice(length: usize) -> Self {
        Self::new(length, 1)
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

    /// Reads once, and returns whether the lane may hold more.
    pub fn fill(&mut self, lane: &mut dyn Lane) -> Result<bool, End> {
        let frame = self.prefix().map_or(Ok(0), Prefix::frame_bytes)?;
        // Stopping just after the next prefix keeps long frames from being moved in the buffer.
        let wanted = (frame + Prefix::BYTES).saturating_sub(self.0.data().len()).max(READ_AHEAD);
        let read = match ready(lane.read(self.0.room(wanted)?))? {
            Some(0) => return Err(End::Failed("the peer closed the connection".into())),
            read => read.unwrap_or(0),
        };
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
