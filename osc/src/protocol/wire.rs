//! The format of requests and replies. Both ends have the same byte order and word size.
//!
//! A request is a [`RequestHeader`] and any number of operations. Each is an [`OperationHeader`],
//! its runs, and its operand. A reply is a [`ReplyHeader`] and, for each operation that fetches, a
//! [`Status`] and the data. Operands and data are padded to whole words.

use super::Key;
use crate::reduce::{Element, MAX_SWAP, Reduction};
use crate::stats::Kind;
use ferry_ffi::Op;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const WORD: usize = 8;

/// The room in a reply for the answer to a question.
pub fn answer_bytes<T>() -> usize {
    WORD + padded(size_of::<T>())
}

pub fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(WORD)
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RequestHeader {
    pub exposure: Key,
    pub channel: Key,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct OperationHeader {
    pub action: [u8; 3],
    /// How many runs follow. With none, the bytes lie together at `offset`.
    pub runs: u8,
    pub bytes: u32,
    pub offset: usize,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ReplyHeader {
    pub channel: Key,
    /// Of the first operation that failed, as are the offset and size.
    pub status: u32,
    pub offset: usize,
    pub bytes: usize,
}

impl ReplyHeader {
    #[inline]
    pub fn done(channel: Key) -> Self {
        Self { channel, status: Status::Done as u32, offset: 0, bytes: 0 }
    }
}

/// See `control::half`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Half {
    pub number: u64,
    pub offset: usize,
    /// An address in the origin's process.
    pub origin: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// So that a reply of zeros claims nothing.
    Malformed = 0,
    Done = 1,
    OutOfRange = 2,
    NoSuchWindow = 3,
}

impl Status {
    pub fn decode(code: u64) -> Self {
        let known = [Self::Done, Self::OutOfRange, Self::NoSuchWindow];
        known.into_iter().find(|&status| status as u64 == code).unwrap_or(Self::Malformed)
    }
}

#[derive(Clone, Copy)]
pub enum Action {
    Put,
    Get,
    Accumulate(Reduction),
    GetAccumulate(Reduction),
    /// The operand is the new value and then the one to compare with.
    CompareAndSwap,
    /// Touches nothing, and fetches one byte: whether the runs are in range.
    Probe,
}

impl Action {
    #[inline]
    pub fn accumulate(reduction: Reduction, fetches: bool) -> Self {
        if fetches { Self::GetAccumulate(reduction) } else { Self::Accumulate(reduction) }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        match self {
            Self::Put => Kind::Put,
            Self::Get => Kind::Get,
            _ => Kind::Atomic,
        }
    }

    #[inline]
    pub fn is_atomic(self) -> bool {
        !matches!(self, Self::Put | Self::Get | Self::Probe)
    }

    #[inline]
    pub fn encode(self) -> [u8; 3] {
        match self {
            Self::Put => [1, 0, 0],
            Self::Get => [2, 0, 0],
            Self::Accumulate(with) => [3, with.element.code(), with.op as u8],
            Self::GetAccumulate(with) => [4, with.element.code(), with.op as u8],
            Self::CompareAndSwap => [5, 0, 0],
            Self::Probe => [6, 0, 0],
        }
    }

    #[inline]
    pub fn decode([kind, element, op]: [u8; 3]) -> Option<Self> {
        let reduction =
            || Reduction::new(Element::from_code(element)?, *Op::ALL.get(usize::from(op))?);
        Some(match kind {
            1 => Self::Put,
            2 => Self::Get,
            3 => Self::Accumulate(reduction()?),
            4 => Self::GetAccumulate(reduction()?),
            5 => Self::CompareAndSwap,
            6 => Self::Probe,
            _ => return None,
        })
    }

    /// The length of the operand, for `bytes` at the target.
    #[inline]
    pub fn operand_bytes(self, bytes: usize) -> usize {
        match self {
            Self::Put => bytes,
            Self::Accumulate(with) | Self::GetAccumulate(with) if with.has_operand() => bytes,
            Self::CompareAndSwap => 2 * bytes,
            _ => 0,
        }
    }

    /// The length of the data in the reply, for `bytes` at the target.
    #[inline]
    pub fn fetched_bytes(self, bytes: usize) -> usize {
        match self {
            Self::Put | Self::Accumulate(_) => 0,
            Self::Get | Self::GetAccumulate(_) | Self::CompareAndSwap => bytes,
            Self::Probe => 1,
        }
    }

    /// The room that it takes in the reply.
    #[inline]
    pub fn reply_bytes(self, bytes: usize) -> usize {
        match self.fetched_bytes(bytes) {
            0 => 0,
            fetched => WORD + padded(fetched),
        }
    }

    /// Operations are split only at multiples of this, so that each element stays atomic.
    #[inline]
    pub fn grain(self) -> usize {
        match self {
            Self::Accumulate(with) | Self::GetAccumulate(with) => with.element.size(),
            Self::CompareAndSwap => MAX_SWAP,
            _ => 1,
        }
    }
}
