//! Ranks as coroutines. Each look at a shared word takes a random time, in which the others run.

use super::reference::{Action, Holders, has_message};
use crate::shared::{
    Entries, FairLock, Gate, GateAnswer, GateCommand, GateUser, Held, LockRequest, Side,
};
use crate::sync::gating::{self, Locks};
use fastrand::Rng;
use ferry_ffi::{LockKind, Result};
use generator::{Gn, Scope};
use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

/// No test's program stands still for this long.
const HANG: Duration = Duration::from_secs(2);
const STACK_WORDS: usize = 16 << 10;

pub struct Setup {
    pub seed: u64,
    /// Rank `r` is on host `r % hosts`.
    pub hosts: usize,
    /// Rank 0 dies once a gate has obeyed the first such command of its.
    pub dies_after: Option<fn(GateCommand) -> bool>,
}

#[derive(Default)]
pub struct Report {
    pub finished_at: Vec<Duration>,
    /// The longest time in which no rank computed or got further.
    pub longest_stall: Duration,
    pub commands: usize,
    pub reopenings: usize,
    pub has_death: bool,
}

struct World<'a> {
    setup: &'a Setup,
    programs: &'a [Vec<Action>],
    rng: RefCell<Rng>,
    start: Instant,
    time: Cell<Duration>,
    /// When some rank last got further, or will stop computing.
    busy_until: Cell<Duration>,
    locks: Vec<FairLock>,
    entries: Vec<Entries>,
    gates: Vec<Gate>,
    done: RefCell<Vec<usize>>,
    holders: RefCell<Holders>,
    report: RefCell<Report>,
}

#[derive(Clone, Copy)]
struct ModelPeer<'a>(&'a World<'a>, usize);

struct Rank<'a, 'scope> {
    world: &'a World<'a>,
    rank: usize,
    /// It yields how long it sleeps, or `None` as it dies.
    scope: RefCell<Scope<'scope, 'a, (), Option<Duration>>>,
}

impl Setup {
    /// Panics if two ranks ever hold locks that conflict, or if the ranks hang.
    pub fn run(&self, programs: &[Vec<Action>]) -> Report {
        let ranks = programs.len();
        let world = World {
            setup: self,
            programs,
            rng: Rng::with_seed(self.seed).into(),
            start: Instant::now(),
            time: Cell::default(),
            busy_until: Cell::default(),
            locks: (0..ranks).map(|_| FairLock::default()).collect(),
            entries: (0..ranks).map(|_| Entries::default()).collect(),
            gates: (0..self.hosts).map(|_| Gate::default()).collect(),
            done: vec![0; ranks].into(),
            holders: Holders::new(ranks).into(),
            report: Report { finished_at: vec![Duration::ZERO; ranks], ..Report::default() }.into(),
        };
        world.schedule();
        world.report.take()
    }
}

impl<'a> World<'a> {
    fn schedule(&'a self) {
        let start = |rank| {
            let coroutine = Gn::new_scoped_opt_local(STACK_WORDS, move |scope| {
                Rank { world: self, rank, scope: scope.into() }.run();
                None
            });
            (Duration::ZERO, rank, coroutine)
        };
        let mut running: Vec<_> = (0..self.programs.len()).map(start).collect();
        while let Some(next) = (0..running.len()).min_by_key(|&index| running[index].0) {
            let (wakes_at, rank, coroutine) = &mut running[next];
            let stall = wakes_at.saturating_sub(self.busy_until.get());
            assert!(
                stall < HANG,
                "seed {} hangs at {:?}: {:?}",
                self.setup.seed,
                self.done,
                self.programs
            );
            self.time.set(*wakes_at);
            let sleep = coroutine.next().flatten();
            let report = &mut *self.report.borrow_mut();
            report.longest_stall = report.longest_stall.max(stall);
            report.finished_at[*rank] = *wakes_at;
            match sleep {
                Some(sleep) => *wakes_at += sleep,
                None => drop(running.swap_remove(next)),
            }
        }
    }

    fn has_died(&self, rank: usize) -> bool {
        rank == 0 && self.report.borrow().has_death
    }

    fn ranks_of(&'a self, host: usize) -> impl Iterator<Item = ModelPeer<'a>> + Clone {
        (host..self.programs.len()).step_by(self.setup.hosts).map(|rank| ModelPeer(self, rank))
    }
}

impl GateUser for ModelPeer<'_> {
    fn lock(&self) -> &FairLock {
        &self.0.locks[self.1]
    }

    fn entries(&self) -> &Entries {
        &self.0.entries[self.1]
    }

    fn has_died(&self) -> bool {
        self.0.has_died(self.1)
    }
}

