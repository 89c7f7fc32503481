//! Works a rank's lock: by loads and stores, by NIC atomics, or else through that rank's proxy.

use super::gating::{Answers, Locks};
use super::stall::Stall;
use crate::epoch::Epochs;
use crate::message::{Command, LocalPeer, LockReply};
use crate::path::{LossWatch, NicWord, Peers, order_memory};
use crate::shared::{
    Entries, FairLock, Gate, GateCommand, Held, LockRequest, LockState, LockWord, QueuePosition,
    Side,
};
use crate::wait::{self, Spinner};
use ferry_ffi::{Error, FlushScope, InsideMpi, LockKind, Result, error};
use ferry_transport::api::Atomic;
use std::iter::once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The word of a NIC lock does not say who holds it, so after this long every rank is looked for.
const FIRST_SEARCH: Duration = Duration::from_secs(1);

/// What this process has used. A new window's gates start on the side of `MPI_Win_lock_all`, unless its ranks
/// have only ever taken exclusive locks. So a program that keeps to either turns no gate, but for its windows
/// before its first exclusive lock. Relaxed: the ranks act only on the copies that they exchange.
pub static HAS_LOCKED_ONE: AtomicBool = AtomicBool::new(false);
pub static HAS_LOCKED_ALL: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub struct WindowLocks<'a> {
    pub mpi: InsideMpi<'a>,
    pub peers: &'a Peers,
    pub epochs: &'a Epochs,
    /// Set for taking a lock.
    pub stall: Option<&'a Stall<'a>>,
}

impl Locks for WindowLocks<'_> {
    fn rank(&self) -> usize {
        self.peers.rank
    }

    fn is_multithreaded(&self) -> bool {
        self.epochs.is_multithreaded
    }

    fn exclusive_side(&self) -> Side {
        self.epochs.exclusive_side
    }

    fn gate(&self) -> &Gate {
        &self.epochs.gate.from_peers.gate
    }

    fn entries(&self) -> &Entries {
        &self.epochs.control.own.entries
    }

    #[inline(always)]
    fn mapped_lock(&self, rank: usize) -> Option<&FairLock> {
        self.peers[rank].control.as_ref().filter(|_| !self.peers.nic.locks).map(|it| &*it.lock)
    }

    #[inline(always)]
    fn acquire(&self, rank: usize, kind: LockKind, on_wait: impl FnMut(Duration)) -> Result<Held> {
        match self.mapped_lock(rank).map(|lock| lock.join(kind)) {
            Some(Ok(Ok(held))) => Ok(held),
            None if !self.peers.nic.locks => self.await_grant(rank, kind, on_wait),
            joined => self.wait_for_lock(rank, kind, joined.and_then(|Ok(it)| it.err()), on_wait),
        }
    }

    /// Completes the operations under the lock first.
    #[inline(always)]
    fn release(&self, rank: usize, held: Held) -> Result {
        let Some(lock) = self.mapped_lock(rank) else { return self.release_remotely(rank, held) };
        let outcome = self.peers[rank].finish_epoch(self.mpi);
        lock.release(held);
        self.tell_remote_waiters(rank, lock);
        outcome
    }

    fn hosts(&self) -> usize {
        self.peers.table.local_groups.len()
    }

    fn command(&self, hosts: &[usize], command: GateCommand, target: Option<usize>) -> Answers {
        if command == GateCommand::Turn(self.epochs.exclusive_side) {
            HAS_LOCKED_ONE.store(true, Relaxed);
        }
        let (Self { mpi, peers, .. }, gate) = (*self, self.gate());
        let handle_here = |&host: &usize| {
            let is_here = peers.table.local_groups[host][0] == peers.table.mapped[0];
            is_here.then(|| gate.handle_command(command, peers.on_this_host().iter()))
        };
        let (mut answers, mut began) = (Vec::from_iter(hosts.iter().map(handle_here)), None);
        // A rank that is lost, or is still creating the window, gives no answer.
        loop {
            let unanswered = (0..hosts.len()).filter(|&index| answers[index].is_none());
            let ask = |index: usize| Some((index, rank_to_ask(peers, hosts[index], target)?));
            let (indices, ranks): (Vec<_>, Vec<_>) = unanswered.filter_map(ask).unzip();
            if ranks.is_empty() {
                return answers;
            }
            match began {
                None => began = Some(Instant::now()),
                Some(began) => wait::pause(mpi, &peers.window.providers, began.elapsed()),
            }
            for (index, reply) in
                indices.into_iter().zip(peers.ask_all(mpi, &ranks, Command::Gate(command)))
            {
                answers[index] = reply.ok().flatten();
            }
        }
    }

    fn is_lost(&self, rank: usize) -> bool {
        self.peers.find_lost(once(rank)).is_some()
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn pause(&self, waited: Duration) {
        self.look_at_stall();
        wait::pause(self.mpi, &self.peers.window.providers, waited);
    }
}

