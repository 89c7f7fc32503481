//! Works a rank's lock: by loads and stores, by messages to that rank, or by NIC atomics.

use super::Window;
use super::flush::order_memory;
use super::loss::wait_unless_lost;
use super::member::Member;
use crate::control::{Entries, FairLock, Gate, GateAnswer, GateCommand, Held, Place, Side, Waiter};
use crate::locking::LockRoutes;
use crate::protocol::{Channel, pause};
use crate::runtime::Progress;
use ferry_ffi::{LockKind, Reach, Result};
use std::iter::once;
use std::time::{Duration, Instant};

impl LockRoutes for Window {
    fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    fn is_multithreaded(&self) -> bool {
        self.epochs.is_multithreaded
    }

    #[inline(always)]
    fn exclusive_side(&self) -> Side {
        self.exclusive_side
    }

    #[inline(always)]
    fn gate(&self) -> &Gate {
        self.gate.gate()
    }

    #[inline(always)]
    fn entries(&self) -> &Entries {
        self.epochs.control.entries()
    }

    #[inline(always)]
    fn mapped_lock(&self, rank: usize) -> Option<&FairLock> {
        self.members[rank].control.as_ref().filter(|_| !self.nic.has_locks).map(|it| it.lock())
    }

    #[inline(always)]
    fn acquire(&self, rank: usize, kind: LockKind, on_wait: impl FnMut(Duration)) -> Result<Held> {
        match self.mapped_lock(rank) {
            Some(lock) => {
                lock.request(kind).or_else(|place| self.wait_in_queue(lock, place, on_wait))
            }
            None => self.acquire_remotely(rank, kind, on_wait),
        }
    }

    /// Completes the operations under the lock first.
    #[inline(always)]
    fn release(&self, rank: usize, held: Held) -> Result {
        let Some(lock) = self.mapped_lock(rank) else { return self.release_remotely(rank, held) };
        let outcome = self.complete_for_unlock(&self.members[rank]);
        lock.release(held);
        outcome
    }

    fn hosts(&self) -> usize {
        self.team.islands.len()
    }

    fn command(
        &self,
        hosts: &[usize],
        command: GateCommand,
        target: Option<usize>,
    ) -> Vec<Option<GateAnswer>> {
        self.command_gates(hosts, command, target)
    }

    fn is_lost(&self, rank: usize) -> bool {
        self.find_lost(once(rank)).is_some()
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn pause(&self, waited: Duration) {
        pause::<Progress>(waited);
    }
}

impl Window {
    #[inline(never)]
    fn wait_in_queue(
        &self,
        lock: &FairLock,
        place: Place,
        on_wait: impl FnMut(Duration),
    ) -> Result<Held> {
        let (mut waiter, mut held) = (Waiter::new(place), None);
        let has_lock = || {
            held = held.or_else(|| lock.poll(&mut waiter, Instant::now));
            held.is_some()
        };
        let find_dead = || {
            let dead = self.neighbours().position(|neighbour| neighbour.died_locking());
            dead.map(|index| self.team.mapped[index])
        };
        wait_unless_lost(has_lock, on_wait, find_dead).map_err(|rank| self.lost(rank))?;
        Ok(held.expect("the wait has ended with it"))
    }

    #[inline(never)]
    fn acquire_remotely(
        &self,
        rank: usize,
        kind: LockKind,
        on_wait: impl FnMut(Duration),
    ) -> Result<Held> {
        if self.nic.has_locks {
            return self.acquire_by_nic(rank, kind, on_wait);
        }
        let channel = self.channel(rank);
        let locked = channel.lock::<Progress>(self.local.switchboard(), kind, on_wait);
        locked.inspect_err(|_| channel.write_off())?;
        // The target remembers the phase.
        Ok(if kind == LockKind::Shared { Held::Shared { phase: false } } else { Held::Exclusive })
    }

    #[inline(never)]
    fn release_remotely(&self, rank: usize, held: Held) -> Result {
        let member = &self.members[rank];
        if self.nic.has_locks {
            return self.complete_for_unlock(member).and(self.release_by_nic(rank, held));
        }
        order_memory(Reach::Target);
        self.channel(rank).unlock::<Progress>(self.local.switchboard());
        self.complete_for_unlock(member)
    }

    /// Operations on a lost target are reported this last time.
    #[inline(always)]
    pub(super) fn complete_for_unlock(&self, member: &Member) -> Result {
        member.channel.get().map_or(Ok(()), |channel| self.finish_channel(channel))
    }

    #[inline(never)]
    fn finish_channel(&self, channel: &Channel) -> Result {
        self.complete_channel(channel, Reach::Target).inspect_err(|_| channel.write_off())
    }
}
