//! The barrier of a fence, and the signals of post, start, complete and wait.

use super::stall::{Awaited, Stall};
use crate::epoch::Hold;
use crate::message::{Command, Origin, Ticket};
use crate::path::Path;
use crate::path::{Peers, order_memory};
use crate::primitives::run_once;
use crate::shared::{Control, Signal, Signals};
use ferry_ffi::{FlushScope, Group, InsideMpi, MpiMutex, Ranks, Result, error};
use std::iter::once;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Never locked during a wait, since one thread may expose the window while another accesses it.
#[derive(Default)]
pub struct ActiveState(MpiMutex<State>);

#[derive(Default)]
struct State {
    is_exposed: bool,
    has_had_access_epoch: bool,
    /// The count of completions that ends the latest exposure epoch.
    completions_due: u32,
    /// An origin that was lost in an exposure epoch. The count means nothing after that.
    broken_by: Option<usize>,
    /// Of the latest access and exposure epochs.
    targets: Ranks,
    origins: Ranks,
}

fn signals<'a>(peers: &Peers, control: &'a Control) -> Signals<'a> {
    // SAFETY: the block is of this window.
    unsafe { control.signals(peers.len()) }
}

fn next_barrier(peers: &Peers) -> u32 {
    peers.window.control.own.barriers.load(Relaxed).wrapping_add(1)
}

fn send_signal(mpi: InsideMpi, peers: &Peers, rank: usize, signal: Signal) {
    match &peers[rank].control {
        Some(control) => signals(peers, control).deliver(signal),
        None => peers.origin(rank).send_now(mpi, Command::Signal(signal)),
    }
}

/// Sends a signal on the connection by which that rank's operations come. Each then carries TCP's
/// acknowledgement of the other. It could overtake a tool's notes.
fn try_notify(peers: &Peers, rank: usize, signal: Signal) -> bool {
    let is_fit = peers[rank].control.is_none() && peers.window.observers.listener.get().is_none();
    let link = peers.table.link(rank).filter(|_| is_fit);
    link.is_some_and(|it| {
        Command::Signal(signal).notify(&peers.window.providers, (it.id(), peers[rank].window))
    })
}

impl ActiveState {
    pub fn is_exposed(&self, mpi: InsideMpi) -> bool {
        self.0.lock(mpi).is_exposed
    }

    /// The last barrier of `MPI_Win_free`. A long wait asks no rank, since any may have left the window.
    pub fn barrier(&self, mpi: InsideMpi, peers: &Peers) -> Result<Result> {
        Self::meet(mpi, peers, true, || {})
    }

    /// The barrier of `MPI_Win_fence`.
    pub fn fence(&self, mpi: InsideMpi, peers: &Peers, needs_answer: bool) -> Result<Result> {
        let stall = Stall::new(Awaited::Fence { barrier: next_barrier(peers) });
        Self::meet(mpi, peers, needs_answer, || stall.look(mpi, peers))
    }

    /// Completes this rank's operations, and returns their outcome, after a dissemination barrier.
    /// No rank has anything left to write to this one's control block if it `needs_answer`, which is why
    /// `MPI_Win_free` may reuse it.
    ///
    /// A rank that finds another lost goes on and says so. Then all that are left fail, and none hangs.
    fn meet(
        mpi: InsideMpi,
        peers: &Peers,
        needs_answer: bool,
        on_look: impl Fn(),
    ) -> Result<Result> {
        let barrier = next_barrier(peers);
        peers.window.control.own.barriers.store(barrier, Relaxed);
        let (ranks, own) = (peers.len(), signals(peers, &peers.window.control));
        let (outcome, has_signalled) = flush_for_barrier(mpi, peers, barrier, needs_answer);
        let mut lost =
            outcome.as_ref().err().and_then(|_| peers.discard_lost(mpi)).map(|rank| rank as u32);
        for round in 0..ranks.next_power_of_two().ilog2() as u8 {
            let (to, from) =
                ((peers.rank + (1 << round)) % ranks, (peers.rank + ranks - (1 << round)) % ranks);
            if round > 0 || !has_signalled {
                send_signal(mpi, peers, to, Signal::Arrived { round, barrier, lost });
            }
            let arrival =
                peers.await_ranks(mpi, || own.has_arrived(round, barrier), once(from), &on_look);
            lost = lost.or(arrival.err().map(|rank| rank as u32)).or(own.lost_rank());
        }
        lost.map_or(Ok(outcome), |rank| Err(peers.lost(rank as usize)))
    }

    /// Returns once every target has posted, and is open.
    pub fn start(&self, mpi: InsideMpi, peers: &Peers, group: &Group) -> Result {
        let mut targets = std::mem::take(&mut self.0.lock(mpi).targets);
        targets.update(group)?;
        let own = signals(peers, &peers.window.control);
        for rank in targets.iter() {
            let used = peers[rank].posts_used.load(Relaxed);
            let stall = Stall::new(Awaited::Post { rank });
            let (has_posted, look) = (|| own.post_parity(rank) != used, || stall.look(mpi, peers));
            peers
                .await_ranks(mpi, has_posted, once(rank), look)
                .map_err(|rank| peers.lost(rank))?;
        }
        for peer in targets.iter().map(|rank| &peers[rank]) {
            peer.posts_used.store(!peer.posts_used.load(Relaxed), Relaxed);
            peer.hold.store(Hold::Started, Relaxed);
        }
        self.0.lock(mpi).targets = targets;
        Ok(())
    }

