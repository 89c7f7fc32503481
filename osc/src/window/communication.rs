//! The calls that move data. Each makes one [`Op`], and issues it.

use super::Window;
use super::accumulate::SWAP_BYTES;
use crate::gpu;
use crate::memory::layout::{Place, copy_bytes};
use crate::memory::reduce::{Element, Reduction};
use crate::memory::{ATOMIC_PIECE, Action, Op};
use crate::path::{CheckedOp, Path, Peer};
use ferry_ffi::{
    Buffer, Call, CallKind, Communication, FlushScope, InsideMpi, Result, StartRequest,
};
use ferry_transport::api::LEAST_SPLIT_MAPPED;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

impl Communication for Window {
    /// The hot path: a dense operation on mapped memory, whose stripe, if it needs one, is free.
    #[inline(always)]
    unsafe fn try_operate(&self, call: Call) -> bool {
        let Some(peer @ &Peer { path: Path::Mapped, base, .. }) =
            self.peers.get(call.target.rank as usize)
        else {
            return false;
        };
        let is_short = |op: &Op<usize>| op.action.is_atomic() || op.bytes < LEAST_SPLIT_MAPPED;
        let Some(op) = self.check_dense(peer, call).filter(is_short) else { return false };
        // SAFETY: the target is in range, and the user keeps the buffers valid. A mapped peer has a control
        // block, by `Peers::new`.
        unsafe {
            let stripes = || &peer.control.as_ref().unwrap_unchecked().stripes;
            op.apply(base, |span| (!self.peers.nic.atomics).then(stripes)?.try_lock(span))
        }
    }

    #[inline(always)]
    unsafe fn operate(&self, mpi: InsideMpi, call: Call) -> Result {
        let rank = call.target.rank as usize;
        let dense = match self.peers.get(rank) {
            Some(peer) => self.check_dense(peer, call),
            None => None,
        };
        // SAFETY: the target is in range, and the user keeps the buffers valid.
        unsafe {
            match dense.filter(|op| !op.action.is_atomic() || op.bytes <= ATOMIC_PIECE) {
                Some(op) => self.issue(mpi, rank, &op),
                // The copy is made only here, so that the other arm keeps the call in registers.
                None => self.operate_on_layouts(mpi, &{ call }),
            }
        }
    }

    #[inline(always)]
    fn try_skip_request(&self, rank: i32) -> bool {
        self.peers
            .get(rank as usize)
            .is_some_and(|peer| peer.path == Path::Mapped && peer.budget.try_spend())
    }

    #[inline(always)]
    fn track_request(&self, mpi: InsideMpi, call: Call, start: StartRequest) -> Result {
        let peer = self.peer(call.target.rank)?;
        // Waiting for a finished request drives no progress.
        peer.budget.spend(mpi);
        let may_wait = |_: &_| !peer.is_flushed_at_once.load(Relaxed);
        let Some(origin) = peer.origin.get().filter(may_wait) else { return Ok(()) };
        let start =
            || start().map(|it| Box::new(|mpi: InsideMpi, outcome| it.complete(mpi, outcome)) as _);
        match call.fetches() || origin.uses_buffers() {
            true => origin.track(origin.send(mpi, FlushScope::Origin), start),
            false => origin.track_batch(mpi, start),
        }
    }
}

impl Window {
    /// Takes the commonest calls: one dense type on all sides. It explains nothing, so whatever it turns
    /// down, right or wrong, goes to [`Self::check`].
    #[inline(always)]
    fn check_dense(&self, peer: &Peer, call: Call) -> Option<Op<usize>> {
        let Call { kind, origin, result, target } = call;
        let datatype = target.datatype;
        let is_alike = |buffer: Buffer| buffer.datatype == datatype && buffer.count == target.count;
        let (action, size, first, compare) = match kind {
            CallKind::Put | CallKind::Get => {
                (datatype.is_dense() && is_alike(origin)).then_some(())?;
                let action = if call.fetches() { Action::Get } else { Action::Put };
                (action, datatype.size(), datatype.true_bounds().0, 0)
            }
            CallKind::Accumulate(op) | CallKind::GetAccumulate(op) | CallKind::FetchAndOp(op) => {
                let reduction = Reduction::recall(datatype, op)
                    .filter(|it| target.count as usize <= it.most)?;
                let is_apart =
                    !call.fetches() || (is_alike(result) && result.address != origin.address);
                (is_apart && (is_alike(origin) || !reduction.has_operand())).then_some(())?;
                (Action::accumulate(reduction, call.fetches()), reduction.size(), 0, 0)
            }
            CallKind::CompareAndSwap(compare) => {
                (Action::CompareAndSwap, *SWAP_BYTES.get((datatype.address(), 0))?, 0, compare)
            }
        };
        // A negative length is too long.
        let bytes = target.count.checked_mul(size as isize)? as usize;
        self.epochs.is_open(&peer.hold).then_some(())?;
        let offset =
            target.displacement.checked_mul(peer.unit as isize)?.checked_add(first)? as usize;
        (offset < peer.size && bytes.wrapping_sub(1) < peer.size - offset).then_some(())?;
        let address = |buffer: Buffer| buffer.address.wrapping_add_signed(first);
        Some(Op { compare, ..Op::dense(action, offset, bytes, address(origin), address(result)) })
    }

    /// # Safety
    /// As for [`Communication::operate`].
    #[inline(never)]
    unsafe fn operate_on_layouts(&self, mpi: InsideMpi, &call: &Call) -> Result {
        let Some((rank, mut op)) = self.check(call)? else { return Ok(()) };

        // Programs do pass one variable as both the operand and the result of a fetch-and-op.
        let mut saved = [0_u8; Element::MAX_SIZE];
        let is_aliased = matches!(op.action, Action::GetAccumulate(it) if it.has_operand())
            && call.result.address == call.origin.address
            && !gpu::may_hold(op.operand, op.bytes);
        let span = is_aliased.then(|| op.operand.at(0).span()).flatten();
        if let Some(Range { start: 0, end: length @ ..=Element::MAX_SIZE }) = span {
            // SAFETY: the operand spans that many bytes, and the copy has room for them.
            unsafe { copy_bytes(saved.as_mut_ptr() as usize, op.operand.address, length) };
            op.operand = op.operand.at(saved.as_ptr() as usize);
        }
        // SAFETY: the operation is checked, and every path reads so short an operand at once.
        unsafe { self.issue(mpi, rank, &op) }?;
        self.flush_if_outside_epoch(mpi, call.target.rank)
    }

    /// Every operation of the program's passes here, but a shortcut's.
    ///
    /// # Safety
    /// As for [`CheckedOp::new`].
    #[inline(always)]
    pub unsafe fn issue<P: Place>(&self, mpi: InsideMpi, rank: usize, op: &Op<P>) -> Result {
        // SAFETY: the target is in range, and the buffers stay valid.
        let path = unsafe { CheckedOp::new(mpi, &self.peers, rank, op) }.issue()?;
        if self.is_counted || ferry_ffi::is_watched() {
            let transport = self.peers.table.routes[rank].as_ref().map(|it| it.transport);
            (self.count)(op.action, op.bytes, path, transport);
        }
        Ok(())
    }
}
