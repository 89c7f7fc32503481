//! MPI's calls on a window that is profiled. The shortcuts stay, and are counted but not timed: they never wait.

use crate::cause::{Cause, Lock, Route, Sums, Why};
use crate::record::Line;
use crate::window::{Held, Profiled, SLOW_ANSWER};
use crate::{clock, counts, requests, traffic};
use ferry_ffi::{
    ActiveTarget, Assertions, Call, CallKind, Communication, Flavor, FlushScope, Group, InsideMpi,
    LockKind, PassiveTarget, Result, SharedPart, StartRequest, Win,
};
use ferry_osc::tool::take_awaited;
use ferry_stacks::Site;
use std::any::Any;

/// A shorter call has waited for nobody.
const SHORTEST_WAIT: u64 = clock::MICROSECOND / 4;
/// A longer copy takes much longer than timing it.
const LONGEST_UNTIMED: usize = 32 << 10;

fn bytes_of(call: &Call) -> usize {
    (call.target.count as usize).wrapping_mul(call.target.datatype.size())
}

fn begin_call() -> u64 {
    take_awaited();
    clock::now()
}

impl Communication for Profiled {
    #[inline(always)]
    unsafe fn try_operate(&self, call: Call) -> bool {
        let bytes = bytes_of(&call);
        // SAFETY: it is the user's call.
        let is_done = bytes <= LONGEST_UNTIMED && unsafe { self.window.try_operate(call) };
        if is_done {
            let kind = match call.kind {
                CallKind::Put => counts::PUTS,
                CallKind::Get => counts::GETS,
                _ => counts::ATOMICS,
            };
            counts::add(counts::MAPPED, kind, bytes);
            traffic::add(|| self.log.world_rank(call.target.rank as usize), bytes);
        }
        is_done
    }

    #[inline(never)]
    unsafe fn operate(&self, mpi: InsideMpi, call: Call) -> Result {
        let (rank, _, start) = (call.target.rank as usize, counts::take_last(), begin_call());
        // SAFETY: it is the user's call.
        let outcome = unsafe { self.window.operate(mpi, call) };
        let mut work = (Cause::Own, Sums::default());
        if let Some((row, kind, bytes)) = counts::take_last() {
            let route = Route { row, is_atomic: kind == counts::ATOMICS, ..self.route_to(rank) };
            work = (
                Cause::Transfer(Route { is_round_trip: false, ..route }),
                Sums { operations: 1, bytes: bytes as u64, ..work.1 },
            );
            traffic::add(|| self.log.world_rank(rank), bytes);
            if !counts::is_done_at_once(row) {
                let mut state = self.log.state.lock();
                let (last, sums) = state.unflushed.entry(rank).or_default();
                (*last, _) = (route, *sums += work.1);
            }
        }
        self.log.add_transfer(Site::here, start, work, take_awaited());
        outcome
    }

    #[inline(always)]
    fn try_skip_request(&self, rank: i32) -> bool {
        self.window.try_skip_request(rank)
    }

    fn track_request(&self, mpi: InsideMpi, call: Call, start: StartRequest) -> Result {
        let rank = call.target.rank as usize;
        let mut start = || start().map(|it| it.on_wait(requests::note_end(self.log.clone(), rank)));
        self.window.track_request(mpi, call, &mut start)
    }
}

impl Profiled {
    /// For messages.
    fn route_to(&self, rank: usize) -> Route {
        let (transport, is_given) = (
            self.window.transport_to(rank),
            matches!(self.window.flavor(), Flavor::Create | Flavor::Dynamic),
        );
        Route {
            row: transport.map_or(counts::MAPPED, |it| counts::row(it.0, true)),
            is_round_trip: true,
            is_atomic: false,
            is_same_host: transport.is_none_or(|it| it.1),
            has_given_memory: is_given && !self.window.has_device_memory(),
        }
    }