    /// A target's own wait sees to it that the operations are applied.
    pub fn complete(&self, mpi: InsideMpi, peers: &Peers) -> Result {
        let targets = std::mem::take(&mut self.0.lock(mpi).targets);
        let completed = Signal::Completed { rank: peers.rank as u32 };
        let sent = targets.iter().filter_map(|rank| {
            peers[rank].hold.store(Hold::Nothing, Relaxed);
            peers[rank].origin.get().inspect(|origin| origin.note_flush());
            let is_needed = |it: &&Arc<Origin>| peers[rank].control.is_none() || !it.is_idle();
            let Some(origin) = peers[rank].origin.get().filter(is_needed) else {
                send_signal(mpi, peers, rank, completed);
                return None;
            };
            Some((origin, send_with_signal(mpi, peers, origin, completed, false)))
        });
        let outcome = peers.finish_all(mpi, sent).inspect_err(|_| _ = peers.discard_lost(mpi));
        let state = &mut *self.0.lock(mpi);
        (state.targets, state.has_had_access_epoch) = (targets, true);
        outcome
    }

    /// For `MPI_Win_free`, which a target may call without that wait. The barrier reports a lost rank.
    pub fn confirm_completed(&self, mpi: InsideMpi, peers: &Peers) {
        if self.0.lock(mpi).has_had_access_epoch {
            let origins = peers.iter().filter_map(|peer| peer.origin.get());
            let origins = Vec::from_iter(origins.filter(|it| it.writer(mpi).is_unconfirmed()));
            Origin::ask_all::<()>(mpi, &origins, Command::Ping);
        }
    }

    pub fn post(&self, mpi: InsideMpi, peers: &Peers, group: &Group) -> Result {
        let state = &mut *self.0.lock(mpi);
        if state.is_exposed {
            return Err(error!(RmaSync, "MPI_Win_post inside the exposure epoch of another"));
        }
        state.origins.update(group)?;
        state.is_exposed = true;
        state.completions_due =
            state.completions_due.wrapping_add(state.origins.iter().len() as u32);
        for origin in state.origins.iter() {
            let posted = Signal::Posted { rank: peers.rank as u32 };
            if !try_notify(peers, origin, posted) {
                send_signal(mpi, peers, origin, posted);
            }
        }
        Ok(())
    }

    /// Ends the exposure epoch if it is over, or one of its origins is lost, and says whether it has.
    /// `None` if there is no such epoch.
    pub fn end_exposure(&self, mpi: InsideMpi, peers: &Peers, waits: bool) -> Option<Result<bool>> {
        let (due, broken_by, origins) = {
            let mut state = Some(self.0.lock(mpi)).filter(|state| state.is_exposed)?;
            (state.completions_due, state.broken_by, std::mem::take(&mut state.origins))
        };
        let is_over = || signals(peers, &peers.window.control).completions() == due;
        let outcome = match broken_by {
            Some(rank) => Err(rank),
            None if waits || is_over() => {
                let stall = Stall::new(Awaited::Completes { origins: &origins });
                peers
                    .await_ranks(mpi, is_over, origins.iter(), || stall.look(mpi, peers))
                    .map(|()| true)
            }
            None => {
                run_once(mpi);
                peers.find_lost(origins.iter()).filter(|_| !is_over()).map_or(Ok(false), Err)
            }
        };
        let mut state = self.0.lock(mpi);
        (state.broken_by, state.origins, state.is_exposed) =
            (outcome.err(), origins, outcome == Ok(false));
        Some(outcome.map_err(|rank| peers.lost(rank)))
    }
}

/// Completes this rank's operations. If only the first round's partner has any, that round's signal
/// goes behind them in the same message, and this says so.
fn flush_for_barrier(
    mpi: InsideMpi,
    peers: &Peers,
    barrier: u32,
    needs_answer: bool,
) -> (Result, bool) {
    let partner = peers[(peers.rank + 1) % peers.len()].origin.get().filter(|partner| {
        let is_idle_or_partner = |origin: &Arc<_>| Arc::ptr_eq(origin, partner) || origin.is_idle();
        partner.has_messages_in_flight()
            && !partner.applies_itself()
            && peers.dispatcher.backlog.of_window(peers.window.id).iter().all(is_idle_or_partner)
    });
    let Some(partner) = partner else { return (peers.flush_all(mpi, FlushScope::Target), false) };
    order_memory(FlushScope::Target);
    let arrival = Signal::Arrived { round: 0, barrier, lost: None };
    // A third rank could leave the barrier, and reach the partner before these operations.
    let ticket = send_with_signal(mpi, peers, partner, arrival, needs_answer || peers.len() > 2);
    (peers.finish_all(mpi, once((partner, ticket))), true)
}

/// Sends a signal behind the operations, and returns what to wait for. The target applies them before
/// it sees the signal, so that is only the fetches, unless the caller `needs_answer` or the target
/// may refuse something.
fn send_with_signal(
    mpi: InsideMpi,
    peers: &Peers,
    origin: &Arc<Origin>,
    signal: Signal,
    needs_answer: bool,
) -> Ticket {
    let mut writer = origin.writer(mpi);
    writer.add_command(Command::Signal(signal));
    let (span, is_dynamic) = (writer.take_span(), peers.window.is_dynamic());
    let needs_answer = needs_answer
        || origin.link.failure().is_some()
        || is_dynamic && span.is_some_and(|span| !origin.finds_attached(mpi, &span));
    // After a fence the next operation may follow at once. If it takes another path, it has to know
    // when these have been applied. So has the next fence, whose signal is a store on this host.
    let peer = &peers[origin.rank];
    let is_overtaken = matches!(signal, Signal::Arrived { .. })
        && (peer.path != Path::Messages || peer.control.is_some());
    if !(needs_answer || is_dynamic || is_overtaken) {
        writer.send_unconfirmed();
    }
    drop(writer);
    origin.send(mpi, if needs_answer { FlushScope::Target } else { FlushScope::Origin })
}
