//! Accumulates on aligned elements of eight bytes, by NIC atomics.
//!
//! MPI has concurrent accumulates on one place use one type. So each origin can tell by itself
//! whether an element belongs to the NIC, and all come to the same answer.

use crate::layout::{Cursor, Layout, Runs, copy_bytes};
use crate::protocol::{Action, Channel};
use crate::reduce::Reduction;
use crate::runtime::Progress;
use crate::stats::{Kind, Path};
use crate::window::Window;
use crate::window::access::{Access, Dense};
use crate::window::member::Route;
use ferry_ffi::{Op, Result, error};
use ferry_transport::verbs::{Atomic, Remote};
use std::sync::Arc;

const WORD: usize = size_of::<u64>();

impl Window {
    #[inline]
    pub(in crate::window) fn is_for_nic(&self, element_bytes: usize) -> bool {
        self.nic.has_atomics && element_bytes == WORD
    }

    /// The element at `offset`, if it belongs to the NIC. Earlier messages to the rank are applied by then.
    fn nic_word(&self, access: &Access, offset: usize) -> Result<Option<(&Arc<Channel>, Remote)>> {
        if let Some(messages) =
            access.member.channel.get().filter(|channel| channel.has_messages_in_flight())
        {
            messages.drain::<Progress>()?;
        }
        let channel = self.nic_channel(access.rank);
        let word = self.borrow(channel, offset..offset + WORD)?.map(|keys| keys.locate(offset).0);
        if !channel.has_queue_pair() {
            return Err(error!(
                Other,
                "NIC atomics need verbs, which did not reach rank {}", access.rank
            ));
        }
        let word = word.filter(|word| word.address.is_multiple_of(WORD as u64));
        word.inspect(|_| self.count(access.member, Some(Path::Rdma), Kind::Atomic, WORD));
        Ok(word.map(|word| (channel, word)))
    }

    /// # Safety
    /// `result` must have room for the word until the operation is complete here.
    unsafe fn issue_atomic(
        &self,
        access: &Access,
        (channel, word): (&Arc<Channel>, Remote),
        atomic: Atomic,
        result: Option<usize>,
    ) -> Result {
        // SAFETY: passed on.
        unsafe { channel.issue_atomic::<Progress>(self.local.switchboard(), word, atomic, result) };
        // No flush looks for outstanding operations on a loopback.
        if access.member.control.is_some() { channel.drain::<Progress>() } else { Ok(()) }
    }

    /// Returns false, having done nothing, if the element is not the NIC's.
    ///
    /// # Safety
    /// The three addresses must be valid for one word, as MPI requires.
    pub(in crate::window) unsafe fn try_swap_by_nic(
        &self,
        access: &Access,
        new: usize,
        compare: usize,
        result: usize,
    ) -> Result<bool> {
        let Some(word) = self.nic_word(access, access.offset)? else { return Ok(false) };
        // SAFETY: passed on.
        unsafe {
            let atomic = Atomic::Swap { expected: read(compare), new: read(new) };
            self.issue_atomic(access, word, atomic, Some(result)).map(|()| true)
        }
    }

    /// # Safety
    /// The buffers in use must hold `bytes`, and be valid as MPI requires.
    pub(in crate::window) unsafe fn combine_by_nic(
        &self,
        access: &Access,
        reduction: Reduction,
        bytes: usize,
        origin: (usize, Layout),
        result: Option<(usize, Layout)>,
    ) -> Result {
        if bytes > WORD && access.member.route == Route::Messages {
            self.confirm_range(access)?;
        }
        let (mut target, mut origin) =
            (access.layout.cursor(access.offset), origin.1.cursor(origin.0));
        let mut result = result.map(|(address, layout)| layout.cursor(address));
        (0..bytes / WORD).try_for_each(|_| {
            // SAFETY: passed on.
            unsafe {
                let operand = if reduction.has_operand() { read(next(&mut origin)) } else { 0 };
                self.combine_word(
                    access,
                    next(&mut target),
                    reduction,
                    operand,
                    result.as_mut().map(next),
                )
            }
        })
    }

    /// # Safety
    /// `offset` must be in range, and `result` valid for one word as MPI requires.
    unsafe fn combine_word(
        &self,
        access: &Access,
        offset: usize,
        reduction: Reduction,
        operand: u64,
        result: Option<usize>,
    ) -> Result {
        let operand_at = &raw const operand as usize;
        // SAFETY: the operand and each value are one element; the rest is passed on.
        unsafe {
            let Some((channel, word)) = self.nic_word(access, offset)? else {
                return self.combine_word_by_cpu(access, offset, reduction, operand_at, result);
            };
            if reduction.op == Op::NoOp
                || (reduction.op == Op::Sum && reduction.element.is_integer())
            {
                return self.issue_atomic(access, (channel, word), Atomic::Add(operand), result);
            }
            let old = channel.update::<Progress>(self.local.switchboard(), word, |mut value| {
                reduction.apply_contiguous(&raw mut value as usize, operand_at, 1, WORD);
                Some(value)
            })?;
            result.inspect(|&result| (result as *mut u64).write_unaligned(old));
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::combine_word`], and `operand` must be readable.
    unsafe fn combine_word_by_cpu(
        &self,
        access: &Access,
        offset: usize,
        reduction: Reduction,
        operand: usize,
        result: Option<usize>,
    ) -> Result {
        let word = Dense { member: access.member, offset, bytes: WORD };
        // SAFETY: passed on.
        unsafe {
            if access.member.route == Route::Messages {
                let action = Action::accumulate(reduction, result.is_some());
                return self.send_short(access.rank, &word, action, operand, result.unwrap_or(0));
            }
            self.count(access.member, None, Kind::Atomic, WORD);
            let _held = access.stripes().lock(word.span());
            result.inspect(|&result| copy_bytes(result, word.address(), WORD));
            reduction.apply_contiguous(word.address(), operand, 1, WORD);
        }
        Ok(())
    }
}

/// No type of this size has padding, so no layout splits one.
fn next(cursor: &mut Cursor<impl Runs>) -> usize {
    cursor.take_contiguous(WORD).expect("an element lies together")
}

/// # Safety
/// The word must be readable.
unsafe fn read(address: usize) -> u64 {
    // SAFETY: passed on.
    unsafe { (address as *const u64).read_unaligned() }
}
