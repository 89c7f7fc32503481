//! An origin applies a lone operation itself, by single copy, while its target computes.
//!
//! The target's helper shares a core with the computation, and the scheduler may keep it waiting for
//! milliseconds.

use crate::memory::{Action, Op};
use crate::message::wire::{OperationHeader, Status, decode_op, reply_bytes};
use crate::shared::Control;
use ferry_transport::api::SingleCopy;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use zerocopy::{FromBytes, IntoBytes};

/// A copy within one page succeeds or fails as a whole. No page is smaller.
const PAGE: usize = 4096;

type Room = SmallVec<[u8; 64]>;

pub struct OriginApply {
    pub memory: Arc<dyn SingleCopy>,
    /// The address of offset zero in the target's process.
    pub base: usize,
    pub control: Control,
    pub is_dynamic: bool,
    /// With more ranks than cores, a target is mostly absent.
    pub is_oversubscribed: bool,
}

impl OriginApply {
    pub(super) fn is_target_absent(&self) -> bool {
        self.is_oversubscribed || self.memory.is_absent()
    }

    /// Serves a request, if it is one contiguous operation, and passes its results to `on_reply`.
    /// `None` if the target has to serve it: no atomic operation has then changed anything.
    ///
    /// # Safety
    /// The operation must have passed the origin's checks.
    #[inline(never)]
    pub(super) unsafe fn serve(
        &self,
        operations: &[u8],
        is_attached: impl FnOnce(&Range<usize>) -> bool,
        on_reply: impl FnOnce(&[u8]),
    ) -> Option<()> {
        let (header, mut rest) = OperationHeader::read_from_prefix(operations).ok()?;
        let mut results = Room::from_elem(0, reply_bytes(header.action()?, header.bytes as usize));
        _ = (Status::Done as u64).write_to_prefix(&mut results);
        let op = decode_op(&header, &mut rest, &mut results)
            .filter(|_| header.has_runs == 0 && rest.is_empty())?;
        (!self.is_dynamic || is_attached(&(header.offset..header.offset + op.bytes)))
            .then_some(())?;
        // SAFETY: passed on, and the range is exposed.
        unsafe { self.apply(&op, header.offset) }?;
        // SeqCst: the fence of a flush, which has come before this write.
        fence(Ordering::SeqCst);
        on_reply(&results);
        Some(())
    }

    unsafe fn apply(&self, op: &Op<usize>, offset: usize) -> Option<()> {
        let (span, remote, bytes) = (offset..offset + op.bytes, self.base + offset, op.bytes);
        // SAFETY: the range is exposed, and the operand or the result is that long.
        unsafe {
            match op.action {
                Action::Put => return self.memory.write(remote, op.operand, bytes).ok(),
                Action::Get => return self.memory.read(remote, op.result, bytes).ok(),
                _ => (remote % PAGE + bytes <= PAGE).then_some(())?,
            }
        }
        let (mut old, mut new) = (Room::from_elem(0, bytes), Room::from_elem(0, bytes));
        let _held = self.control.stripes.lock(span);
        // SAFETY: the range is exposed, its stripes are held, and both copies are that long.
        unsafe {
            self.memory.read(remote, old.as_mut_ptr() as _, bytes).ok()?;
            new.copy_from_slice(&old);
            op.apply(new.as_mut_ptr() as _, |_| Some(()));
            if new != old {
                self.memory.write(remote, new.as_ptr() as _, bytes).ok()?;
            }
        }
        Some(())
    }
}
