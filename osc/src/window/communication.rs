//! The calls that move data. Each makes one [`Op`], and issues it.

use super::Window;
use super::lenient::Mistake;
use crate::memory::layout::{Layout, Place};
use crate::memory::reduce::Reduction;
use crate::memory::{ATOMIC_PIECE, Action, Op};
use crate::observe;
use crate::path::PeerRef;
use ferry_ffi::{
    Accumulate, Buffer, Communication, CompareAndSwap, InsideMpi, Request, Result, Target, error,
};

impl Communication for Window {
    #[inline(always)]
    unsafe fn put(&self, mpi: InsideMpi, origin: Buffer, target: Target) -> Result {
        // SAFETY: passed on.
        unsafe { self.transfer(mpi, Action::Put, origin, target) }
    }

    #[inline(always)]
    unsafe fn get(&self, mpi: InsideMpi, result: Buffer, target: Target) -> Result {
        // SAFETY: passed on.
        unsafe { self.transfer(mpi, Action::Get, result, target) }
    }

    #[inline(always)]
    unsafe fn accumulate(&self, mpi: InsideMpi, call: Accumulate) -> Result {
        // Finding the reduction also lets the next such call take the shortcut.
        let dense = Reduction::of_dense(call.target.datatype, call.op).and_then(|reduction| {
            self.dense_accumulate(self.peers.get(call.target.rank as usize)?, reduction, call)
        });
        // SAFETY: the operation is checked; the rest is passed on.
        unsafe {
            match dense.filter(|op| op.bytes <= ATOMIC_PIECE) {
                Some(op) => self.issue(mpi, call.target.rank, &op),
                None => self.accumulate_any(mpi, call),
            }
        }
    }

    #[inline(always)]
    unsafe fn fetch_and_op(&self, mpi: InsideMpi, call: Accumulate) -> Result {
        if call.target.datatype.is_usable() && call.target.datatype.predefined().is_none() {
            self.tolerate(
                Mistake::DERIVED_TYPE,
                error!(Type, "MPI_Fetch_and_op needs a predefined datatype"),
            )?;
        }
        // SAFETY: passed on.
        unsafe { self.accumulate(mpi, call) }
    }

    #[inline(always)]
    unsafe fn compare_and_swap(&self, mpi: InsideMpi, call: CompareAndSwap) -> Result {
        let dense =
            self.peers.get(call.target.rank as usize).and_then(|peer| self.dense_swap(peer, call));
        let (rank, op) =
            dense.map_or_else(|| self.check_swap(call), |op| Ok((call.target.rank, op)))?;
        // SAFETY: the operation is checked; the rest is passed on.
        unsafe { self.issue(mpi, rank, &op) }?;
        self.flush_if_outside_epoch(mpi, call.target.rank)
    }

    #[inline(always)]
    fn track_request(
        &self,
        mpi: InsideMpi,
        rank: i32,
        fetches: bool,
        start: impl FnOnce() -> Result<Request>,
    ) -> Result {
        self.peer(rank)?.track_request(mpi, fetches, start)
    }
}

impl Window {
    /// Every operation but a shortcut's passes here.
    ///
    /// # Safety
    /// As for `PeerRef::issue`.
    #[inline(always)]
    pub(super) unsafe fn issue<P: Place>(&self, mpi: InsideMpi, rank: i32, op: &Op<P>) -> Result {
        // SAFETY: passed on.
        let path = unsafe { PeerRef::new(mpi, &self.peers, rank as usize).issue(op) }?;
        if self.settings().stats || ferry_ffi::is_watched() {
            let transport =
                self.peers.table().connections[rank as usize].as_ref().map(|it| it.transport);
            observe::count(op.action, op.bytes, path, transport);
        }
        Ok(())
    }

    /// # Safety
    /// The buffer must be valid as MPI requires.
    #[inline(always)]
    unsafe fn transfer(
        &self,
        mpi: InsideMpi,
        action: Action,
        buffer: Buffer,
        target: Target,
    ) -> Result {
        let peer = self.peers.get(target.rank as usize);
        // SAFETY: the operation is checked; the rest is passed on.
        unsafe {
            match peer.and_then(|peer| self.dense_transfer(peer, action, buffer, target)) {
                Some(op) => self.issue(mpi, target.rank, &op),
                None => self.transfer_any(mpi, action, buffer, target),
            }
        }
    }

    #[inline(never)]
    unsafe fn transfer_any(
        &self,
        mpi: InsideMpi,
        action: Action,
        buffer: Buffer,
        target: Target,
    ) -> Result {
        let Some((rank, op)) = self.check_transfer(action, buffer, target)? else { return Ok(()) };
        // SAFETY: the operation is checked; the rest is passed on.
        unsafe { self.issue(mpi, rank, &op) }?;
        self.flush_if_outside_epoch(mpi, target.rank)
    }

    /// With the rank to issue it to. `None` if there is nothing to do.
    #[inline(always)]
    pub(super) fn check_transfer<'a>(
        &self,
        action: Action,
        buffer: Buffer<'a>,
        target: Target<'a>,
    ) -> Result<Option<(i32, Op<Layout<'a>>)>> {
        let remote = self.admit(target)?;
        let local = Layout::new(buffer.count, buffer.datatype, "origin")?.at(buffer.address);
        let (to, from) = if action.fetches() { (local, remote) } else { (remote, local) };
        let bytes @ 1.. = self.matched_bytes(to, from)? else { return Ok(None) };
        let (rank, place) = self.locate(target, remote)?;
        Ok(Some((rank, Op::new(action, bytes, place, local, local))))
    }
}
