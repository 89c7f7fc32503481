//! What a channel is waiting for, and what it does with each reply.

use super::Ticket;
use super::wire::{ReplyHeader, Status, WORD, padded};
use crate::layout::{Cursor, Run, copy, zip};
use ferry_ffi::{Error, Request, Result, error};
use smallvec::SmallVec;
use std::collections::VecDeque;
use zerocopy::FromBytes;

/// Where the data of one operation goes. The runs are copied out, since the user may free the
/// datatype before the data comes.
pub struct Fetch {
    pub bytes: usize,
    pub destination: SmallVec<[Run; 1]>,
}

#[derive(Default)]
pub struct Inbound {
    /// In the order of their operations.
    pub fetches: VecDeque<Fetch>,
    /// In the order of their tickets.
    pub requests: VecDeque<(Ticket, Request)>,
    /// The first failure that no call has reported yet.
    pub fault: Option<Error>,
}

impl Inbound {
    /// Delivers the data of one reply from `rank`.
    pub fn receive(&mut self, rank: usize, header: &ReplyHeader, mut results: &[u8]) {
        let mut status = Status::decode(header.status.into());
        while !results.is_empty() && self.deliver(&mut results).is_some() {}
        if !results.is_empty() {
            status = Status::Malformed;
        }
        if let Err(fault) = outcome(status, rank, header.offset, header.bytes) {
            self.fault.get_or_insert(fault);
        }
    }

    fn deliver(&mut self, results: &mut &[u8]) -> Option<()> {
        let Fetch { bytes, destination } = self.fetches.pop_front()?;
        let status = u64::read_from_bytes(results.split_off(..WORD)?).ok()?;
        let data = results.split_off(..padded(bytes))?;
        if Status::decode(status) == Status::Done {
            let mut from = Cursor::contiguous(data.as_ptr() as usize, bytes);
            let mut to = Cursor::new(destination.iter().copied());
            // SAFETY: the data has that length, and the user keeps the buffer until it has come.
            zip(&mut to, &mut from, bytes, |blocks| unsafe { copy(blocks) });
        }
        Some(())
    }
}

pub fn outcome(status: Status, rank: usize, offset: usize, bytes: usize) -> Result {
    match status {
        Status::Done => Ok(()),
        Status::OutOfRange => Err(error!(
            RmaRange,
            "an access of {bytes} bytes at displacement {offset} ({offset:#x}) is outside the memory \
             that rank {rank} has attached"
        )),
        Status::NoSuchWindow => Err(error!(Other, "rank {rank} no longer has the window")),
        Status::Malformed => {
            Err(error!(Intern, "rank {rank} and this one misunderstood each other"))
        }
    }
}

pub fn lost(rank: usize, cause: &str) -> Error {
    error!(Other, "rank {rank} is lost: {cause}")
}
