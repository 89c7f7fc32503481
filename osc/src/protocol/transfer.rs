//! Cuts an operation of any size and layout into pieces that each fit a request.

use super::channel::Writer;
use super::inbound::{Fetch, outcome};
use super::wire::{Action, OperationHeader, Status, padded};
use super::{Channel, Patience, Switchboard};
use crate::layout::{Cursor, Run, Runs, copy, copy_bytes, zip};
use ferry_ffi::Result;
use smallvec::SmallVec;
use std::iter::once;
use std::ops::Range;
use std::sync::Arc;
use zerocopy::IntoBytes;

/// Short enough that the target works on one piece while the origin writes the next.
const PIECE: usize = 16 << 10;
/// A piece ends at the first element boundary after this many runs.
const RUNS_IN_PIECE: usize = 128;

type RunList = SmallVec<[Run; 1]>;

/// An operation on `bytes` of a target. The cursors that its action does not use may be anything.
pub struct Transfer<T, O, R> {
    pub action: Action,
    pub bytes: usize,
    /// In window offsets.
    pub target: Cursor<T>,
    pub origin: Cursor<O>,
    pub result: Cursor<R>,
}

impl<T: Runs, O: Runs, R: Runs> Transfer<T, O, R> {
    /// Whether it travels whole, so that the target's own range check comes before any write.
    #[inline]
    pub fn is_one_piece(&self) -> bool {
        next_piece(&mut self.target.clone(), self.action, self.bytes).1 == self.bytes
    }

    /// Returns once the operand has been copied.
    ///
    /// # Safety
    /// The origin must be readable now, and the result writable until the fetch is complete.
    #[inline]
    pub unsafe fn issue<P: Patience>(mut self, channel: &Arc<Channel>, switchboard: &Switchboard) {
        let mut writer = channel.writer(switchboard);
        while self.bytes > 0 {
            let (runs, bytes) = next_piece(&mut self.target, self.action, self.bytes);
            // SAFETY: passed on.
            unsafe {
                add::<P>(&mut writer, self.action, &runs, bytes, &mut self.origin, &mut self.result)
            };
            self.bytes -= bytes;
        }
    }
}

#[inline]
fn next_piece(target: &mut Cursor<impl Runs>, action: Action, left: usize) -> (RunList, usize) {
    let limit = if left <= PIECE { left } else { PIECE - PIECE % action.grain() };
    let (mut runs, mut bytes) = (RunList::new(), 0);
    while bytes < limit && (runs.len() < RUNS_IN_PIECE || bytes % action.grain() != 0) {
        let room = match runs.len() < RUNS_IN_PIECE {
            true => limit - bytes,
            false => bytes.next_multiple_of(action.grain()) - bytes,
        };
        let run = target.take(room);
        bytes += run.bytes();
        runs.push(run);
    }
    (runs, bytes)
}

/// # Safety
/// As for [`Transfer::issue`].
#[inline]
unsafe fn add<P: Patience>(
    writer: &mut Writer,
    action: Action,
    runs: &[Run],
    bytes: usize,
    origin: &mut Cursor<impl Runs>,
    result: &mut Cursor<impl Runs>,
) {
    let (offset, runs) = match runs {
        [only] if only.length == bytes => (only.start, &[][..]),
        _ => (0, runs),
    };
    let header = OperationHeader {
        action: action.encode(),
        runs: runs.len() as u8,
        bytes: bytes as u32,
        offset,
    };
    let (operand_bytes, fetched_bytes) = (action.operand_bytes(bytes), action.fetched_bytes(bytes));
    let fetch = (fetched_bytes > 0).then(|| {
        let (mut destination, mut left) = (RunList::new(), fetched_bytes);
        while left > 0 {
            let run = result.take(left);
            left -= run.bytes();
            destination.push(run);
        }
        Fetch { bytes: fetched_bytes, destination }
    });
    let length = size_of_val(&header) + size_of_val(runs) + padded(operand_bytes);
    writer.add::<P>(length, action.reply_bytes(bytes), fetch, |operation| {
        let (head, rest) = operation.split_at_mut(size_of_val(&header));
        let (list, operand) = rest.split_at_mut(size_of_val(runs));
        head.copy_from_slice(header.as_bytes());
        if !runs.is_empty() {
            list.copy_from_slice(runs.as_bytes());
        }
        let mut operand = Cursor::contiguous(operand.as_mut_ptr() as usize, operand_bytes);
        // SAFETY: the operand has that much room, and the caller vouches for the origin.
        zip(&mut operand, origin, operand_bytes, |blocks| unsafe { copy(blocks) });
    });
}

impl Channel {
    /// The most bytes that [`Self::issue_short`] takes.
    pub const SHORT: usize = PIECE;

    /// [`Transfer::issue`], for an operation whose bytes lie together on every side.
    ///
    /// # Safety
    /// The same.
    #[inline(always)]
    pub unsafe fn issue_short<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        action: Action,
        target: Range<usize>,
        origin: usize,
        result: usize,
    ) {
        const HEADER: usize = size_of::<OperationHeader>();
        let (offset, bytes) = (target.start, target.len());
        let header =
            OperationHeader { action: action.encode(), runs: 0, bytes: bytes as u32, offset };
        let (operand_bytes, reply_bytes) = (action.operand_bytes(bytes), action.reply_bytes(bytes));
        let fetch = (reply_bytes > 0)
            .then(|| Fetch { bytes, destination: [Run::contiguous(result, bytes)].into() });
        self.writer(switchboard).add::<P>(
            HEADER + padded(operand_bytes),
            reply_bytes,
            fetch,
            |operation| {
                let (head, operand) = operation.split_at_mut(HEADER);
                head.copy_from_slice(header.as_bytes());
                // SAFETY: the operand has that much room, and the caller vouches for the origin.
                unsafe { copy_bytes(operand.as_mut_ptr() as usize, origin, operand_bytes) };
            },
        );
    }

    /// Asks the target whether `bytes` in `runs`, which lie within `span`, are all attached.
    pub fn check_range<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        span: Range<usize>,
        runs: impl Runs,
        bytes: usize,
    ) -> Result {
        let start = runs.clone().next().map_or(span.start, |run| run.start);
        let covered = self.probe::<P>(switchboard, once(Run::contiguous(span.start, span.len())))
            || (span.len() != bytes && self.probe::<P>(switchboard, runs));
        outcome(if covered { Status::Done } else { Status::OutOfRange }, self.rank, start, bytes)
    }

    fn probe<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        mut runs: impl Runs,
    ) -> bool {
        loop {
            let piece: RunList = runs.by_ref().take(RUNS_IN_PIECE).collect();
            if piece.is_empty() {
                return true;
            }
            let mut verdict = 0_u8;
            let mut result = Cursor::contiguous(&raw mut verdict as usize, 1);
            let mut no_operand = Cursor::contiguous(0, 0);
            // SAFETY: the verdict outlives the wait for it.
            unsafe {
                add::<P>(
                    &mut self.writer(switchboard),
                    Action::Probe,
                    &piece,
                    0,
                    &mut no_operand,
                    &mut result,
                )
            };
            self.drain::<P>();
            if verdict == 0 {
                return false;
            }
        }
    }
}
