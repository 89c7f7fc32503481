//! Control messages: what an origin asks of a target besides moving data.

use super::wire::{OperationHeader, RequestHeader, WindowId};
use crate::shared::{GateAnswer, GateCommand, Signal};
use ferry_ffi::LockKind;
use ferry_transport::api::{Direction, Link};
use std::io::Write;
use std::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// It travels as an operation does, in order with the others.
#[derive(Clone, Copy, Debug)]
pub enum Command {
    /// Asks for the lock, or whether its turn has come. It fetches one byte: a [`LockReply`].
    ///
    /// The caller asks again until it has, as it would poll a mapped lock. So the ranks that do map
    /// the lock need not wake anyone when they release it.
    Lock(LockKind),
    Unlock,
    /// For the gate of the target's host. It fetches a [`GateReply`].
    Gate(GateCommand),
    Signal(Signal),
    /// Asks, for `rank`, for the key to the memory around an offset. It fetches a `KeyGrant`.
    RequestKey {
        rank: u32,
        offset: usize,
    },
    /// The same for the word of a lock that NICs work.
    RequestLockKey,
    /// Takes back the key to the sender's memory from `start`.
    RevokeKey {
        start: usize,
    },
    /// Offers the target its share of a long copy. A `SplitOffer` follows.
    SplitCopy(Direction),
    /// Touches nothing, and fetches one byte: whether the runs that follow are in range.
    CheckRange,
    /// For the race checker. That many bytes follow.
    Note {
        bytes: u32,
    },
    /// Fetches one byte, which shows that the earlier requests have been served.
    Ping,
    /// Fetches the target's `RankStatus` towards `rank`.
    Inspect {
        rank: u32,
    },
}

/// See `shared::split_copy`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SplitOffer {
    pub number: u64,
    pub offset: usize,
    /// An address in the origin's process.
    pub origin: usize,
    pub bytes: usize,
    /// The length of each chunk but the last.
    pub chunk: usize,
}

impl SplitOffer {
    /// Nothing depends on an offer, so it is dropped if there is no room.
    pub fn send(&self, link: &dyn Link, window: WindowId, direction: Direction) {
        let header = RequestHeader { window, origin: 0 };
        let command = Command::SplitCopy(direction).encode();
        let parts = [header.as_bytes(), command.as_bytes(), self.as_bytes()];
        let mut fill = |mut room: &mut [u8]| parts.iter().for_each(|part| _ = room.write(part));
        _ = link.try_call(parts.iter().map(|part| part.len()).sum(), 0, &mut fill, None);
    }

