//! Answers the questions of a rank that has waited for long. See `stall`.

use crate::epoch::{Epochs, Hold};
use crate::message::observer::{LONGEST_CHAIN, RankStatus, Waiter};
use crate::path::{Peer, Peers};
use ferry_ffi::world_rank;
use parking_lot::Mutex;
use std::iter::once;
use std::slice;
use std::sync::atomic::Ordering::Relaxed;

/// The process that this one has long been waiting for, the one that that waits for, and so on.
static CHAIN: Mutex<Vec<Waiter>> = Mutex::new(Vec::new());

pub(super) fn publish_chain(chain: &[Waiter]) {
    *CHAIN.lock() = chain.into();
}

pub(super) fn own_waiter(peers: &Peers) -> Waiter {
    peers.window.observers.inspector.get().expect("waits are watched")(peers.rank).chain[0]
}

/// Lets the window's ranks ask this one, and has its own long waits reported.
pub fn watch_waits(peers: &Peers, epochs: &Epochs) {
    let process = peers.window.providers.local.address().id;
    let own = Waiter { process, world_rank: world_rank().map_or(peers.rank as u64, u64::from) };
    let (control, gate) = (epochs.control.clone(), epochs.gate.clone());
    let (all_side, list, ranks) = (!epochs.exclusive_side, peers.as_ptr() as usize, peers.len());
    // Relaxed throughout: the words have stood still for seconds if they matter.
    let status = move |rank: usize| {
        // SAFETY: the list never moves, and `Peers` shuts requests out before it drops that. The
        // block is this window's.
        let (peers, signals) =
            unsafe { (slice::from_raw_parts(list as *const Peer, ranks), control.signals(ranks)) };
        let hold = peers[rank].hold.load(Relaxed);
        let holds_all = gate.from_peers.gate.state().side() == all_side
            && control.own.entries.count(all_side) > 0;
        let has_unused_post = signals.post_parity(rank) != peers[rank].posts_used.load(Relaxed);
        RankStatus {
            barriers: control.own.barriers.load(Relaxed),
            holds_shared: holds_all || matches!(hold, Hold::SharedEven | Hold::SharedOdd),
            holds_exclusive: hold == Hold::Exclusive,
            holds_any_exclusive: peers.iter().any(|it| it.hold.load(Relaxed) == Hold::Exclusive),
            owes_complete: has_unused_post || hold == Hold::Started,
            chain: once(&own).chain(&*CHAIN.lock()).take(LONGEST_CHAIN).copied().collect(),
        }
    };
    peers.window.observers.inspector.get_or_init(|| Box::new(status));
    epochs.control.own.answers_questions.store(true, Relaxed);
}