impl Rank<'_, '_> {
    fn run(&self) {
        let (world, rank) = (self.world, self.rank);
        let mut held = vec![Held::Exclusive; world.programs.len()];
        for &action in &world.programs[rank] {
            match action {
                Action::Lock(LockKind::Shared, target) => {
                    held[target] = self.acquire(target, LockKind::Shared, |_| {}).unwrap();
                }
                Action::Lock(LockKind::Exclusive, target) => {
                    gating::lock_exclusive(self, target).unwrap();
                    held[target] = Held::Exclusive;
                }
                Action::LockAll => gating::lock_all(self),
                Action::Receive(sender) => {
                    let began = self.now();
                    while !has_message(world.programs, &world.done.borrow(), sender, rank) {
                        self.pause(self.now() - began);
                    }
                }
                _ => {}
            }
            assert!(
                world.holders.borrow().allows(action),
                "seed {}: {action:?} conflicts",
                world.setup.seed
            );
            world.holders.borrow_mut().apply(rank, action);
            world.done.borrow_mut()[rank] += 1;
            let work = if let Action::Compute(work) = action { work } else { Duration::ZERO };
            world.busy_until.set(world.busy_until.get().max(world.time.get() + work));
            self.sleep(work);
            match action {
                Action::Unlock(target) => {
                    self.release(target, held[target]).unwrap();
                    if held[target] == Held::Exclusive {
                        gating::end_exclusive(self);
                    }
                }
                Action::UnlockAll => gating::unlock_all(self),
                _ => {}
            }
        }
    }

    fn sleep(&self, time: Duration) {
        self.scope.borrow_mut().yield_with(Some(time));
    }

    fn is_here(&self, host: usize) -> bool {
        host % self.hosts() == self.rank % self.hosts()
    }

    /// One way of a message or of a cache line. Now and then the rank is descheduled.
    fn travel(&self, host: usize) {
        let mut rng = self.world.rng.borrow_mut();
        let most = if rng.u16(..1000) == 0 {
            100_000
        } else if self.is_here(host) {
            200
        } else {
            8_000
        };
        let nanoseconds = rng.u64(1..most);
        drop(rng);
        self.sleep(Duration::from_nanos(nanoseconds));
    }
}

impl Locks for &Rank<'_, '_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn is_multithreaded(&self) -> bool {
        self.world.setup.seed % 4 == 3
    }

    fn exclusive_side(&self) -> Side {
        self.world.setup.seed % 5 != 4
    }

    fn gate(&self) -> &Gate {
        self.travel(self.rank);
        &self.world.gates[self.rank % self.hosts()]
    }

    fn entries(&self) -> &Entries {
        self.travel(self.rank);
        &self.world.entries[self.rank]
    }

    fn mapped_lock(&self, rank: usize) -> Option<&FairLock> {
        self.is_here(rank).then(|| &self.world.locks[rank])
    }

    fn acquire(
        &self,
        rank: usize,
        kind: LockKind,
        mut on_wait: impl FnMut(Duration),
    ) -> Result<Held> {
        let (lock, began) = (&self.world.locks[rank], self.now());
        let mut request = LockRequest::new(kind, None);
        loop {
            self.travel(rank);
            let Ok(held) = request.poll(lock, || self.now());
            self.travel(rank);
            if let Some(held) = held {
                return Ok(held);
            }
            on_wait(self.now() - began);
            self.pause(self.now() - began);
        }
    }

    fn release(&self, rank: usize, held: Held) -> Result {
        self.travel(rank);
        self.world.locks[rank].release(held);
        self.travel(rank);
        Ok(())
    }

    fn hosts(&self) -> usize {
        self.world.setup.hosts
    }

    fn command(
        &self,
        hosts: &[usize],
        command: GateCommand,
        _: Option<usize>,
    ) -> Vec<Option<GateAnswer>> {
        let world = self.world;
        let ask = |&host: &usize| {
            self.travel(host);
            world.ranks_of(host).find(|peer| !peer.has_died())?;
            let answer = world.gates[host].handle_command(command, world.ranks_of(host));
            let mut report = world.report.borrow_mut();
            report.commands += 1;
            report.reopenings += usize::from(matches!(command, GateCommand::Reopen(_)));
            let dies = self.rank == 0 && world.setup.dies_after.is_some_and(|is| is(command));
            report.has_death |= dies;
            drop(report);
            if dies {
                self.scope.borrow_mut().yield_with(None);
            }
            self.travel(host);
            Some(answer)
        };
        hosts.iter().map(ask).collect()
    }

    fn is_lost(&self, rank: usize) -> bool {
        self.world.has_died(rank)
    }

    fn now(&self) -> Instant {
        self.world.start + self.world.time.get()
    }

    fn pause(&self, waited: Duration) {
        self.sleep(crate::wait::pause_after(waited) + Duration::from_nanos(100));
    }
}
