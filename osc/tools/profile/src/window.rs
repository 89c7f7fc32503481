//! A window whose calls are timed, and what it remembers until it is closed.

use crate::barriers::{self, BATCH, Barrier};
use crate::cause::{Cause, Lock, Route, Sums, Why};
use crate::clock::{self, MICROSECOND};
use crate::record::{self, Interval, Line, Subject};
use crate::table::Table;
use crate::{sample, traffic};
use ferry_ffi::two_sided::CommHandle;
use ferry_ffi::{Creation, InsideMpi};
use ferry_osc::tool::Window;
use ferry_osc::tool::job::Topic;
use ferry_stacks::Site;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// An answer that takes longer, and longer than its bytes would at 50 MB/s, is its target's fault.
pub const SLOW_ANSWER: u64 = 500 * MICROSECOND;
const SLOWEST_BYTE: u64 = 20;

pub struct Profiled {
    pub log: Arc<Log>,
    pub window: Window,
}

/// The window's requests may outlive it, and have this.
pub struct Log {
    subject: Arc<Subject>,
    /// By their ranks in `MPI_COMM_WORLD`, if all have one.
    members: Option<Vec<u32>>,
    rank: usize,
    /// With a tag, if all the members compare their barriers.
    comm: Option<(CommHandle, i32)>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    waits: Table<Line>,
    holds: Table<Line>,
    barriers: Vec<Barrier>,
    /// By target, the operations that are not complete, and the route of the last.
    pub unflushed: FxHashMap<usize, (Route, Sums)>,
    /// By target, and `None` for all.
    pub locks: FxHashMap<Option<usize>, Held>,
    /// Of the locks that have taken a round trip.
    pub quickest_lock: Option<u64>,
    /// In calls of `MPI_Win_test` that have failed.
    pub tested: u64,
    /// Whether a rank is lost, so that no more can be compared.
    pub is_broken: bool,
}

pub struct Held {
    pub site: Site,
    pub lock: Lock,
    pub since: u64,
}

/// The address of each window that is not closed, by its number and then its log's.
static OPEN: Mutex<BTreeMap<(u64, usize), usize>> = Mutex::new(BTreeMap::new());

/// For `MPI_Finalize`. Every rank closes its windows in the same order.
pub fn close_all(mpi: InsideMpi) {
    let all = take(&mut *OPEN.lock());
    // SAFETY: a window is listed from when it has its place until it is dropped, and no other thread is in MPI.
    all.into_values()
        .map(|it| unsafe { &*(it as *const Profiled) })
        .for_each(|it| it.close(it.window.name(mpi)));
}

impl Profiled {
    pub fn new(creation: &Creation, window: Window, comm: Option<CommHandle>, began: u64) -> Self {
        let members = creation.comm.handle().members().map(|it| it.0);
        let first = members.as_ref().map_or(0, |it| it[0]);
        let (number, site) = (u64::from(first) << 32 | u64::from(window.number()), Site::here());
        let comm = comm.filter(|_| members.is_some()).map(|it| (it, Topic::Window.tag(number)));
        let subject = Arc::new(Subject { number, created_at: site, name: Default::default() });
        let log =
            Arc::new(Log { subject, members, rank: window.rank(), comm, state: Mutex::default() });
        if let Some(mut record) = record::get() {
            record.host.is_oversubscribed |= window.is_oversubscribed();
            if window.spans_hosts() && record.host.why_device_is_idle.is_none() {
                record.host.why_device_is_idle = window.why_device_is_idle().map(Into::into);
            }
        }
        log.add_barrier(site, began);
        Self { log, window }
    }

    fn key(&self) -> (u64, usize) {
        (self.log.subject.number, Arc::as_ptr(&self.log).addr())
    }

    /// The window has its place.
    pub fn open(&self) {
        OPEN.lock().insert(self.key(), std::ptr::from_ref(self) as usize);
    }

    /// Collective, unless it is closed already.
    pub fn close(&self, name: String) {
        let Log { subject, state, .. } = &*self.log;
        if subject.name.set(name).is_ok() {
            self.log.compare_barriers();
            let State { waits, holds, .. } = &mut *state.lock();
            let lines = [waits, holds].map(|it| it.take(usize::MAX));
            if let Some(mut record) = record::get() {
                record.add_window(&subject.title(), lines);
            }
        }
    }
}

impl Drop for Profiled {
    /// Without a report of the job, `MPI_Finalize` frees the window unclosed.
    fn drop(&mut self) {
        OPEN.lock().remove(&self.key());
        self.log.state.lock().is_broken = true;
        self.close(String::new());
    }
}

impl Log {
    pub fn world_rank(&self, rank: usize) -> Option<u32> {
        self.members.as_ref()?.get(rank).copied()
    }

