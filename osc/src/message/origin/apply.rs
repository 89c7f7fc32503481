//! An origin applies a lone operation itself, by single copy, while its target computes.
//!
//! The target's helper shares a core with the computation, and the scheduler may keep it waiting for
//! milliseconds.

use super::Origin;
use crate::message::wire::{OperationHeader, ReplyHeader, Status, decode_op, reply_bytes};
use crate::shared::Control;
use ferry_ffi::InsideMpi;
use ferry_transport::api::{Direction, SingleCopy};
use smallvec::SmallVec;
use std::sync::atomic::{Ordering, fence};
use zerocopy::{FromBytes, IntoBytes};

/// A copy within one page succeeds or fails as a whole. No page is smaller.
const PAGE: usize = 4096;

type Room = SmallVec<[u8; 64]>;

pub struct OriginApply {
    /// The target's.
    pub control: Control,
    /// The address of offset zero in the target's process.
    pub base: usize,
    /// With more ranks than cores, a target is mostly absent.
    pub is_oversubscribed: bool,
}

impl Origin {
    /// Whether the origin would now apply a lone operation itself.
    pub fn applies_itself(&self) -> bool {
        self.apply.as_ref().is_some_and(|it| {
            it.is_oversubscribed || self.link.single_copy().is_ok_and(SingleCopy::is_absent)
        })
    }

    /// Serves a request, if it is one contiguous operation, and delivers its result. `None` if the target
    /// has to serve it: no atomic operation has then changed anything.
    ///
    /// # Safety
    /// The operation must have passed the origin's checks.
    #[inline(never)]
    pub(super) unsafe fn apply_itself(&self, mpi: InsideMpi, operations: &[u8]) -> Option<()> {
        let (header, mut rest) = OperationHeader::read_from_prefix(operations).ok()?;
        let mut results = Room::from_elem(0, reply_bytes(header.action()?, header.bytes as usize));
        _ = (Status::Done as u64).write_to_prefix(&mut results);
        let op = decode_op(&header, &mut rest, &mut results)
            .filter(|_| header.has_runs == 0 && rest.is_empty())?;
        let (span, bytes) = (header.offset..header.offset + op.bytes, op.bytes);
        (!self.window.is_dynamic() || self.finds_attached(mpi, &span)).then_some(())?;
        let (memory, OriginApply { control, base, .. }) =
            (self.link.single_copy().ok()?, self.apply.as_ref()?);
        let remote = base + span.start;
        // SAFETY: the range is exposed, and each buffer below is that long.
        let copy = |way, at: usize| unsafe { memory.copy(way, remote, at..at + bytes) }.ok();
        if let Some(direction) = op.action.direction() {
            copy(direction, op.local())?;
        } else {
            (remote % PAGE + bytes <= PAGE).then_some(())?;
            let (mut old, _held) = (Room::from_elem(0, bytes), control.stripes.lock(span));
            copy(Direction::Get, old.as_mut_ptr() as _)?;
            let mut new = old.clone();
            // SAFETY: the operand is in the request, the result in `results`, and the copy is as long.
            unsafe { op.apply(new.as_mut_ptr() as _, |_| Some(())) };
            if new != old {
                copy(Direction::Put, new.as_ptr() as _)?;
            }
        }
        // SeqCst: the fence of a flush, which has come before this write.
        fence(Ordering::SeqCst);
        let header = ReplyHeader::done(self.header.origin);
        self.state.inbound.lock().receive(self.rank, &header, &results);
        Some(())
    }
}
