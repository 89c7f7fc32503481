//! This rank's operations on all targets of a window, and what is done between the program's calls.

pub mod buffer;
pub mod pending;
pub mod stream;

use crate::Checked;
use crate::note::{Kind, Note};
use crate::progress::InCall;
use crate::report::site::Site;
use ferry_ffi::{Flavor, InsideMpi, Result};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use stream::{Occasion, Stream, StreamRef};

/// A program may wait for the effect of a write that it has not completed. MPI does not promise it, but it
/// works elsewhere, so no write is held back for longer than this.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// The time halves whenever it has run out, down to a millisecond, so that such a program gets on.
const MOST_HALVINGS: u32 = 10;

#[derive(Default)]
pub struct Origin {
    /// The targets that have operations in flight.
    pub streams: BTreeMap<usize, Stream>,
    pub calls: u64,
    /// The first operation of a fence's epoch.
    pub first_since_fence: Option<Site>,
    /// The fence that has said that no operation follows, until another epoch opens.
    pub no_succeed: Option<Site>,
    /// For each locked target that has had operations, whether those are just one accumulate.
    pub has_lone_accumulate: BTreeMap<usize, bool>,
    halvings: u32,
    /// No write is overdue before this.
    next_look: Option<Instant>,
}

impl Checked {
    pub(crate) fn stream<'a>(
        &'a self,
        mpi: InsideMpi<'a>,
        rank: usize,
        stream: &'a mut Stream,
    ) -> StreamRef<'a> {
        StreamRef { mpi, checked: self, rank, stream }
    }

    /// Runs one of the program's calls.
    pub(crate) fn call<T>(&self, mpi: InsideMpi, work: impl FnOnce() -> T) -> T {
        let _in_call = InCall::of(self);
        let outcome = work();
        self.attend(mpi);
        outcome
    }

    /// Advances the operations on one target, or on all, and returns the first error.
    pub(crate) fn advance(
        &self,
        mpi: InsideMpi,
        rank: Option<usize>,
        occasion: Occasion,
    ) -> Result {
        let (streams, mut outcome) = (&mut self.origin.lock().streams, Ok(()));
        for (&rank, stream) in streams.range_mut(rank.map_or(0..=usize::MAX, |rank| rank..=rank)) {
            outcome = outcome.and(self.stream(mpi, rank, stream).advance(occasion));
        }
        match rank {
            _ if occasion != Occasion::Completion => {}
            Some(rank) => _ = streams.remove(&rank),
            None => streams.clear(),
        }
        outcome
    }

    pub(crate) fn attend(&self, mpi: InsideMpi) {
        self.send_overdue(mpi);
        self.report(mpi);
    }

    fn send_overdue(&self, mpi: InsideMpi) {
        let Some(mut origin) = self.origin.try_lock() else { return self.inbox.attention.ask() };
        let Origin { streams, halvings, next_look, .. } = &mut *origin;
        if streams.is_empty() {
            return;
        }
        let (now, hold) = (Instant::now(), LONGEST_HOLD / (1 << *halvings));
        if next_look.is_none_or(|it| now >= it) {
            let mut has_run_out = false;
            for (&rank, stream) in streams.iter_mut() {
                if stream.holds_writes_since.is_some_and(|since| now >= since + hold) {
                    self.stream(mpi, rank, stream).advance_early(Occasion::Overdue);
                    has_run_out = true;
                }
            }
            *halvings = MOST_HALVINGS.min(*halvings + u32::from(has_run_out));
            *next_look = Some(now + hold / 8);
            if streams.values().all(|it| it.holds_writes_since.is_none()) {
                return;
            }
        }
        self.inbox.attention.ask();
    }

    /// Has the races that this rank has found printed. Once MPI finalizes, it prints them itself.
    pub(crate) fn report(&self, mpi: InsideMpi) {
        for race in self.inbox.take_found() {
            let title = self.window.title(mpi);
            let report = race.report(&title, self.window.flavor() == Flavor::Dynamic);
            if self.window.settings().races_fatal {
                report.print_and_exit();
            }
            let send = || {
                self.send(
                    mpi,
                    0,
                    Note { number: report.key, ..Note::new(Kind::Report) },
                    report.text.as_bytes(),
                );
                self.window.await_served(mpi, 0)
            };
            if mpi.is_finalizing() || !send() {
                report.print();
            }
        }
    }
}