impl<'a> WindowLocks<'a> {
    #[inline(always)]
    pub fn new(mpi: InsideMpi<'a>, peers: &'a Peers, epochs: &'a Epochs) -> Self {
        Self { mpi, peers, epochs, stall: None }
    }

    fn look_at_stall(self) {
        self.stall.inspect(|stall| stall.look(self.mpi, self.peers));
    }

    /// For a mapped lock, in whose queue this rank has that `place`, or one that NICs work.
    #[inline(never)]
    fn wait_for_lock(
        self,
        rank: usize,
        kind: LockKind,
        place: Option<QueuePosition>,
        mut on_wait: impl FnMut(Duration),
    ) -> Result<Held> {
        let (Self { mpi, peers, .. }, mapped) = (self, self.mapped_lock(rank));
        let (mut request, mut spinner, mut lost) =
            (LockRequest::new(kind, place), Spinner::default(), None);
        let mut watch =
            LossWatch::new(if peers.nic.locks { FIRST_SEARCH } else { LossWatch::INTERVAL });
        let mut next_reminder = Duration::ZERO;
        loop {
            let held = match mapped {
                Some(lock) => {
                    request.poll(lock, Instant::now).unwrap_or_else(|never| match never {})
                }
                None => request.poll(&peers.nic_lock(mpi, rank)?, Instant::now)?,
            };
            if let Some(outcome) = held.map(Ok).or(lost.map(|rank| Err(peers.lost(rank)))) {
                return outcome;
            }
            let mut look = || {
                let waited = watch.waited();
                on_wait(waited);
                self.look_at_stall();
                lost = match mapped {
                    Some(_) if watch.is_due(waited, LossWatch::INTERVAL) => peers
                        .on_this_host()
                        .iter()
                        .position(LocalPeer::died_locking)
                        .map(|index| peers.table.mapped[index]),
                    None if watch.is_due(waited, waited.min(10 * FIRST_SEARCH)) => {
                        peers.find_lost(0..peers.len())
                    }
                    _ => None,
                };
                waited
            };
            match mapped {
                Some(lock) => spinner.spin(mpi, &peers.window.providers, || {
                    // The writer before this rank may be another host's, whose holdoff has no timer.
                    let waited = look();
                    if kind == LockKind::Shared
                        && waited >= next_reminder
                        && lock.has_readers_inside()
                    {
                        next_reminder = next_reminder_after(waited);
                        self.tell_remote_waiters(rank, lock);
                    }
                }),
                None => wait::pause(mpi, &peers.window.providers, look()),
            }
        }
    }

    /// Has the owner of a mapped lock grant it to the ranks of other hosts whose turn has come.
    #[inline(always)]
    fn tell_remote_waiters(self, rank: usize, lock: &FairLock) {
        if lock.has_remote_waiters() {
            advance_lock(self.mpi, self.peers, rank);
        }
    }

