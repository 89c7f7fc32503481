//! What a tool that wraps a window has of it besides MPI's calls: to check an operation when it is called
//! and issue it later, to see the epochs, and to send notes to the same tool on other ranks.

use super::Window;
use crate::epoch::Epoch;
use crate::memory::Op;
use crate::memory::layout::Run;
use crate::message::observer::Listener;
use crate::message::{Command, TargetWindow, WindowId};
use crate::path::{CheckedOp, Path};
use ferry_ffi::{Flavor, FlushScope, InsideMpi, Result};
use ferry_transport::api::Transport;
use ferry_transport::fabric::has_rdma_device;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Window {
    /// As [`Self::issue`], for the tool's own sake: it is not counted.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn issue_uncounted(&self, mpi: InsideMpi, rank: usize, op: &Op<&[Run]>) -> Result {
        // SAFETY: the target is in range, and the buffers stay valid.
        unsafe { CheckedOp::new(mpi, &self.peers, rank, op) }.issue().map(drop)
    }

    /// A flush in any epoch.
    pub fn complete_at(&self, mpi: InsideMpi, rank: usize) -> Result {
        self.peers[rank].flush(mpi, FlushScope::Target)
    }

    /// No note may come before this.
    pub fn listen(&self, listener: Arc<dyn Listener>) {
        self.peers.window.observers.listener.get_or_init(|| listener);
    }

    /// Another rank serves the note before whatever this process sends it later. If it `is_batched`, it may wait
    /// for a flush. It waits for memory, and is never lost.
    pub fn send_note(&self, mpi: InsideMpi, rank: usize, note: &[u8], is_batched: bool) {
        if let Some(control) = self.peers[rank].control.as_ref().filter(|_| !self.spans_hosts()) {
            // Relaxed: see `serve_notes`. It is counted first, so that the count is never too low.
            control.from_peers.notes.fetch_add(1, Relaxed);
        }
        match (self.peers.origin(rank), Command::Note(note)) {
            (origin, note) if is_batched => origin.writer(mpi).add_command(note),
            (origin, note) => origin.send_now(mpi, note),
        }
    }

    /// If all ranks share a host, waits for every note that was sent to this one before the present call.
    pub fn serve_notes(&self, mpi: InsideMpi) {
        let TargetWindow { control, observers, providers, .. } = &*self.peers.window;
        providers.poll();
        // Relaxed: whatever orders a note before this call orders its count too.
        let sent = control.from_peers.notes.load(Relaxed);
        let has_all = || observers.served.load(Relaxed) >= sent;
        // A lost rank may have counted a note that it never sent.
        _ = self.peers.await_ranks(mpi, has_all, 0..self.size(), || {});
    }

    /// Whether [`Self::serve_notes`] has anything to wait for.
    pub fn has_notes_to_serve(&self) -> bool {
        let TargetWindow { control, observers, .. } = &*self.peers.window;
        // Relaxed: see there.
        observers.served.load(Relaxed) < control.from_peers.notes.load(Relaxed)
    }

    /// The answer of another rank's listener, after this one's notes. `None` if that rank is lost.
    pub fn ask(&self, mpi: InsideMpi, rank: usize, question: &[u8]) -> Option<Vec<u8>> {
        self.peers.ask_all(mpi, &[rank], Command::Question(question)).remove(0).ok()?
    }

    /// Waits until the rank has served this one's notes. Returns false if it is lost.
    pub fn await_served(&self, mpi: InsideMpi, rank: usize) -> bool {
        rank == self.rank() || self.peers.ask_all::<()>(mpi, &[rank], Command::Ping)[0].is_ok()
    }

    pub fn rank(&self) -> usize {
        self.peers.rank
    }

    pub fn size(&self) -> usize {
        self.peers.len()
    }

    pub fn title(&self, mpi: InsideMpi) -> String {
        self.peers.window.title(mpi)
    }

    pub fn spans_hosts(&self) -> bool {
        self.peers.table.uses_network()
    }

    pub fn is_on_this_host(&self, rank: usize) -> bool {
        self.peers[rank].control.is_some()
    }

    /// Whether the rank serves every operation itself, in order with the notes.
    pub fn has_only_messages(&self, rank: usize) -> bool {
        self.peers[rank].path == Path::Messages && !self.is_on_this_host(rank)
    }

    /// The address of the rank's offset zero, if every operation on it is loads and stores.
    pub fn base_of(&self, rank: usize) -> Option<usize> {
        Some(&self.peers[rank])
            .filter(|it| matches!(it.path, Path::Mapped | Path::Own))
            .map(|it| it.base)
    }

    /// A fence's barrier, which leaves the epochs as they are.
    pub fn meet(&self, mpi: InsideMpi) -> Result {
        self.active.fence(mpi, &self.peers, true)?
    }

    /// How many barriers this rank has entered, modulo 2^32.
    pub fn barriers(&self) -> u32 {
        // Relaxed: the user orders a window's collective calls.
        self.peers.window.control.own.barriers.load(Relaxed)
    }

    pub fn has_lost_rank(&self) -> bool {
        self.peers.find_lost(0..self.size()).is_some()
    }

    /// The same on every rank. With the first rank's process, it tells the live windows apart.
    pub fn number(&self) -> WindowId {
        self.peers[0].window
    }

    /// Empty if it has none.
    pub fn name(&self, mpi: InsideMpi) -> String {
        self.win.name(mpi)
    }

    /// The origin that has completed the last access to this rank.
    pub fn last_to_complete(&self) -> usize {
        // SAFETY: the block is of this window.
        unsafe { self.peers.window.control.signals(self.size()) }.last_to_complete()
    }

    /// What carries the messages to another rank, and whether that is on this host.
    pub fn transport_to(&self, rank: usize) -> Option<(Transport, bool)> {
        self.peers.table.routes.get(rank)?.as_ref().map(|it| (it.transport, it.is_same_host))
    }

    pub fn is_oversubscribed(&self) -> bool {
        self.peers.table.is_oversubscribed
    }

    pub fn has_device_memory(&self) -> bool {
        self.peers.window.has_device_memory()
    }

    /// Why this host's RDMA device is not used, if it has one.
    pub fn why_device_is_idle(&self) -> Option<&str> {
        has_rdma_device().then(|| self.local.runtime.why_no_rma_to_peer())
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    pub fn has_locked(&self, rank: usize) -> bool {
        self.epochs.is_locked(&self.peers[rank].hold)
    }

    pub fn has_locked_all(&self) -> bool {
        self.epochs.current() >= Epoch::AllLocked
    }

    /// Whether `MPI_Win_start` has opened the access epoch.
    pub fn has_started(&self) -> bool {
        self.epochs.current() == Epoch::Started
    }

    /// Whether `MPI_Win_post` has opened an exposure epoch.
    pub fn has_posted(&self, mpi: InsideMpi) -> bool {
        self.active.is_exposed(mpi)
    }

    /// Whether the epochs allow `MPI_Win_start`.
    pub fn may_start(&self) -> bool {
        self.epochs.current() <= Epoch::Fenced && !self.epochs.is_any_locked()
    }

    /// Whether the epochs allow `MPI_Win_fence` and `MPI_Win_free`.
    pub fn may_fence(&self, mpi: InsideMpi) -> bool {
        self.allow_barrier(mpi, "").is_ok()
    }
}