    /// The bytes of each chunk.
    pub fn chunks(&self) -> impl DoubleEndedIterator<Item = Range<usize>> + ExactSizeIterator {
        let starts = (0..self.bytes).step_by(self.chunk.max(1));
        starts.map(|start| start..start + self.chunk.min(self.bytes - start))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockReply {
    /// So that a reply of zeros claims nothing.
    Never = 0,
    NotYet = 1,
    Granted = 2,
}

/// A gate's answer on the wire. Zero says that the target is still creating the window.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct GateReply(u32);

impl GateReply {
    pub fn new(answer: Option<GateAnswer>) -> Self {
        Self(match answer {
            None => 0,
            Some(GateAnswer::Done) => 1,
            Some(GateAnswer::LaterEntries) => 2,
            Some(GateAnswer::EarlierEntries) => 3,
            Some(GateAnswer::ClaimedBy(rank)) => rank.map_or(4, |rank| rank + 5),
        })
    }

    pub fn answer(self) -> Option<GateAnswer> {
        Some(match self.0 {
            0 => return None,
            1 => GateAnswer::Done,
            2 => GateAnswer::LaterEntries,
            3 => GateAnswer::EarlierEntries,
            code => GateAnswer::ClaimedBy(code.checked_sub(5)),
        })
    }
}

impl Command {
    /// Lower numbers are actions.
    const FIRST_CODE: u8 = 16;

    pub fn encode(self) -> OperationHeader {
        let (code, detail, bytes, offset) = match self {
            Self::Lock(LockKind::Shared) => (0, 0, 0, 0),
            Self::Lock(LockKind::Exclusive) => (1, 0, 0, 0),
            Self::Unlock => (2, 0, 0, 0),
            Self::Signal(Signal::Completed) => (3, 0, 0, 0),
            Self::Signal(Signal::Posted { rank }) => (4, 0, rank, 0),
            Self::Signal(Signal::Arrived { round, barrier, lost }) => {
                (5, round, barrier, lost.map_or(0, |rank| rank as usize + 1))
            }
            Self::CheckRange => (6, 0, 0, 0),
            Self::RequestKey { rank, offset } => (8, 0, rank, offset),
            Self::RequestLockKey => (9, 0, 0, 0),
            Self::RevokeKey { start } => (10, 0, 0, start),
            Self::SplitCopy(Direction::Put) => (11, 0, 0, 0),
            Self::SplitCopy(Direction::Get) => (12, 0, 0, 0),
            Self::Gate(GateCommand::Claim { by, from }) => {
                (13, 0, by, from.map_or(0, |rank| rank as usize + 1))
            }
            Self::Gate(GateCommand::Close(side)) => (14, side.into(), 0, 0),
            Self::Gate(GateCommand::Reopen(side)) => (15, side.into(), 0, 0),
            Self::Gate(GateCommand::Watch(side)) => (16, side.into(), 0, 0),
            Self::Gate(GateCommand::Turn(side)) => (17, side.into(), 0, 0),
            Self::Note { bytes } => (18, 0, bytes, 0),
            Self::Ping => (19, 0, 0, 0),
            Self::Inspect { rank } => (20, 0, rank, 0),
        };
        OperationHeader { action: [Self::FIRST_CODE + code, detail, 0], has_runs: 0, bytes, offset }
    }

    /// `None` for an action, and for a command that does not fit a window of `ranks`.
    pub fn decode(header: &OperationHeader, ranks: usize) -> Option<Self> {
        let &OperationHeader { action: [code, detail, _], bytes, offset, .. } = header;
        Some(match code.checked_sub(Self::FIRST_CODE)? {
            0 => Self::Lock(LockKind::Shared),
            1 => Self::Lock(LockKind::Exclusive),
            2 => Self::Unlock,
            3 => Self::Signal(Signal::Completed),
            4 if (bytes as usize) < ranks => Self::Signal(Signal::Posted { rank: bytes }),
            5 if 1_usize.checked_shl(detail.into()).unwrap_or(0).wrapping_sub(1) < ranks - 1
                && offset <= ranks =>
            {
                Self::Signal(Signal::Arrived {
                    round: detail,
                    barrier: bytes,
                    lost: (offset as u32).checked_sub(1),
                })
            }
            6 => Self::CheckRange,
            8 if (bytes as usize) < ranks => Self::RequestKey { rank: bytes, offset },
            9 => Self::RequestLockKey,
            10 => Self::RevokeKey { start: offset },
            11 => Self::SplitCopy(Direction::Put),
            12 => Self::SplitCopy(Direction::Get),
            13 if (bytes as usize) < ranks && offset <= ranks => {
                Self::Gate(GateCommand::Claim { by: bytes, from: (offset as u32).checked_sub(1) })
            }
            14 => Self::Gate(GateCommand::Close(detail != 0)),
            15 => Self::Gate(GateCommand::Reopen(detail != 0)),
            16 => Self::Gate(GateCommand::Watch(detail != 0)),
            17 => Self::Gate(GateCommand::Turn(detail != 0)),
            18 => Self::Note { bytes },
            19 => Self::Ping,
            20 if (bytes as usize) < ranks => Self::Inspect { rank: bytes },
            _ => return None,
        })
    }
}
