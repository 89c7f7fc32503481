//! Answers the questions of a rank that has waited for long. See `stall`.

use crate::epoch::{Epochs, Hold};
use crate::message::observer::{Inspector, LONGEST_CHAIN, RankStatus, Waiter};
use crate::path::{Peer, Peers};
use crate::shared::{Control, Side};
use ferry_ffi::{InsideMpi, WinRef, world_rank};
use ferry_transport::api::ProcessId;
use parking_lot::Mutex;
use std::iter::once;
use std::sync::atomic::Ordering::Relaxed;

/// The process that this one has long been waiting for, the one that that waits for, and so on.
static CHAIN: Mutex<Vec<Waiter>> = Mutex::new(Vec::new());

pub(super) fn publish_chain(chain: &[Waiter]) {
    *CHAIN.lock() = chain.into();
}

pub(super) fn own_waiter(peers: &Peers) -> Waiter {
    peers.window.observers.inspector.get().expect("waits are watched").status(peers.rank).chain[0]
}

/// By its name if it has one, and otherwise by the number that `osc_ferry_verbose` gives it.
pub fn window_title(mpi: InsideMpi, peers: &Peers) -> String {
    match peers.window.observers.inspector.get().map(|it| it.window_name(mpi)) {
        Some(name) if !name.is_empty() => format!("window \"{name}\""),
        _ => format!("window {}", peers.window.id),
    }
}

/// Lets the window's ranks ask this one, and has its own long waits reported.
pub fn watch_waits(peers: &Peers, epochs: &Epochs, process: ProcessId, win: WinRef) {
    let world_rank = world_rank().map_or(peers.rank as u64, u64::from);
    let (control, gate, exclusive_side) =
        (epochs.control.clone(), epochs.gate.clone(), epochs.exclusive_side);
    let own = Waiter { process, world_rank };
    let state = SyncState { peers: &raw const **peers, control, gate, exclusive_side, own, win };
    peers.window.observers.inspector.get_or_init(|| Box::new(state));
    epochs.control.own.answers_questions.store(true, Relaxed);
}

struct SyncState {
    peers: *const [Peer],
    control: Control,
    gate: Control,
    exclusive_side: Side,
    own: Waiter,
    win: WinRef,
}

// SAFETY: the peers are shared between threads already.
unsafe impl Send for SyncState {}
// SAFETY: likewise.
unsafe impl Sync for SyncState {}

impl Inspector for SyncState {
    /// Relaxed throughout: the words have stood still for seconds if they matter.
    fn status(&self, rank: usize) -> RankStatus {
        // SAFETY: the list never moves, and `Peers` shuts requests out before it drops that. The
        // block is this window's.
        let (peers, signals) = unsafe { (&*self.peers, self.control.signals(self.peers.len())) };
        let (hold, all_side) = (peers[rank].hold.get(), !self.exclusive_side);
        let holds_all = self.gate.from_peers.gate.state().side() == all_side
            && self.control.own.entries.count(all_side) > 0;
        let has_unused_post = signals.post_parity(rank) != peers[rank].posts_used.load(Relaxed);
        RankStatus {
            barriers: self.control.own.barriers.load(Relaxed),
            holds_shared: holds_all || matches!(hold, Hold::SharedEven | Hold::SharedOdd),
            holds_exclusive: hold == Hold::Exclusive,
            holds_any_exclusive: peers.iter().any(|it| it.hold.get() == Hold::Exclusive),
            owes_complete: has_unused_post || hold == Hold::Started,
            chain: once(&self.own).chain(&*CHAIN.lock()).take(LONGEST_CHAIN).copied().collect(),
        }
    }

    fn window_name(&self, mpi: InsideMpi) -> String {
        self.win.name(mpi)
    }
}
