//! An origin applies a lone operation itself, by single copy, while its target computes.
//!
//! The target's helper shares a core with the computation, and the scheduler may keep it waiting for
//! milliseconds.

use super::Channel;
use super::writer::BATCH;
use crate::control::Control;
use crate::protocol::operation::Operation;
use crate::protocol::wire::{Action, OperationHeader, ReplyHeader, Status, WORD, padded};
use ferry_transport::shm::Peer;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use zerocopy::{FromBytes, IntoBytes};

/// A copy within one page succeeds or fails as a whole. No page is smaller.
const PAGE: usize = 4096;

pub struct StandIn {
    /// It has passed the probe for single copy.
    pub peer: Arc<Peer>,
    /// The address of offset zero in the peer.
    pub base: usize,
    pub control: Control,
    pub is_dynamic: bool,
    /// With more ranks than cores, a target is mostly absent.
    pub is_crowded: bool,
}

impl StandIn {
    /// `None`, with the target unchanged, if only the target can do it.
    fn apply(&self, mut operation: Operation, offset: usize) -> Option<()> {
        let (action, bytes) = (operation.action, operation.bytes);
        let (span, remote) = (offset..offset + bytes, self.base + offset);
        let is_in_range = !self.is_dynamic || self.control.known_region().holds(&span);
        (is_in_range && remote % PAGE + bytes <= PAGE).then_some(())?;
        if let Action::Put = action {
            // SAFETY: the range is exposed, and the operand is that long.
            return unsafe { self.peer.write(remote, operation.operand.as_ptr() as _, bytes).ok() };
        }

        let (mut old, mut new) = ([0_u8; BATCH], [0_u8; BATCH]);
        let (old, new) = (old.get_mut(..bytes)?, &mut new[..bytes]);
        let _held = action.is_atomic().then(|| self.control.stripes().lock(span));
        // SAFETY: the range is exposed, its stripes are held, and both copies are that long.
        unsafe {
            self.peer.read(remote, old.as_mut_ptr() as _, bytes).ok()?;
            new.copy_from_slice(old);
            operation.try_apply_at(new.as_mut_ptr() as _).then_some(())?;
            if new != old {
                self.peer.write(remote, new.as_ptr() as _, bytes).ok()?;
            }
        }
        Some(())
    }
}

impl Channel {
    /// If the target is absent.
    #[inline]
    pub fn stand_in(&self) -> Option<&StandIn> {
        self.stand_in.as_ref().filter(|stand_in| stand_in.is_crowded || stand_in.peer.is_absent())
    }

    /// Applies and answers the request after `sent`, if that is one contiguous operation and the
    /// target is absent. The target must have been sent nothing since that has no reply.
    #[inline]
    pub(super) fn try_stand_in(&self, sent: u64, operations: &[u8]) -> bool {
        self.stand_in().is_some_and(|stand_in| {
            self.is_answered(sent) && self.answer_alone(stand_in, sent + 1, operations).is_some()
        })
    }

    #[inline(never)]
    fn answer_alone(&self, stand_in: &StandIn, serial: u64, operations: &[u8]) -> Option<()> {
        let (header, operand) = OperationHeader::read_from_prefix(operations).ok()?;
        let (action, bytes) = (Action::decode(header.action)?, header.bytes as usize);
        (header.runs == 0 && operand.len() == padded(action.operand_bytes(bytes))).then_some(())?;

        let mut results = [0_u8; BATCH];
        let (status, fetched) = results.split_at_mut(WORD);
        status.copy_from_slice((Status::Done as u64).as_bytes());
        stand_in.apply(Operation { action, bytes, operand, fetched }, header.offset)?;

        // SeqCst: the fence of a flush, which has come before this write.
        fence(Ordering::SeqCst);
        let results = &results[..action.reply_bytes(bytes)];
        self.inbound.lock().receive(self.rank, &ReplyHeader::done(self.key()), results);
        // Release: as for a reply.
        self.answered.store(serial, Ordering::Release);
        Some(())
    }
}
