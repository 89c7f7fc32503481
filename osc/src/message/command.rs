//! Control messages: what an origin asks of a target besides moving data.

use super::observer::ANSWER_BYTES;
use super::wire::{COMMAND, RequestHeader, WindowId, padded, split_off};
use crate::shared::{GateCommand, Signal};
use ferry_ffi::LockKind;
use ferry_transport::api::{Direction, Full, Link, ProcessId, Providers};
use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::ops::Range;
use zerocopy::IntoBytes;

/// It travels as an operation does, in order with the others.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Command<'a> {
    /// Asks for the lock, for the sender's part of the window. [`Command::LockReply`] answers it, so a
    /// waiter hears nothing until there is news.
    Lock(LockKind, WindowId),
    LockReply(LockReply),
    /// Has the target look at its lock, which has changed, or whose holdoff may have ended.
    AdvanceLock,
    Unlock,
    /// For the gate of the target's host. It fetches a `GateAnswer`, unless the target is still creating the
    /// window.
    Gate(GateCommand),
    Signal(Signal),
    /// Asks, for `rank`, for the key to the memory around an offset. It fetches a `Grant`, if it `is_awaited`.
    RequestKey {
        rank: usize,
        offset: usize,
        is_awaited: bool,
    },
    /// Fetches the key to the word of a lock that NICs work.
    RequestLockKey,
    /// Takes back the key to the sender's memory from that offset.
    RevokeKey(usize),
    /// Offers the target its share of a long copy.
    SplitCopy(SplitOffer),
    /// Touches nothing, and fetches whether those encoded runs are in range.
    CheckRange(&'a [u8]),
    /// For a tool.
    Note(&'a [u8]),
    /// The same, and fetches the tool's answer.
    Question(&'a [u8]),
    /// Fetches nothing but a reply, which shows that the earlier requests have been served.
    Ping,
    /// Fetches the target's `RankStatus` towards that rank, if it watches waits.
    Inspect(usize),
}

/// See `shared::split_copy`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SplitOffer {
    pub number: u64,
    pub direction: Direction,
    pub offset: usize,
    /// An address in the origin's process.
    pub origin: usize,
    pub bytes: usize,
    /// The length of each chunk but the last.
    pub chunk: usize,
}

impl SplitOffer {
    /// The bytes of each chunk.
    pub fn chunks(&self) -> impl DoubleEndedIterator<Item = Range<usize>> + ExactSizeIterator {
        let starts = (0..self.bytes).step_by(self.chunk.max(1));
        starts.map(|start| start..start + self.chunk.min(self.bytes - start))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockReply {
    Granted,
    Never,
    /// Another reply follows, when a holdoff ends. The target has no fine timer, so the origin has it look again.
    AfterHoldoff,
}

impl<'a> Command<'a> {
    /// In a request.
    pub fn bytes(&self) -> usize {
        padded(1 + postcard::serialize_with_flavor(self, Size::default()).unwrap_or(0))
    }

    /// The room for its answer.
    pub fn answer_bytes(&self) -> usize {
        match self {
            Self::Gate(_) | Self::CheckRange(_) | Self::Ping => 8,
            Self::RequestKey { is_awaited: true, .. } | Self::RequestLockKey => 64,
            Self::Inspect(_) => 512,
            // And its length.
            Self::Question(_) => ANSWER_BYTES + 8,
            _ => 0,
        }
    }

    pub fn write(&self, room: &mut [u8]) {
        room[0] = COMMAND;
        postcard::to_slice(self, &mut room[1..]).expect("the room is of its length");
    }

    /// Splits it off `rest`. `None` if it does not fit a window of `ranks`.
    pub fn read(rest: &mut &'a [u8], ranks: usize) -> Option<Self> {
        let (command, after) = postcard::take_from_bytes(rest.get(1..)?).ok()?;
        split_off(rest, padded(rest.len() - after.len()))?;
        let is_rank = |rank: Option<u32>| rank.is_none_or(|rank| (rank as usize) < ranks);
        let fits = match command {
            Self::Signal(Signal::Posted { rank } | Signal::Completed { rank }) => {
                is_rank(Some(rank))
            }
            Self::Signal(Signal::Arrived { round, lost, .. }) => {
                u32::from(round) < ranks.next_power_of_two().ilog2() && is_rank(lost)
            }
            Self::Gate(GateCommand::Claim { by, from }) => is_rank(Some(by)) && is_rank(from),
            Self::RequestKey { rank, .. } | Self::Inspect(rank) => rank < ranks,
            _ => true,
        };
        fits.then_some(command)
    }

    /// As a request of its own, for no reply.
    fn to_request(self, window: WindowId) -> SmallVec<[u8; 64]> {
        let mut request = SmallVec::from_slice(RequestHeader { window, origin: 0 }.as_bytes());
        request.resize(size_of::<RequestHeader>() + self.bytes(), 0);
        self.write(&mut request[size_of::<RequestHeader>()..]);
        request
    }

    /// Sends it by itself, with no reply. It is served before whatever this process sends on the link later.
    pub fn try_send(self, link: &dyn Link, window: WindowId) -> Result<(), Full> {
        link.try_call_with(&self.to_request(window), 0)
    }

    /// Sends it to another host by [`Provider::notify`](ferry_transport::api::Provider::notify).
    pub fn notify(self, providers: &Providers, (process, window): (ProcessId, WindowId)) -> bool {
        providers.remote.get().is_some_and(|it| it.notify(process, &self.to_request(window)))
    }
}
