//! What an origin is waiting for, and what it does with each reply.

use super::Ticket;
use super::backlog::Completion;
use crate::memory::layout::{RunList, unpack};
use crate::message::wire::{ReplyHeader, Status, WORD, padded, split_off};
use ferry_ffi::{Error, error};
use std::collections::VecDeque;
use zerocopy::FromBytes;

/// Where the data of one operation goes. The runs are copied out, since the user may free the
/// datatype before the data comes.
pub struct Fetch {
    bytes: usize,
    destination: RunList,
}

impl Fetch {
    /// # Safety
    /// The runs must hold `bytes`, and stay writable until the fetch is answered or abandoned.
    #[inline(always)]
    pub unsafe fn new(bytes: usize, destination: RunList) -> Self {
        Self { bytes, destination }
    }
}

#[derive(Default)]
pub struct Inbound {
    /// In the order of their operations.
    pub fetches: VecDeque<Fetch>,
    /// In the order of their tickets.
    pub requests: VecDeque<(Ticket, Completion)>,
    /// The first that no call has reported yet.
    pub error: Option<Error>,
}

impl Inbound {
    /// Delivers the data of one reply from `rank`.
    pub fn receive(&mut self, rank: usize, header: &ReplyHeader, mut results: &[u8]) {
        while !results.is_empty() && self.deliver(&mut results).is_some() {}
        let error = match Status::from_repr(header.status as usize).unwrap_or(Status::Malformed) {
            Status::Done if results.is_empty() => return,
            Status::OutOfRange if results.is_empty() => {
                out_of_range(rank, header.offset, header.bytes)
            }
            Status::DeviceFailed => error!(Other, "rank {rank} could not access its GPU memory"),
            Status::NoSuchWindow => error!(Other, "rank {rank} no longer has the window"),
            _ => error!(Intern, "rank {rank} and this one misunderstood each other"),
        };
        self.error.get_or_insert(error);
    }

    fn deliver(&mut self, results: &mut &[u8]) -> Option<()> {
        let Fetch { bytes, destination } = self.fetches.pop_front()?;
        let status = u64::read_from_bytes(split_off(results, WORD)?).ok()?;
        let data = split_off(results, padded(bytes))?;
        if status == Status::Done as u64 {
            // SAFETY: see `Fetch::new`.
            unsafe { unpack(&data[..bytes], &destination) };
        }
        Some(())
    }
}

pub fn out_of_range(rank: usize, offset: usize, bytes: usize) -> Error {
    error!(
        RmaRange,
        "an access of {bytes} bytes at displacement {offset} ({offset:#x}) is outside the memory that \
         rank {rank} has attached"
    )
}

pub fn lost(rank: usize, cause: &str) -> Error {
    error!(Other, "rank {rank} is lost: {cause}")
}
