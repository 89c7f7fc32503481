//! Says whom a long wait is for, with `osc_ferry_verbose` or a tool on.
//!
//! Neither a lock nor a barrier records who keeps it waiting, so the waiting rank asks the others.
//! Each answer carries the chain of ranks that its sender waits for in turn, which shows a cycle
//! even across windows.

use super::status;
use crate::message::Command;
use crate::message::observer::{LONG_WAIT, RankStatus, Waiter, name_ranks};
use crate::path::Peers;
use ferry_ffi::{InsideMpi, LockKind, Ranks, Result, say};
use ferry_stacks::Site;
use std::cell::RefCell;
use std::iter::once;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A chain grows by one rank with each round of questions, so those start earlier.
const ASK_AFTER: Duration = Duration::from_secs(6);
const ASK_INTERVAL: Duration = Duration::from_millis(250);
/// Or a late rank would have every rank of a large job connect to every other.
const MOST_NEW_CONNECTIONS: usize = 64;

#[derive(Clone, Copy)]
pub enum Awaited<'a> {
    Lock { rank: usize, kind: LockKind },
    LockAll,
    Post { rank: usize },
    Completes { origins: &'a Ranks },
    Fence { barrier: u32 },
}

/// One wait.
pub struct Stall<'a> {
    awaited: Awaited<'a>,
    inquiry: RefCell<Option<Box<Inquiry>>>,
}

struct Inquiry {
    since: Instant,
    next_round: Duration,
    /// The ranks that kept this one waiting at the last round.
    blockers: Vec<usize>,
    is_reported: bool,
}

impl Drop for Inquiry {
    fn drop(&mut self) {
        if self.next_round > ASK_AFTER {
            status::publish_chain(&[]);
        }
    }
}

impl<'a> Stall<'a> {
    #[inline(always)]
    pub fn new(awaited: Awaited<'a>) -> Self {
        Self { awaited, inquiry: RefCell::new(None) }
    }

    /// To be called now and then during the wait, with no lock held.
    #[inline(never)]
    pub fn look(&self, mpi: InsideMpi, peers: &Peers) {
        if peers.window.observers.inspector.get().is_none() {
            return;
        }
        peers.window.observers.listener.get().inspect(|listener| listener.on_wait(mpi));
        let mut inquiry = self.inquiry.borrow_mut();
        let inquiry = inquiry.get_or_insert_with(|| {
            let (since, blockers) = (Instant::now(), Vec::new());
            Box::new(Inquiry { since, next_round: ASK_AFTER, blockers, is_reported: false })
        });
        let waited = inquiry.since.elapsed();
        if waited < inquiry.next_round {
            return;
        }
        let reports = waited >= LONG_WAIT && !inquiry.is_reported;
        if reports || inquiry.next_round == ASK_AFTER {
            inquiry.blockers = self.suspects(peers);
        }
        let answers = self.ask(mpi, peers, &inquiry.blockers);
        inquiry.blockers = answers.iter().map(|&(rank, _)| rank).collect();
        inquiry.next_round = inquiry.since.elapsed() + ASK_INTERVAL;

        let own = status::own_waiter(peers);
        let chains = answers.iter().map(|(_, status)| &status.chain[..]);
        let chain = chains.max_by_key(|chain| (chain.contains(&own), chain.len()));
        let chain = chain.unwrap_or_default();
        let cycle = chain.iter().position(|&waiter| waiter == own).map(|end| &chain[..end]);
        status::publish_chain(cycle.unwrap_or(chain));
        if reports {
            inquiry.is_reported = true;
            self.report(mpi, peers, &inquiry.blockers, cycle);
        }
    }

    fn suspects(&self, peers: &Peers) -> Vec<usize> {
        let ranks = match self.awaited {
            Awaited::Post { rank } => vec![rank],
            Awaited::Completes { origins } => origins.iter().collect(),
            // Downwards, as a barrier depends on them.
            _ => (0..peers.rank).rev().chain((peers.rank..peers.len()).rev()).collect(),
        };
        let mut new_connections = 0;
        let can_be_asked = |&rank: &usize| {
            // Without `osc_ferry_verbose`, a rank on this host may serve no messages at all.
            let control = peers[rank].control.as_ref();
            let answers = control.is_none_or(|it| it.own.answers_questions.load(Relaxed));
            peers.table.link(rank).filter(|_| answers).is_some_and(|link| {
                let is_free = control.is_some() || link.is_connected();
                new_connections += usize::from(!is_free);
                is_free || new_connections <= MOST_NEW_CONNECTIONS
            })
        };
        let mut ranks: Vec<_> = ranks.into_iter().filter(can_be_asked).collect();
        ranks.sort_unstable();
        ranks
    }

    /// Returns those of `ranks` that keep this one waiting.
    fn ask(&self, mpi: InsideMpi, peers: &Peers, ranks: &[usize]) -> Vec<(usize, RankStatus)> {
        let about = if let Awaited::Lock { rank, .. } = self.awaited { rank } else { peers.rank };
        let answers = peers.ask_all::<Option<RankStatus>>(mpi, ranks, Command::Inspect(about));
        let keeps = |(&rank, it): (_, Result<Option<_>>)| {
            Some((rank, it.ok()??)).filter(|it| self.is_kept_by(&it.1))
        };
        ranks.iter().zip(answers).filter_map(keeps).collect()
    }

    fn is_kept_by(&self, status: &RankStatus) -> bool {
        match self.awaited {
            Awaited::Lock { kind, .. } => {
                status.holds_exclusive || (status.holds_shared && kind == LockKind::Exclusive)
            }
            Awaited::LockAll => status.holds_any_exclusive,
            Awaited::Post { .. } => true,
            Awaited::Completes { .. } => status.owes_complete,
            Awaited::Fence { barrier } => (status.barriers.wrapping_sub(barrier) as i32) < 0,
        }
    }

    fn report(&self, mpi: InsideMpi, peers: &Peers, blockers: &[usize], cycle: Option<&[Waiter]>) {
        let cause = match self.awaited {
            Awaited::Lock { rank, .. } => format!("the lock of rank {rank} is held by"),
            Awaited::LockAll => "an exclusive lock is held by".into(),
            Awaited::Post { .. } => "no MPI_Win_post has come from".into(),
            Awaited::Completes { .. } => "no MPI_Win_complete has come from".into(),
            Awaited::Fence { .. } => "it has not been called by".into(),
        };
        let (call, blockers) = (&Site::here().locate().call, name_ranks(blockers));
        let cycle = cycle.map_or(String::new(), |others| {
            let own = status::own_waiter(peers);
            let all = once(&own).chain(others).chain([&own]).map(|it| it.world_rank.to_string());
            let all = Vec::from_iter(all).join(" -> ");
            format!("\n  these ranks of MPI_COMM_WORLD wait for each other in a cycle: {all}")
        });
        say!(
            "rank {} has waited {} s in {call} on {}: {cause} {blockers}{cycle}",
            peers.rank,
            LONG_WAIT.as_secs(),
            peers.window.title(mpi),
        );
    }
}