    /// Times a call that completes the operations on one target, or on all.
    fn completing(&self, target: Option<i32>, call: impl FnOnce() -> Result) -> Result {
        let (start, outcome) = (begin_call(), call());
        let (mut work, awaited) =
            (self.log.take_work(target.map(|it| it as usize)), take_awaited());
        if let (Cause::Own, Some(rank)) = (work.0, awaited) {
            // For an unlock, or for operations that a local flush has counted.
            work.0 = Cause::Transfer(self.route_to(rank));
        }
        self.log.add_transfer(Site::here, start, work, awaited);
        outcome
    }

    /// Times a call that may wait for one rank.
    fn waiting<T>(
        &self,
        call: impl FnOnce() -> T,
        why: Why,
        rank: impl FnOnce() -> Option<usize>,
    ) -> T {
        let (start, outcome) = (begin_call(), call());
        if let time @ SHORTEST_WAIT.. = self.log.end_call(start) {
            let cause = rank().map_or(Cause::Own, |it| Cause::Rank(why, self.log.world_rank(it)));
            self.log.add(Line(Site::here(), cause), start, Sums::of_call(time));
        }
        outcome
    }

    /// Times a call that enters a barrier, unless the epochs forbid it.
    fn meeting(&self, call: impl FnOnce() -> Result) -> Result {
        let (site, before, start) = (Site::here(), self.window.barriers(), begin_call());
        let outcome = call();
        if outcome.is_err() && self.window.has_lost_rank() {
            self.log.state.lock().is_broken = true;
        }
        if self.window.barriers() != before {
            self.log.add_barrier(site, start);
        }
        outcome
    }

    fn locking(
        &self,
        target: Option<usize>,
        is_exclusive: bool,
        assertions: Assertions,
        call: impl FnOnce() -> Result,
    ) -> Result {
        if assertions.no_check() {
            return call();
        }
        let (site, start) = (Site::here(), begin_call());
        call()?;
        let lock = Lock {
            target: target.map(|it| self.log.world_rank(it).unwrap_or(it as u32)),
            is_exclusive,
        };
        let time = self.log.end_call(start);
        let mut state = self.log.state.lock();
        state.locks.insert(target, Held { site, lock, since: start + time });
        let cause = match target
            .filter(|&it| it < self.window.size() && !self.window.is_on_this_host(it))
        {
            None if time < 4 * SHORTEST_WAIT => Cause::Own,
            None => Cause::Lock(Some(lock)),
            Some(target) => {
                let usual = state.quickest_lock.map_or(SLOW_ANSWER, |it| SLOW_ANSWER.min(3 * it));
                state.quickest_lock = Some(state.quickest_lock.map_or(time, |it| it.min(time)));
                if time < usual {
                    Cause::Transfer(self.route_to(target))
                } else {
                    Cause::Lock(Some(lock))
                }
            }
        };
        drop(state);
        if time >= SHORTEST_WAIT {
            self.log.add(Line(site, cause), start, Sums::of_call(time));
        }
        Ok(())
    }
}

impl ActiveTarget for Profiled {
    fn fence(&self, mpi: InsideMpi, assertions: Assertions) -> Result {
        self.meeting(|| self.window.fence(mpi, assertions))
    }

    fn start(&self, mpi: InsideMpi, targets: &Group, assertions: Assertions) -> Result {
        self.waiting(|| self.window.start(mpi, targets, assertions), Why::PostedLate, take_awaited)
    }

    fn complete(&self, mpi: InsideMpi) -> Result {
        self.completing(None, || self.window.complete(mpi))
    }

    fn post(&self, mpi: InsideMpi, origins: &Group, assertions: Assertions) -> Result {
        self.waiting(|| self.window.post(mpi, origins, assertions), Why::AnsweredLate, take_awaited)
    }

    fn wait(&self, mpi: InsideMpi) -> Result {
        let last = || take_awaited().map(|_| self.window.last_to_complete());
        self.waiting(|| self.window.wait(mpi), Why::CompletedLate, last)
    }

