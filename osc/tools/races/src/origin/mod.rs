//! This rank's operations on all targets of a window, and what is done between the program's calls.

pub mod buffer;
pub mod ops;
pub mod pending;

use crate::note::{Kind, Note};
use crate::polling::{self, Idle};
use crate::progress::in_call;
use crate::{Checked, clock, tsan, windows};
use ferry_cabi::thread_sanitizer;
use ferry_ffi::{Flavor, InsideMpi, Result};
use ferry_stacks::Site;
use ops::{HeldOps, HeldOpsRef, Trigger};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A program may wait for the effect of a write that it has not completed. MPI does not promise it, but it
/// works elsewhere, so no write is held back for longer than this.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// The time halves whenever it has run out, down to a millisecond, so that such a program gets on.
const MOST_HALVINGS: u32 = 10;

#[derive(Default)]
pub struct Origin {
    /// The targets that have operations in flight.
    pub held: BTreeMap<usize, HeldOps>,
    pub calls: u64,
    /// The first operation of a fence's epoch.
    pub first_since_fence: Option<Site>,
    /// The fence that has said that no operation follows, until another epoch opens.
    pub no_succeed: Option<Site>,
    /// The ranks of the last `MPI_Win_start`, and of the last `MPI_Win_post`.
    pub started: Vec<usize>,
    pub posted: Vec<usize>,
    /// For each locked target that has had operations, whether those are just one accumulate.
    pub has_lone_accumulate: BTreeMap<usize, bool>,
    /// By site, whether its gets are carried out at once.
    eager_sites: FxHashMap<Site, bool>,
    halvings: u32,
    /// No write is overdue before this.
    next_look: Option<Instant>,
}

impl Origin {
    /// OpenCoarrays 2.10 converts the result of `a[i] = b[j]` before it unlocks. Its users cannot mend that.
    pub fn must_get_at_once(&mut self, site: Site) -> bool {
        let is_sendget = || site.locate().caller().is_some_and(|it| it == "_gfortran_caf_sendget");
        *self.eager_sites.entry(site).or_insert_with(is_sendget)
    }
}

impl Checked {
    pub(crate) fn ops<'a>(
        &'a self,
        mpi: InsideMpi<'a>,
        rank: usize,
        ops: &'a mut HeldOps,
    ) -> HeldOpsRef<'a> {
        HeldOpsRef { mpi, checked: self, rank, ops }
    }

    /// Runs one of the program's calls.
    pub(crate) fn call<T>(&self, mpi: InsideMpi, work: impl FnOnce() -> T) -> T {
        self.call_as(mpi, None, work)
    }

    /// The same, for a call that may be `idle`.
    pub(crate) fn call_as<T>(
        &self,
        mpi: InsideMpi,
        idle: Option<Idle>,
        work: impl FnOnce() -> T,
    ) -> T {
        // Each fiber has its own setting, and ThreadSanitizer is to ignore this one's accesses too.
        let _in_call =
            tsan::history::enter_call(Vec::new).map(|it| (thread_sanitizer::ignore(), it));
        in_call(self, || {
            if let Some(idle) = idle {
                self.inbox.polling.note_idle(idle);
            }
            windows::enter_call(mpi, idle.is_none());
            let outcome = work();
            windows::leave_call(mpi);
            self.make_progress(mpi);
            outcome
        })
    }

    /// Advances the operations on one target, or on all, and returns the first error.
    pub(crate) fn advance(&self, mpi: InsideMpi, rank: Option<usize>, trigger: Trigger) -> Result {
        let (held, mut outcome) = (&mut self.origin.lock().held, Ok(()));
        if !held.is_empty() {
            clock::tick_often();
            polling::note_completion();
        }
        for (&rank, ops) in held.range_mut(rank.map_or(0..=usize::MAX, |rank| rank..=rank)) {
            outcome = outcome.and(self.ops(mpi, rank, ops).advance(trigger));
        }
        match rank {
            _ if trigger != Trigger::Completion => {}
            Some(rank) => _ = held.remove(&rank),
            None => held.clear(),
        }
        outcome
    }

    /// Another rank is about to hear from this one. A thread that has the origin may be waiting for that.
    pub(crate) fn await_watches(&self, mpi: InsideMpi) {
        let Some(mut origin) = self.origin.try_lock() else { return };
        in_call(self, || {
            origin.held.iter_mut().for_each(|(&rank, ops)| self.ops(mpi, rank, ops).await_watches())
        });
    }

    pub(crate) fn make_progress(&self, mpi: InsideMpi) {
        self.send_overdue(mpi);
        self.report(mpi);
    }

    fn send_overdue(&self, mpi: InsideMpi) {
        let Some(mut origin) = self.origin.try_lock() else { return self.inbox.progress.ask() };
        let Origin { held, halvings, next_look, .. } = &mut *origin;
        if held.is_empty() {
            return;
        }
        let (now, hold) = (Instant::now(), LONGEST_HOLD / (1 << *halvings));
        if next_look.is_none_or(|it| now >= it) {
            let mut has_run_out = false;
            for (&rank, ops) in held.iter_mut() {
                if ops.holds_writes_since.is_some_and(|since| now >= since + hold) {
                    self.ops(mpi, rank, ops).advance_early(Trigger::Overdue);
                    has_run_out = true;
                }
            }
            *halvings = MOST_HALVINGS.min(*halvings + u32::from(has_run_out));
            *next_look = Some(now + hold / 8);
            if held.values().all(|it| it.holds_writes_since.is_none()) {
                return;
            }
        }
        self.inbox.progress.ask();
    }

    /// Has the races that this rank has found printed. Once MPI finalizes, it prints them itself.
    pub(crate) fn report(&self, mpi: InsideMpi) {
        for race in self.inbox.take_found() {
            let title = self.window.title(mpi);
            let report = race.report(&title, self.window.flavor() == Flavor::Dynamic);
            if race.is_suppressed(self.suppressions) {
                if !race.is_hint {
                    report.count_as_suppressed();
                }
                continue;
            }
            if self.window.settings().races_fatal && !race.is_hint {
                report.print_and_exit();
            }
            let send = || {
                let note = Note {
                    number: report.key,
                    ..Note::new(if race.is_hint { Kind::Hint } else { Kind::Report })
                };
                self.send(mpi, 0, note, report.text.as_bytes());
                self.window.await_served(mpi, 0)
            };
            if mpi.is_finalizing() || !send() {
                report.print();
            }
        }
    }
}