    /// Has the rank's proxy take the lock.
    #[inline(never)]
    fn await_grant(
        self,
        rank: usize,
        kind: LockKind,
        mut on_wait: impl FnMut(Duration),
    ) -> Result<Held> {
        let Self { mpi, peers: peers @ Peers { window, .. }, .. } = self;
        let (origin, mut reply, mut spinner) = (peers.origin(rank), None, Spinner::default());
        let (mut watch, mut next_reminder) = (LossWatch::new(LossWatch::INTERVAL), Duration::ZERO);
        origin.send_now(mpi, Command::Lock(kind, window.id));
        while let None | Some(LockReply::AfterHoldoff) = reply {
            origin.link.failure().map_or(Ok(()), |_| Err(peers.lost(rank)))?;
            spinner.spin_or_sleep(mpi, &window.providers, || {
                let waited = watch.waited();
                on_wait(waited);
                self.look_at_stall();
                _ = watch.is_due(waited, LossWatch::INTERVAL) && origin.link.probe_for_loss();
                if reply.is_some() && waited >= next_reminder {
                    next_reminder = next_reminder_after(waited);
                    advance_lock(mpi, peers, rank);
                }
            });
            reply = window.lock_replies.lock().remove(&origin.link.id()).or(reply);
        }
        match kind {
            _ if reply == Some(LockReply::Never) => {
                Err(error!(Other, "a rank on the host of rank {rank} has ended with a lock held"))
            }
            // The proxy remembers the phase.
            LockKind::Shared => Ok(Held::Shared { phase: false }),
            LockKind::Exclusive => Ok(Held::Exclusive),
        }
    }

    #[inline(never)]
    fn release_remotely(self, rank: usize, held: Held) -> Result {
        let (Self { mpi, peers, .. }, peer) = (self, &self.peers[rank]);
        order_memory(FlushScope::Target);
        if peers.nic.locks {
            return peer
                .finish_epoch(mpi)
                .and(peers.nic_lock(mpi, rank).and_then(|word| word.leave(held)));
        }
        // It goes behind the operations, in the same request if they fit.
        peers.origin(rank).writer(mpi).add_command(Command::Unlock);
        peer.finish_epoch(mpi)
    }
}

/// When a waiter next has a target look at its lock. A holdoff then lasts up to half as long again.
fn next_reminder_after(waited: Duration) -> Duration {
    waited + (waited / 2).max(Duration::from_micros(50))
}

#[cold]
fn advance_lock(mpi: InsideMpi, peers: &Peers, rank: usize) {
    if rank == peers.rank {
        return peers.window.advance_lock();
    }
    let origin = peers.origin(rank);
    origin.send_now(mpi, Command::AdvanceLock);
    origin.link.wake_once();
}

/// The same fair lock, in a word that no CPU touches.
impl LockWord for NicWord<'_> {
    type Error = Error;

    fn load(&self) -> Result<LockState> {
        self.fetch(Atomic::Add(0)).map(LockState)
    }

    fn update(&self, change: impl Fn(LockState) -> Option<LockState>) -> Result<LockState> {
        self.change(|word| change(LockState(word)).map_or(word, |state| state.0)).map(LockState)
    }

    fn subtract(&self, amount: u64) -> Result {
        self.fetch(Atomic::Add(amount.wrapping_neg())).map(drop)
    }
}

/// A rank of another host: if possible one that needs no further connection, and otherwise one that
/// this host's other ranks do not choose.
fn rank_to_ask(peers: &Peers, host: usize, target: Option<usize>) -> Option<usize> {
    let ranks = &peers.table.local_groups[host];
    let place_here = peers.table.mapped.partition_point(|&rank| rank < peers.rank);
    let candidates = ranks.iter().copied().cycle().skip(place_here % ranks.len()).take(ranks.len());
    let cost = |rank: usize| {
        let link = peers.table.link(rank).filter(|link| link.failure().is_none())?;
        Some((target != Some(rank), !link.is_connected()))
    };
    candidates.filter(|&rank| cost(rank).is_some()).min_by_key(|&rank| cost(rank))
}
