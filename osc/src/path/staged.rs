//! Operations whose buffers are on a GPU. Each piece passes through host memory, so no path ever sees a
//! device address, and the buffers are done with when the call returns.

use super::PeerRef;
use super::peer::DataPath;
use crate::gpu::{self, PIECE};
use crate::memory::layout::{EncodedRuns, Place, Run, RunEncoder};
use crate::memory::{Action, Op};
use crate::message::Cut;
use ferry_ffi::{FlushScope, Result};
use std::iter::once;

#[inline(never)]
pub(super) fn has_device_buffer(op: &Op<impl Place>) -> bool {
    (op.action.has_operand() && gpu::may_hold(op.operand, op.bytes))
        || (op.action.fetches() && gpu::may_hold(op.result, op.bytes))
        || (matches!(op.action, Action::CompareAndSwap) && gpu::holds(op.compare))
}

impl PeerRef<'_> {
    /// # Safety
    /// As for [`Self::issue`].
    #[inline(never)]
    pub(super) unsafe fn issue_staged(self, op: &Op<impl Place>) -> Result<DataPath> {
        let Op { action, bytes, record, .. } = *op;
        let cut = Cut { piece: PIECE, grain: action.element_bytes(bytes), record };
        let [mut target, mut operand, mut result] =
            [op.target, op.operand, op.result].map(|place| place.cursor(0, bytes));
        let room = |is_used: bool| vec![0_u8; if is_used { bytes.min(PIECE) } else { 0 }];
        let (mut operands, mut results) = (room(action.has_operand()), room(action.fetches()));
        let mut compare = room(matches!(action, Action::CompareAndSwap));
        // SAFETY: a compare-and-swap has a value to compare, and for any other this reads nothing.
        unsafe { gpu::gather(&mut compare, &mut op.compare.cursor(0, bytes)) }?;
        let (mut left, mut path) = (bytes, self.peer().data);
        while left > 0 {
            let (runs, length) = cut.next_piece(&mut target, left);
            // A refused operation must change nothing, at the target or in its result.
            if left == bytes && (length < bytes || action.fetches()) {
                self.check_attached(op)?;
            }
            let places = (operands.as_mut_ptr() as usize, results.as_mut_ptr() as usize);
            let piece = Op {
                record,
                compare: compare.as_ptr() as usize,
                ..Op::dense(action, 0, length, places.0, places.1)
            };
            // SAFETY: the rooms in use hold the piece; the rest is passed on.
            unsafe {
                gpu::gather(operands.get_mut(..length).unwrap_or_default(), &mut operand)?;
                path = self.complete_piece(piece, EncodedRuns::new(runs.as_bytes()))?;
                gpu::scatter(results.get(..length).unwrap_or_default(), &mut result)?;
            }
            left -= length;
        }
        Ok(path)
    }

    /// Issues `op` on `target`, and waits until nothing uses its buffers.
    #[inline(never)]
    unsafe fn complete_piece(self, op: Op<usize>, target: EncodedRuns) -> Result<DataPath> {
        let spans = target.filter_map(|run| run.span());
        let span = spans.reduce(|all, it| all.start.min(it.start)..all.end.max(it.end));
        let span = span.expect("the target is in range");
        let Op { action, bytes, record, .. } = op;
        // SAFETY: passed on. The encoded buffers are read during the call.
        let issued = unsafe {
            if { target }.next().is_some_and(|run| run.length == bytes) {
                self.issue_from_host(&Op { target: span.start, span, ..op })
            } else {
                let buffers = [op.operand, op.result]
                    .map(|at| RunEncoder::from_iter(once(Run::contiguous(at, bytes))));
                let [operand, result] =
                    buffers.each_ref().map(|it| EncodedRuns::new(it.as_bytes()));
                self.issue_from_host(&Op {
                    record,
                    ..Op::new(action, bytes, (target, span), operand, result)
                })
            }
        };
        // Also after a failure, which may have left a part of it under way.
        let channel = self.peer().used_channel(self.mpi);
        let completed = channel.map_or(Ok(()), |it| it.wait(it.send(FlushScope::Origin)));
        issued.and_then(|path| completed.map(|()| path))
    }
}
