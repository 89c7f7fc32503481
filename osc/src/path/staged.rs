//! Operations whose buffers are on a GPU. Each piece passes through host memory, so no path ever sees a
//! device address, and the buffers are done with when the call returns.

use super::{CheckedOp, Path};
use crate::gpu::{self, PIECE};
use crate::memory::layout::{EncodedRuns, Place, Run, RunList};
use crate::memory::{Action, Op};
use crate::message::Cut;
use ferry_ffi::{FlushScope, Result};
use ferry_transport::api::Direction::{Get, Put};

impl<P: Place> CheckedOp<'_, P> {
    #[inline(never)]
    pub(super) fn issue_staged(self) -> Result<Path> {
        let Self { mpi, peers, rank, op } = self;
        let Op { action, bytes, record, .. } = *op;
        let cut = Cut { piece: PIECE, grain: action.element_bytes(bytes), record };
        let [mut target, mut operand, mut result] =
            [op.target, op.operand, op.result].map(|place| place.cursor(0, bytes));
        let room = |is_used: bool| vec![0_u8; if is_used { bytes.min(PIECE) } else { 0 }];
        let (mut operands, mut results) = (room(action.has_operand()), room(action.fetches()));
        let mut compare = room(matches!(action, Action::CompareAndSwap));
        // SAFETY: a compare-and-swap has a value to compare, and for any other this reads nothing.
        unsafe { gpu::transfer(Get, &mut compare, &mut op.compare.cursor(0, bytes)) }?;
        let (mut left, mut path) = (bytes, self.peer().path);
        while left > 0 {
            let (runs, length) = cut.next_piece(&mut target, left);
            // A refused operation must change nothing, at the target or in its result.
            if left == bytes && (length < bytes || action.fetches()) {
                self.check_attached()?;
            }
            let runs = RunList::from_iter(EncodedRuns::new(runs.as_bytes()));
            let rooms = [operands.as_mut_ptr(), results.as_mut_ptr()]
                .map(|it| [Run::contiguous(it as usize, length)]);
            let mut piece = Op::of_runs(action, &runs, &rooms);
            (piece.record, piece.compare) = (record, compare.as_ptr() as usize);
            // SAFETY: the operand is readable, on the host or on a GPU.
            unsafe { gpu::transfer(Get, front(&mut operands, length), &mut operand) }?;
            let issued = CheckedOp { mpi, peers, rank, op: &piece }.issue_from_host(action);
            // Nothing may use the rooms after this, also if a failure has left a part of it under way.
            let origin = self.peer().origin.get();
            let completed =
                origin.map_or(Ok(()), |it| it.wait(mpi, it.send(mpi, FlushScope::Origin)));
            path = issued.and_then(|path| completed.map(|()| path))?;
            // SAFETY: the result is writable, likewise.
            unsafe { gpu::transfer(Put, front(&mut results, length), &mut result) }?;
            left -= length;
        }
        Ok(path)
    }
}

/// A room that is not used has no bytes.
fn front(room: &mut [u8], length: usize) -> &mut [u8] {
    room.get_mut(..length).unwrap_or_default()
}
