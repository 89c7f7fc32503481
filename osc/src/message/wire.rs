//! The format of requests and replies. Both ends have the same byte order and word size.
//!
//! A request is a [`RequestHeader`] and any number of operations. Each is an [`OperationHeader`],
//! its runs, and its operand; or else [`COMMAND`] and a command. A reply is a [`ReplyHeader`] and, for each operation that fetches, a
//! [`Status`] and the data. Operands and data are padded to whole words.

use crate::memory::layout::{EncodedRuns, RunEncoder};
use crate::memory::reduce::{Element, Reduction};
use crate::memory::{Action, Op};
use ferry_ffi::ReduceOp;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Both name something of one process. They count up, so a late message finds nothing.
pub type WindowId = u32;
pub type OriginId = u32;

pub const WORD: usize = 8;
/// In the place of the first byte of an action.
pub const COMMAND: u8 = 6;

/// The room that fetching `bytes` takes in a reply.
pub fn result_bytes(bytes: usize) -> usize {
    WORD + padded(bytes)
}

pub fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(WORD)
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RequestHeader {
    pub window: WindowId,
    pub origin: OriginId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct OperationHeader {
    pub action: [u8; 3],
    /// If zero, the bytes lie together at `offset`. If not, that is the length of the runs that follow.
    pub has_runs: u8,
    pub bytes: u32,
    pub offset: usize,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ReplyHeader {
    pub origin: OriginId,
    /// Of the first operation that failed, as are the offset and size.
    pub status: u32,
    pub offset: usize,
    pub bytes: usize,
}

impl ReplyHeader {
    pub fn done(origin: OriginId) -> Self {
        Self { origin, status: Status::Done as u32, offset: 0, bytes: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
pub enum Status {
    /// So that a reply of zeros claims nothing.
    Malformed = 0,
    Done = 1,
    OutOfRange = 2,
    NoSuchWindow = 3,
    /// The runtime could not copy to or from the GPU.
    DeviceFailed = 4,
}

impl OperationHeader {
    pub const BYTES: usize = size_of::<Self>();

    pub fn new(action: Action, offset: usize, bytes: usize) -> Self {
        let action = match action {
            Action::Put => [1, 0, 0],
            Action::Get => [2, 0, 0],
            Action::Accumulate(with) => [3, with.element.code(), with.op as u8],
            Action::GetAccumulate(with) => [4, with.element.code(), with.op as u8],
            Action::CompareAndSwap => [5, 0, 0],
        };
        Self { action, has_runs: 0, bytes: bytes as u32, offset }
    }

    pub fn with_runs(self, runs: &RunEncoder) -> Self {
        Self { has_runs: 1, offset: runs.as_bytes().len(), ..self }
    }

    /// Splits its runs off `rest`.
    #[inline(always)]
    pub fn split_runs<'a>(&self, rest: &mut &'a [u8]) -> Option<EncodedRuns<'a>> {
        split_off(rest, if self.has_runs == 0 { 0 } else { self.offset }).map(EncodedRuns::new)
    }

    pub fn action(&self) -> Option<Action> {
        let [kind, element, op] = self.action;
        let reduction =
            || Reduction::new(Element::from_code(element)?, *ReduceOp::ALL.get(usize::from(op))?);
        Some(match kind {
            1 => Action::Put,
            2 => Action::Get,
            3 => Action::Accumulate(reduction()?),
            4 => Action::GetAccumulate(reduction()?),
            5 => Action::CompareAndSwap,
            _ => return None,
        })
    }
}

/// The length of the operand, for `bytes` at the target. That of a compare-and-swap is the new value
/// and then the expected one.
#[inline(always)]
pub fn operand_bytes(action: Action, bytes: usize) -> usize {
    match action {
        Action::CompareAndSwap => 2 * bytes,
        _ if action.has_operand() => bytes,
        _ => 0,
    }
}

/// The room that it takes in the reply.
#[inline(always)]
pub fn reply_bytes(action: Action, bytes: usize) -> usize {
    if action.fetches() { result_bytes(bytes) } else { 0 }
}

/// The operation of a request, at offset zero so far. Splits its operand off `rest`, and takes its
/// result from the front of `results`.
#[inline(always)]
pub fn decode_op(
    header: &OperationHeader,
    rest: &mut &[u8],
    results: &mut [u8],
) -> Option<Op<usize>> {
    let (action, bytes) = (header.action()?, header.bytes as usize);
    let operand = split_off(rest, padded(operand_bytes(action, bytes)))?.as_ptr() as usize;
    let result = results.get_mut(..reply_bytes(action, bytes))?.as_mut_ptr() as usize + WORD;
    // The origin has cut the operation where it may be cut.
    let op = Op::dense(action, 0, bytes, operand, result);
    Some(Op { record: Some(bytes), compare: operand + bytes, ..op })
}

/// Takes that many bytes from the front of `rest`, if it has them.
#[inline(always)]
pub fn split_off<'a>(rest: &mut &'a [u8], bytes: usize) -> Option<&'a [u8]> {
    let front;
    (front, *rest) = rest.split_at_checked(bytes)?;
    Some(front)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swap_carries_two_values_a_put_one_and_a_get_none() {
        let actions = [Action::CompareAndSwap, Action::Put, Action::Get];
        assert_eq!(actions.map(|action| operand_bytes(action, 16)), [32, 16, 0]);
    }
}
