//! Chooses the path of a checked operation, takes it there, and completes it.

mod copy;
mod flush;
mod loss;
mod nic;
mod peer;
mod peers;
mod rma;
mod staged;

pub use loss::LossWatch;
pub use nic::NicWord;
pub use peer::{Path, Peer};
pub use peers::{NicUse, Part, Peers, Placement};

use crate::gpu;
use crate::memory::layout::{Place, Run, RunEncoder, Runs};
use crate::memory::{Action, Op};
use crate::message::{Command, Imports, LONGEST_DENSE, Origin, RUNS_IN_PIECE, out_of_range};
use ferry_ffi::{FlushScope, InsideMpi, MpiMutexGuard, Result, error};
use ferry_transport::api::{LEAST_SINGLE_COPY, LEAST_SPLIT_MAPPED};
use ferry_transport::tuning::Trial;
use std::iter::once;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

/// An operation that may be carried out on one rank of a window, for the length of an MPI call.
#[derive(Clone, Copy)]
pub struct CheckedOp<'a, P> {
    mpi: InsideMpi<'a>,
    peers: &'a Peers,
    rank: usize,
    op: &'a Op<P>,
}

/// A [`Path`], with what it takes.
enum Choice<'a> {
    /// With the address of offset zero.
    Mapped(usize),
    /// The same for pages that the target may lose, with the lock that keeps a region mapped.
    Imported(usize, Option<MpiMutexGuard<'a, Imports>>),
    Own,
    Copy,
    /// A single copy if that says so, or else a message, and either is timed.
    Timed(bool, Trial<'a>),
    Rma,
    Messages,
}

impl<'a, P: Place> CheckedOp<'a, P> {
    /// # Safety
    /// Its target must lie within the rank's size, or for rank 0 within the ranks' common block. Its
    /// buffers must stay valid until it is complete here, and be as [`Op::apply`] needs them.
    #[inline(always)]
    pub unsafe fn new(mpi: InsideMpi<'a>, peers: &'a Peers, rank: usize, op: &'a Op<P>) -> Self {
        Self { mpi, peers, rank, op }
    }

    #[inline(always)]
    fn peer(self) -> &'a Peer {
        &self.peers[self.rank]
    }

    #[inline(always)]
    fn origin(self) -> &'a Arc<Origin> {
        self.peers.origin(self.rank)
    }

    /// Returns the path that the operation has taken.
    #[inline(always)]
    pub fn issue(self) -> Result<Path> {
        // Read before any call can see the operation, it stays a constant of the entry point.
        let action = self.op.action;
        if gpu::is_loaded() && gpu::has_device_buffer(self.op) {
            self.issue_staged()
        } else {
            self.issue_from_host(action)
        }
    }

    #[inline(always)]
    fn issue_from_host(self, action: Action) -> Result<Path> {
        match action.is_atomic()
            && self.peers.nic.atomics
            && action.element_bytes(self.op.bytes) == size_of::<u64>()
        {
            true => self.issue_by_words(),
            false => self.issue_whole(action),
        }
    }

    /// The one place where a path is chosen: the best import of the operation's bytes that suits it. No
    /// path may overtake a message. For remote memory access it fills `ranges`.
    #[inline(always)]
    fn choose(self, ranges: &mut rma::Ranges) -> Result<Choice<'a>> {
        let (Self { mpi, op, .. }, peer) = (self, self.peer());
        match peer.path {
            Path::Mapped => return Ok(Choice::Mapped(peer.base)),
            Path::Own => return Ok(Choice::Own),
            Path::Deferred => {
                if let Some(base) = self.peers.deferred_base(self.rank) {
                    return Ok(Choice::Imported(base, None));
                }
            }
            _ => {}
        }
        let has_keys = peer.control.as_ref().is_some_and(|it| it.regions.has_keys());
        if has_keys && !self.origin().has_messages_in_flight() && !self.origin().link.has_faulted()
        {
            let mut imports = self.origin().imports.lock(mpi);
            if let Some(base) = imports.find_mapped(op) {
                return Ok(Choice::Imported(base, Some(imports)));
            }
        }
        Ok(match peer.path {
            Path::Copy | Path::Deferred if op.bytes >= LEAST_SINGLE_COPY => {
                match self.suits_copy()? {
                    (copies, Some(trial)) => Choice::Timed(copies, trial),
                    (true, None) => Choice::Copy,
                    (false, None) => Choice::Messages,
                }
            }
            Path::Rma if self.suits_rma()? && self.find_keys(&op.span, ranges)? => Choice::Rma,
            _ => Choice::Messages,
        })
    }

    #[inline(always)]
    fn issue_whole(self, action: Action) -> Result<Path> {
        let mut ranges = rma::Ranges::new();
        match self.choose(&mut ranges)? {
            Choice::Mapped(base) => return self.apply(base).map(|()| Path::Mapped),
            Choice::Imported(base, imports) => {
                self.apply(base)?;
                drop(imports);
                if !self.origin().link.has_faulted() {
                    return Ok(Path::Mapped);
                }
                self.recover_from_fault()?;
            }
            Choice::Own => return self.apply_to_own().map(|()| Path::Own),
            // The kernel may refuse this memory.
            Choice::Copy if self.copy()? => return Ok(Path::Copy),
            Choice::Timed(copies, trial) => return self.issue_timed(copies, &trial),
            Choice::Rma => return Ok(self.issue_by_rma(&ranges)),
            Choice::Copy | Choice::Messages => {}
        }
        self.issue_message(action).map(|()| Path::Messages)
    }

    #[inline(always)]
    fn issue_message(self, action: Action) -> Result {
        let Self { mpi, op, .. } = self;
        // SAFETY: the buffers stay valid until the operation is complete here.
        unsafe {
            match op.as_dense().filter(|op| op.bytes <= LONGEST_DENSE) {
                Some(op) => self.origin().writer(mpi).add_dense(&Op { action, ..op }),
                None => self.origin().add_in_pieces(mpi, op, || self.check_attached()),
            }
        }
    }

    /// By loads and stores, with offset zero at `base`.
    #[inline(never)]
    fn apply(self, base: usize) -> Result {
        let (op, peer) = (self.op, self.peer());
        let stripes = &peer.control.as_ref().expect("the rank is mapped").stripes;
        // SAFETY: the target is in range and mapped, and the buffers are valid.
        unsafe {
            if op.span.end > peer.size {
                op.apply(base, |span| Some(self.peers.lock_segments(span)));
            } else if op.bytes < LEAST_SPLIT_MAPPED || !self.try_split_mapped(base)? {
                op.apply(base, |span| Some(stripes.lock(span)));
            }
        }
        Ok(())
    }

    /// A put or a get can be made again, as a message. There is no telling how much of an atomic one was applied.
    #[cold]
    fn recover_from_fault(self) -> Result {
        let Self { mpi, rank, op, .. } = self;
        self.peer().is_flushed_at_once.store(false, Ordering::Relaxed);
        if op.action.is_atomic() {
            // It fails if the cause is the target's death.
            self.origin().ask::<()>(mpi, Command::Ping)?;
            return Err(error!(
                Other,
                "rank {rank} has unmapped memory of a window, or XPMEM cannot reach a part of it"
            ));
        }
        Ok(())
    }

    #[inline(never)]
    fn apply_to_own(self) -> Result {
        self.check_attached()?;
        // SAFETY: the target is in range, and the buffers are the host's.
        unsafe { self.peers.window.apply_checked(self.op) }
    }

    /// In a dynamic window, makes sure that the whole target is in range, before anything is written.
    #[inline(never)]
    fn check_attached(self) -> Result {
        let Self { mpi, peers: Peers { window, .. }, op, .. } = self;
        let (runs, whole) =
            (|| op.target.runs(0, op.bytes), Run::contiguous(op.span.start, op.span.len()));
        let is_attached = match self.peer().path {
            _ if !window.is_dynamic() => true,
            Path::Own => Some(window.bounds.view())
                .is_some_and(|it| it.holds(&op.span) || it.covered_span(runs()).is_some()),
            _ if self.origin().finds_attached(mpi, &op.span) => true,
            _ => self.is_in_range(once(whole))? || self.is_in_range(runs())?,
        };
        let start = || runs().next().map_or(op.span.start, |run| run.start);
        if is_attached { Ok(()) } else { Err(out_of_range(self.rank, start(), op.bytes)) }
    }

    /// Asks the target whether it has all those offsets.
    fn is_in_range(self, mut runs: impl Runs) -> Result<bool> {
        loop {
            let piece: RunEncoder = runs.by_ref().take(RUNS_IN_PIECE).collect();
            let is_done = piece.as_bytes().is_empty();
            if is_done
                || !self.origin().ask::<bool>(self.mpi, Command::CheckRange(piece.as_bytes()))?
            {
                return Ok(is_done);
            }
        }
    }
}

/// Completes the operations that were loads and stores, all of which have been issued.
#[inline(always)]
pub fn order_memory(scope: FlushScope) {
    // SeqCst: pairs with the same fence on other ranks. Of two that each put, flush and then
    // get, one must see the other's put. Acquire: later loads stay behind a get's.
    fence(if scope == FlushScope::Target { Ordering::SeqCst } else { Ordering::Acquire });
}

impl Peer {
    #[inline(always)]
    pub fn flush(&self, mpi: InsideMpi, scope: FlushScope) -> Result {
        // The fence passes while the request is on its way.
        let sent = self.origin.get().map(|origin| (origin, origin.send(mpi, scope)));
        order_memory(scope);
        self.budget.spend(mpi);
        sent.map_or(Ok(()), |(origin, ticket)| origin.finish(mpi, ticket))
    }

    /// Completes the messages of an epoch that ends. Lost ones are reported this last time.
    #[inline(always)]
    pub fn finish_epoch(&self, mpi: InsideMpi) -> Result {
        let Some(origin) = self.origin.get() else { return Ok(()) };
        origin
            .finish(mpi, origin.send(mpi, FlushScope::Target))
            .inspect_err(|_| origin.discard_if_lost(mpi))
    }
}
