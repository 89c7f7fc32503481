//! How a rank takes exclusive locks and `MPI_Win_lock_all`, on any path.
//!
//! Both pass their host's gate, which admits one of the two at a time on all hosts. So a lock on all
//! ranks is one step, visits no rank, and never holds some locks while it waits for others.
//!
//! Whoever waits keeps others out for a bounded time only. So ferry blocks for good only where plain
//! unfair locks could too.

mod turn;

use crate::shared::{Entries, FairLock, Gate, GateAnswer, GateCommand, Held, Side, next_allowance};
use ferry_ffi::{LockKind, Result};
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};
use turn::turn_unless;

/// How long a writer that waits for its target keeps `MPI_Win_lock_all` out, at first.
const FIRST_HOLDOFF: Duration = Duration::from_micros(200);
/// A gate that stays closed for this long may have lost the rank that closed it.
const SUSPICION: Duration = Duration::from_millis(50);

/// That of each gate that was asked, or `None` if all the ranks of its host are lost.
pub type Answers = Vec<Option<GateAnswer>>;

/// One rank's way to the locks and gates of a window.
pub trait Locks: Copy {
    fn rank(&self) -> usize;
    fn is_multithreaded(&self) -> bool;
    /// The side of exclusive locks. The other is that of `MPI_Win_lock_all`.
    fn exclusive_side(&self) -> Side;
    /// This host's.
    fn gate(&self) -> &Gate;
    /// This rank's.
    fn entries(&self) -> &Entries;

    /// The lock of `rank`, if this rank works it by loads and stores.
    fn mapped_lock(&self, rank: usize) -> Option<&FairLock>;
    /// Returns with the lock held. Tells `on_wait` now and then how long it has waited.
    fn acquire(&self, rank: usize, kind: LockKind, on_wait: impl FnMut(Duration)) -> Result<Held>;
    fn release(&self, rank: usize, held: Held) -> Result;

    /// The number of gates.
    fn hosts(&self) -> usize;
    /// `target` is a rank that this one is about to talk to anyway.
    fn command(&self, hosts: &[usize], command: GateCommand, target: Option<usize>) -> Answers;
    fn is_lost(&self, rank: usize) -> bool;

    fn now(&self) -> Instant;
    /// Lets others work, for `wait::pause_after`.
    fn pause(&self, waited: Duration);
}

pub fn lock_all(locks: impl Locks) {
    enter(locks, !locks.exclusive_side(), None);
}

/// The epoch's operations must be complete at their targets.
pub fn unlock_all(locks: impl Locks) {
    leave(locks, !locks.exclusive_side());
}

#[inline(always)]
pub fn lock_exclusive(locks: impl Locks, rank: usize) -> Result {
    let how = (locks.exclusive_side(), locks.is_multithreaded());
    let take = |lock| try_exclusive(locks.gate(), locks.entries(), how, lock);
    if locks.mapped_lock(rank).is_some_and(take) { Ok(()) } else { wait_for_exclusive(locks, rank) }
}

/// Passes the gate and takes the lock, if neither takes a wait.
#[inline(always)]
pub fn try_exclusive(
    gate: &Gate,
    entries: &Entries,
    (side, is_multithreaded): (Side, bool),
    lock: &FairLock,
) -> bool {
    let state = gate.state();
    if !state.admits(side) {
        return false;
    }
    // Taking the lock orders the entry before the second look at the gate, at no further cost.
    entries.add(side, state, is_multithreaded);
    if lock.try_exclusive() {
        if gate.state() == state {
            return true;
        }
        // A rank of another host that has queued in this instant is granted the lock by the next tick.
        lock.release(Held::Exclusive);
    }
    entries.remove(side, is_multithreaded);
    false
}

/// Follows the release of the target's lock.
#[inline(always)]
pub fn end_exclusive(locks: impl Locks) {
    leave(locks, locks.exclusive_side());
}

/// The readers of the target may be waiting for a rank that wants `MPI_Win_lock_all`. So a writer
/// that has to wait leaves the gate, and gives its turn up if it cannot come back at once.
#[inline(never)]
fn wait_for_exclusive(locks: impl Locks, rank: usize) -> Result {
    let (side, mut holdoff) = (locks.exclusive_side(), FIRST_HOLDOFF);
    loop {
        enter(locks, side, Some(rank));
        let mut time_outside = None;
        let acquired = locks.acquire(rank, LockKind::Exclusive, |waited| {
            if waited > holdoff && time_outside.replace(waited - holdoff).is_none() {
                leave(locks, side);
            }
        });
        let Some(time_outside) = time_outside else {
            return acquired.map(drop).inspect_err(|_| leave(locks, side));
        };
        let held = acquired?;
        if announce(locks, side) == Arrival::Admitted {
            return Ok(());
        }
        leave(locks, side);
        locks.release(rank, held)?;
        holdoff = next_allowance(holdoff, time_outside);
    }
}

#[derive(PartialEq, Eq)]
enum Arrival {
    Admitted,
    /// The gate is on the other side. Once it has turned, it cannot turn back past this entry.
    BeforeTurn,
    /// The gate is on this side, but closed. The entry must be withdrawn.
    Refused,
}

/// Counts an entry, and looks at the gate.
fn announce(locks: impl Locks, side: Side) -> Arrival {
    let earlier = locks.entries().add(side, locks.gate().state(), locks.is_multithreaded());
    // SeqCst: see `Entries::add`.
    fence(Ordering::SeqCst);
    let state = locks.gate().state();
    // The gate cannot turn before this rank has left. Another thread's entry may be withdrawn.
    let is_inside = earlier > 0 && !locks.is_multithreaded();
    match state.side() == side {
        true if state.admits(side) || is_inside => Arrival::Admitted,
        true => Arrival::Refused,
        false => Arrival::BeforeTurn,
    }
}

#[inline(always)]
fn leave(locks: impl Locks, side: Side) {
    locks.entries().remove(side, locks.is_multithreaded());
}

fn enter(locks: impl Locks, side: Side, target: Option<usize>) {
    loop {
        match announce(locks, side) {
            Arrival::Admitted => return,
            Arrival::BeforeTurn => {
                let has_turned = || locks.gate().state().side() == side;
                turn_unless(locks, side, target, Duration::ZERO, has_turned);
                return;
            }
            Arrival::Refused => {
                leave(locks, side);
                let closed = locks.gate().state();
                let has_changed = || {
                    let state = locks.gate().state();
                    state != closed || state.admits(side) || state.side() != side
                };
                turn_unless(locks, side, target, SUSPICION, has_changed);
            }
        }
    }
}

#[cfg(test)]
#[path = "../../../tests/unit/gating/mod.rs"]
mod model;
