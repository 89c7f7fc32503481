//! Takes a checked operation to its target, by that rank's [`DataPath`], and completes it.

mod channel;
mod flush;
mod keys;
mod loss;
mod nic;
mod peer;
mod peer_list;
mod rma;
mod single_copy;
mod split_copy;
mod staged;

pub use channel::Channel;
pub use flush::order_memory;
pub use loss::LossWatch;
pub use nic::NicWord;
pub use peer::{AtomicPath, DataPath, LockPath, Peer};
pub use peer_list::{PeerList, Peers};
pub use split_copy::SPLIT_MAPPED_FROM;

use crate::gpu;
use crate::memory::Op;
use crate::memory::layout::{Place, Run};
use crate::message::{Entry, Transfer, out_of_range};
use crate::runtime::{ProgressAgent, wait};
use ferry_ffi::{InsideMpi, Result, error};
use ferry_transport::api::{LEAST_SINGLE_COPY, PayloadToken};

use std::iter::once;
use std::sync::Arc;

/// One rank of a window, for the length of an MPI call.
#[derive(Clone, Copy)]
pub struct PeerRef<'a> {
    mpi: InsideMpi<'a>,
    peers: &'a Peers,
    rank: usize,
}

impl<'a> PeerRef<'a> {
    #[inline(always)]
    pub fn new(mpi: InsideMpi<'a>, peers: &'a Peers, rank: usize) -> Self {
        Self { mpi, peers, rank }
    }

