//! Cuts an operation of any size and layout into pieces that each fit a request.

use super::channel::Writer;
use super::cut::{Cut, RunList};
use super::inbound::Fetch;
use super::wire::{Action, OperationHeader, padded};
use super::{Channel, Patience, Switchboard};
use crate::layout::{Cursor, Run, Runs, copy, copy_bytes, zip};
use ferry_ffi::{Result, error};
use ferry_transport::PayloadToken;
use std::ops::Range;
use std::sync::Arc;
use zerocopy::IntoBytes;

/// A contiguous operand this long is not copied if the link can send it from where it lies.
const BORROW_FROM: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Put,
    Get,
}

impl Direction {
    #[inline(always)]
    pub fn action(self) -> Action {
        if self == Self::Put { Action::Put } else { Action::Get }
    }

    /// The destination and the source.
    #[inline(always)]
    pub fn order<T>(self, origin: T, target: T) -> (T, T) {
        match self {
            Self::Put => (target, origin),
            Self::Get => (origin, target),
        }
    }
}

/// An operation on `bytes` of a target. The cursors that its action does not use may be anything.
pub struct Transfer<T, O, R> {
    pub action: Action,
    pub bytes: usize,
    /// The size of the target's datatype, if that mixes elements. They must stay whole all the same.
    pub record: Option<usize>,
    /// In window offsets.
    pub target: Cursor<T>,
    pub origin: Cursor<O>,
    pub result: Cursor<R>,
}

impl<T: Runs, O: Runs, R: Runs> Transfer<T, O, R> {
    /// Whether it travels whole, so that the target's own range check comes before any write.
    #[inline]
    pub fn is_one_piece(&self, channel: &Channel) -> bool {
        self.cut(channel).next_piece(&mut self.target.clone(), self.bytes).1 == self.bytes
    }

    #[inline]
    fn cut(&self, channel: &Channel) -> Cut {
        Cut { piece: channel.link.piece(), grain: self.action.grain(), record: self.record }
    }

    /// Returns once the operand has been copied.
    ///
    /// # Safety
    /// The origin must be readable now, and the result writable until the fetch is complete.
    #[inline]
    pub unsafe fn issue<P: Patience>(
        mut self,
        channel: &Arc<Channel>,
        switchboard: &Switchboard,
    ) -> Result {
        let cut = self.cut(channel);
        let longest_list = usize::from(u8::MAX).min(self.bytes) * size_of::<Run>();
        let longest_operand = padded(self.action.operand_bytes(self.bytes.min(cut.piece)));
        let _reserved =
            channel.reserve(size_of::<OperationHeader>() + longest_list + longest_operand)?;
        let (mut writer, mut lent) = (channel.writer(switchboard), None);
        while self.bytes > 0 {
            let (runs, bytes) = cut.next_piece(&mut self.target, self.bytes);
            // SAFETY: passed on; the wait below outlasts the loan.
            unsafe { self.add::<P>(&mut writer, &runs, bytes, &mut lent) };
            self.bytes -= bytes;
            // Or the helper would take this thread for absent, and compete with it for the replies.
            if self.bytes > 0 {
                P::glance();
            }
        }
        drop(writer);
        let Some(mut token) = lent else { return Ok(()) };
        P::until(|| Arc::get_mut(&mut token).is_some(), || {});
        if Arc::get_mut(&mut token).is_some_and(PayloadToken::was_unreadable) {
            channel.forget_malformed::<P>()?;
            return Err(error!(
                Buffer,
                "the origin buffer cannot be read: a part of it is not mapped, or is protected"
            ));
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::issue`], and the origin must stay readable while `lent` has other owners.
    #[inline]
    unsafe fn add<P: Patience>(
        &mut self,
        writer: &mut Writer,
        runs: &[Run],
        bytes: usize,
        lent: &mut Option<Arc<PayloadToken>>,
    ) {
        let (offset, runs) = match runs {
            [only] if only.length == bytes => (only.start, &[][..]),
            _ => (0, runs),
        };
        let header = OperationHeader {
            action: self.action.encode(),
            runs: runs.len() as u8,
            bytes: bytes as u32,
            offset,
        };
        let (operand_bytes, reply_bytes) =
            (self.action.operand_bytes(bytes), self.action.reply_bytes(bytes));
        let fetch = (reply_bytes > 0)
            .then(|| Fetch { bytes, destination: take_runs(&mut self.result, bytes) });
        let described = size_of_val(&header) + size_of_val(runs);
        let describe = |operation: &mut [u8]| {
            let (head, list) = operation[..described].split_at_mut(size_of_val(&header));
            head.copy_from_slice(header.as_bytes());
            list.copy_from_slice(runs.as_bytes());
        };
        if operand_bytes >= BORROW_FROM
            && operand_bytes == padded(operand_bytes)
            && let Some(start) = self.origin.take_contiguous(operand_bytes)
        {
            // SAFETY: the caller vouches for the origin.
            return unsafe {
                let operand = std::slice::from_raw_parts(start as *const u8, operand_bytes);
                writer.add_borrowing::<P>(
                    described,
                    // The last piece's reply answers for the others.
                    Some(reply_bytes).filter(|&reply| reply > 0 || bytes == self.bytes),
                    fetch,
                    describe,
                    operand,
                    lent.get_or_insert_default(),
                );
            };
        }
        writer.add::<P>(described + padded(operand_bytes), reply_bytes, fetch, |operation| {
            describe(operation);
            let mut operand =
                Cursor::contiguous(operation[described..].as_mut_ptr() as usize, operand_bytes);
            // SAFETY: the operand has that much room, and the caller vouches for the origin.
            zip(&mut operand, &mut self.origin, operand_bytes, |blocks| unsafe { copy(blocks) });
        });
    }
}

pub fn take_runs(cursor: &mut Cursor<impl Runs>, mut bytes: usize) -> RunList {
    let mut runs = RunList::new();
    while bytes > 0 {
        let run = cursor.take(bytes);
        bytes -= run.bytes();
        runs.push(run);
    }
    runs
}

impl Channel {
    /// The most bytes that [`Self::issue_short`] takes.
    pub const SHORT: usize = 16 << 10;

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
    ) -> Result {
        const HEADER: usize = size_of::<OperationHeader>();
        let (offset, bytes) = (target.start, target.len());
        let header =
            OperationHeader { action: action.encode(), runs: 0, bytes: bytes as u32, offset };
        let (operand_bytes, reply_bytes) = (action.operand_bytes(bytes), action.reply_bytes(bytes));
        let fetch = (reply_bytes > 0)
            .then(|| Fetch { bytes, destination: [Run::contiguous(result, bytes)].into() });
        let _reserved = self.reserve(HEADER + padded(operand_bytes))?;
        self.writer(switchboard).add::<P>(
            HEADER + padded(operand_bytes),
            reply_bytes,
            fetch,
            move |operation| {
                let (head, operand) = operation.split_at_mut(HEADER);
                head.copy_from_slice(header.as_bytes());
                // SAFETY: the operand has that much room, and the caller vouches for the origin.
                unsafe { copy_bytes(operand.as_mut_ptr() as usize, origin, operand_bytes) };
            },
        );
        Ok(())
    }
}