    /// Returns the call's length.
    pub fn end_call(&self, start: u64) -> u64 {
        let length = clock::now() - start;
        record::TIME.fetch_add(length, Relaxed);
        traffic::sample(start);
        length
    }

    fn interval(&self, Line(site, cause): Line, start: u64, length: u64) -> Interval {
        let (subject, thread, end) = (self.subject.clone(), record::thread(), start + length);
        Interval { site, subject, cause, thread, start, end, caused_at: end }
    }

    /// For time that is not one interval.
    pub fn add_sums(&self, line: Line, sums: Sums) {
        self.state.lock().waits.add(line, sums);
    }

    pub fn add(&self, line: Line, start: u64, sums: Sums) {
        self.add_sums(line, sums);
        let interval = || self.interval(line, start, sums.time);
        if let Some(mut record) = record::get() {
            record.add_call(sums.time, line.1, interval);
        }
    }

    /// Ends a call that has completed that work. `awaited` is the last target that it has waited for.
    pub fn add_transfer(
        &self,
        site: impl FnOnce() -> Site,
        start: u64,
        (cause, sums): (Cause, Sums),
        awaited: Option<usize>,
    ) {
        let time = self.end_call(start);
        let slow = awaited.filter(|_| {
            time > SLOW_ANSWER + sums.bytes * SLOWEST_BYTE + sums.operations * 5 * MICROSECOND
        });
        let cause =
            slow.map_or(cause, |rank| Cause::Rank(Why::AnsweredLate, self.world_rank(rank)));
        let sums = Sums { time, calls: 1, ..sums };
        let has_waited =
            awaited.is_some() || matches!(cause, Cause::Transfer(it) if it.is_round_trip);
        if has_waited || time >= sample::PERIOD {
            return self.add(Line(site(), cause), start, sums);
        }
        if let Some(sums) = sample::take(sums) {
            self.add_sums(Line(site(), cause), sums);
        }
    }

    /// The operations on one target, or on all, which a call is about to complete.
    pub fn take_work(&self, target: Option<usize>) -> (Cause, Sums) {
        let (unflushed, mut work) =
            (&mut self.state.lock().unflushed, (Cause::Own, Sums::default()));
        let mut add = |(route, sums): (Route, Sums)| {
            work.0 = if sums.bytes >= work.1.bytes { Cause::Transfer(route) } else { work.0 };
            work.1 += sums;
        };
        match target {
            Some(target) => unflushed.remove(&target).into_iter().for_each(add),
            None => unflushed.drain().for_each(|it| add(it.1)),
        }
        work
    }

    pub fn end_hold(&self, target: Option<usize>) {
        let mut state = self.state.lock();
        let Some(Held { site, lock, since }) = state.locks.remove(&target) else { return };
        let (line, length) = (Line(site, Cause::Lock(Some(lock))), clock::now() - since);
        state.holds.add(line, Sums::of_call(length));
        drop(state);
        if let Some(mut record) = record::get() {
            record.add_hold(length, lock, || self.interval(line, since, length));
        }
    }

    /// Ends a call that all ranks have made. Collective.
    pub fn add_barrier(&self, site: Site, start: u64) {
        let end = start + self.end_call(start);
        let barrier =
            Barrier { site, thread: record::thread(), start, end, work: self.take_work(None) };
        let mut state = self.state.lock();
        state.barriers.push(barrier);
        if state.barriers.len() == BATCH {
            drop(state);
            self.compare_barriers();
        }
    }

    fn compare_barriers(&self) {
        let (batch, is_broken) = {
            let state = &mut *self.state.lock();
            (take(&mut state.barriers), state.is_broken)
        };
        // Not once the report is out, since other ranks may be past MPI.
        let others = self.comm.zip(self.members.as_ref()).filter(|_| !is_broken && record::is_on());
        let all = others
            .map(|((comm, tag), members)| barriers::compare(comm, tag, members, self.rank, &batch));
        let (mut state, mut record) = (self.state.lock(), record::get());
        for (index, barrier) in batch.iter().enumerate() {
            let parts = barrier
                .parts(self.world_rank(self.rank), all.as_ref().and_then(|it| it.get(index)));
            for (cause, sums, _) in parts.into_iter().filter(|it| it.1.time > 0) {
                state.waits.add(Line(barrier.site, cause), sums);
            }
            let ([wait, rest], length) = (parts, barrier.end - barrier.start);
            let (cause, _, caused_at) = if wait.1.time > rest.1.time { wait } else { rest };
            let interval = || Interval {
                thread: barrier.thread,
                caused_at,
                ..self.interval(Line(barrier.site, cause), barrier.start, length)
            };
            if let Some(record) = &mut record {
                record.add_call(length, cause, interval);
            }
        }
    }
}