    #[inline(always)]
    fn peer(self) -> &'a Peer {
        &self.peers[self.rank]
    }

    /// The way by which messages reach it, if it is another rank.
    #[inline(always)]
    pub fn channel(self) -> Channel<'a> {
        let open = || self.peers.open_origin(self.rank, None);
        Channel { mpi: self.mpi, origin: self.peer().origin.get_or_init(open) }
    }

    /// Returns the path that the operation has taken.
    ///
    /// # Safety
    /// Its target must lie within the peer's size, or for rank 0 within the ranks' common block. Its
    /// buffers must stay valid as MPI requires, and be as [`Op::apply`] needs them.
    #[inline(always)]
    pub unsafe fn issue(self, op: &Op<impl Place>) -> Result<DataPath> {
        let is_staged = gpu::is_loaded() && staged::has_device_buffer(op);
        // SAFETY: passed on.
        unsafe { if is_staged { self.issue_staged(op) } else { self.issue_from_host(op) } }
    }

    #[inline(always)]
    unsafe fn issue_from_host(self, op: &Op<impl Place>) -> Result<DataPath> {
        let is_for_nic = op.action.is_atomic()
            && self.peer().atomics == AtomicPath::Nic
            && op.action.element_bytes(op.bytes) == size_of::<u64>();
        // SAFETY: passed on.
        unsafe { if is_for_nic { self.issue_nic_atomics(op) } else { self.issue_by_cpu(op) } }
    }

    #[inline(always)]
    unsafe fn issue_by_cpu(self, op: &Op<impl Place>) -> Result<DataPath> {
        let path = self.peer().data;
        // SAFETY: passed on.
        unsafe {
            let is_done = match path {
                DataPath::Mapped { base } => self.apply(op, base).map(|()| true)?,
                DataPath::Regions if self.peers.window.has_device_memory() => {
                    self.check_attached(op)?;
                    self.peers.window.apply_on_device(op.clone()).map(|()| true)?
                }
                DataPath::Regions => {
                    self.check_attached(op).and_then(|()| self.apply(op, 0)).map(|()| true)?
                }
                _ if self.has_shared_regions() && self.try_shared_regions(op)? => {
                    return Ok(DataPath::Regions);
                }
                DataPath::SingleCopy { .. } => {
                    op.bytes >= LEAST_SINGLE_COPY && self.try_single_copy(op)?
                }
                DataPath::Rma => self.try_rma(op)?,
                DataPath::Messages => false,
            };
            match op.as_dense().filter(|op| op.bytes <= Entry::LONGEST_DENSE) {
                _ if is_done => return Ok(path),
                Some(op) => self.channel().add_dense(&op)?,
                None => self.send_in_pieces(op)?,
            }
        }
        Ok(DataPath::Messages)
    }

    #[inline(never)]
    unsafe fn apply(self, op: &Op<impl Place>, base: usize) -> Result {
        if op.span.end > self.peer().size {
            // SAFETY: passed on.
            unsafe { op.apply(base, |span| Some(self.peers.lock_segments(span))) };
            return Ok(());
        }
        // SAFETY: passed on.
        if op.bytes >= SPLIT_MAPPED_FROM && unsafe { self.try_split_mapped(op, base) }? {
            return Ok(());
        }
        let stripes = &self.peer().control.as_ref().expect("the rank is mapped").stripes;
        // SAFETY: passed on.
        unsafe { op.apply(base, |span| Some(stripes.lock(span))) };
        Ok(())
    }

    #[inline(always)]
    fn has_shared_regions(self) -> bool {
        self.peer().control.is_some_and(|control| control.regions.has_shared())
    }

    /// Applies it by loads and stores, if it is for regions of a dynamic window that can be mapped.
    /// It must not overtake a message.
    #[inline(never)]
    unsafe fn try_shared_regions(self, op: &Op<impl Place>) -> Result<bool> {
        let origin = self.channel().origin;
        let Some(regions) = origin.regions.get().filter(|_| !origin.has_messages_in_flight())
        else {
            return Ok(false);
        };
        let mut regions = regions.lock(self.mpi);
        let shift = regions.shift(&op.span, || op.target.runs(0, op.bytes));
        // SAFETY: the target is attached, and mapped while the lock is held; the rest is passed on.
        shift.map_or(Ok(false), |shift| unsafe { self.apply(op, shift) }.map(|()| true))
    }

    /// Returns once the link has finished with the operand.
    #[inline(never)]
    unsafe fn send_in_pieces(self, op: &Op<impl Place>) -> Result {
        let channel = self.channel();
        // SAFETY: passed on; the wait below outlasts the link's use of the operand.
        let mut transfer = unsafe { Transfer::new(op, channel.origin) };
        if self.peers.window.is_dynamic() && !transfer.is_one_piece() {
            self.check_attached(op)?;
        }
        let mut writer = channel.writer();
        writer.note_span(&op.span);
        let _reserved = writer.reserve(transfer.longest_piece())?;
        while channel.retry(|| writer.try_add_piece(&mut transfer)) > 0 {
            // Or the helper would take this thread for absent, and compete with it for the replies.
            ProgressAgent::handle_messages(self.mpi);
        }
        drop(writer);
        let Some(token) = &mut transfer.token else { return Ok(()) };
        if wait::until(self.mpi, || Arc::get_mut(token).map(PayloadToken::was_unreadable), || {}) {
            channel.drain()?;
            channel.origin.forget_malformed();
            let why = "a part of it is not mapped, or is protected";
            return Err(error!(Buffer, "the origin buffer cannot be read: {why}"));
        }
        Ok(())
    }

    /// In a dynamic window, makes sure that the whole target is in range, before anything is written.
    #[inline(never)]
    fn check_attached(self, op: &Op<impl Place>) -> Result {
        let (window, runs) = (&self.peers.window, || op.target.runs(0, op.bytes));
        let whole = Run::contiguous(op.span.start, op.span.len());
        let is_attached = match self.peer() {
            _ if !window.is_dynamic() => true,
            Peer { data: DataPath::Regions, .. } => {
                let view = window.view();
                view.covers(whole) || view.covered_span(runs()).is_some()
            }
            _ if self.channel().origin.finds_attached(self.mpi, &op.span) => true,
            _ => self.channel().is_in_range(once(whole))? || self.channel().is_in_range(runs())?,
        };
        let start = || runs().next().map_or(op.span.start, |run| run.start);
        if is_attached { Ok(()) } else { Err(out_of_range(self.rank, start(), op.bytes)) }
    }
}