    /// The tests of one epoch count as one wait.
    fn test(&self, mpi: InsideMpi) -> Result<bool> {
        let (start, outcome) = (begin_call(), self.window.test(mpi));
        let (length, mut state) = (self.log.end_call(start), self.log.state.lock());
        if let Ok(false) = outcome {
            state.tested += length;
        } else if let time @ 1.. = std::mem::take(&mut state.tested) {
            drop(state);
            let cause = Cause::Rank(
                Why::CompletedLate,
                self.log.world_rank(self.window.last_to_complete()),
            );
            self.log.add_sums(Line(Site::here(), cause), Sums::of_call(time));
        }
        outcome
    }
}

/// A lock takes no shortcut, since the line that holds it may be needed.
impl PassiveTarget for Profiled {
    fn lock(&self, mpi: InsideMpi, kind: LockKind, rank: i32, assertions: Assertions) -> Result {
        let call = || self.window.lock(mpi, kind, rank, assertions);
        self.locking(Some(rank as usize), kind == LockKind::Exclusive, assertions, call)
    }

    fn unlock(&self, mpi: InsideMpi, rank: i32) -> Result {
        self.completing(Some(rank), || {
            (self.window.unlock(mpi, rank), self.log.end_hold(Some(rank as usize))).0
        })
    }

    fn lock_all(&self, mpi: InsideMpi, assertions: Assertions) -> Result {
        self.locking(None, false, assertions, || self.window.lock_all(mpi, assertions))
    }

    fn unlock_all(&self, mpi: InsideMpi) -> Result {
        self.completing(None, || (self.window.unlock_all(mpi), self.log.end_hold(None)).0)
    }

    fn sync(&self, mpi: InsideMpi) -> Result {
        self.window.sync(mpi)
    }

    fn flush(&self, mpi: InsideMpi, rank: i32, scope: FlushScope) -> Result {
        self.completing(Some(rank), || self.window.flush(mpi, rank, scope))
    }

    fn flush_all(&self, mpi: InsideMpi, scope: FlushScope) -> Result {
        // ARMCI-MPI makes millions of these, on all its windows.
        if scope == FlushScope::Origin && self.log.state.lock().unflushed.is_empty() {
            return self.window.flush_all(mpi, scope);
        }
        self.completing(None, || self.window.flush_all(mpi, scope))
    }

    #[inline(always)]
    fn try_flush(&self, rank: i32, scope: FlushScope) -> bool {
        self.window.try_flush(rank, scope)
    }

    #[inline(always)]
    fn try_flush_all(&self, scope: FlushScope) -> bool {
        self.window.try_flush_all(scope)
    }
}

impl ferry_ffi::Window for Profiled {
    fn shared_query(&self, rank: i32) -> Result<SharedPart> {
        self.window.shared_query(rank)
    }

    unsafe fn attach(&self, mpi: InsideMpi, base: usize, size: usize) -> Result {
        // SAFETY: the user keeps the memory until it is detached.
        self.waiting(
            || unsafe { self.window.attach(mpi, base, size) },
            Why::AnsweredLate,
            take_awaited,
        )
    }

    fn detach(&self, mpi: InsideMpi, base: usize) -> Result {
        self.waiting(|| self.window.detach(mpi, base), Why::AnsweredLate, take_awaited)
    }

    fn free(&self, mpi: InsideMpi, win: Win) -> Result {
        let name = self.window.name(mpi);
        self.meeting(|| self.window.free(mpi, win)).map(|()| self.close(name))
    }

    fn on_installed(&self, win: Win) {
        self.window.on_installed(win);
        self.open();
    }

    fn innermost(&self) -> &dyn Any {
        self.window.innermost()
    }

    fn is_verbose(&self) -> bool {
        self.window.is_verbose()
    }

    fn has_shortcuts(&self) -> bool {
        self.window.has_shortcuts()
    }
}
