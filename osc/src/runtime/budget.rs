//! Drives Open MPI's progress engine from calls that never have to wait, since a program may poll
//! with them.
//!
//! Reading the clock costs as much as such a call. So a thread whose calls follow each other closely
//! earns a budget of calls that go by without a look at it.

use crate::primitives::run_once;
use ferry_ffi::InsideMpi;
use std::cell::Cell;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

/// A look at the clock drives progress if that has not been done for this long.
const INTERVAL: Duration = Duration::from_micros(50);
/// A program that slows down makes this many calls before it is noticed.
const LARGEST_BUDGET: u16 = 63;

thread_local! {
    static PACE: Cell<Option<Pace>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct Pace {
    looked_at: Instant,
    progressed_at: Instant,
    budget: u16,
}

/// The calls that may still go by. Relaxed, and not one atomic step: a lost count does no harm.
#[derive(Default)]
pub struct ProgressBudget(AtomicU16);

impl ProgressBudget {
    /// Counts a call, unless it is this one's turn to look at the clock.
    #[inline(always)]
    pub fn try_spend(&self) -> bool {
        let budget = self.0.load(Ordering::Relaxed).checked_sub(1);
        budget.inspect(|&budget| self.0.store(budget, Ordering::Relaxed)).is_some()
    }

    pub fn clear(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    /// Counts a call, and drives progress if that is due.
    pub fn spend(&self, mpi: InsideMpi) {
        if !self.try_spend() {
            self.0.store(look_at_clock(mpi), Ordering::Relaxed);
        }
    }
}

/// Returns the calls until the next look.
#[inline(never)]
fn look_at_clock(mpi: InsideMpi) -> u16 {
    let (last, now) = (PACE.get(), Instant::now());
    // The calls that fill an interval at the last pace. It at most doubles, so a few quick calls between long
    // pauses earn little.
    let budget = last.map_or(0, |last| {
        let (calls, took) = (u64::from(last.budget) + 1, (now - last.looked_at).as_nanos() as u64);
        let fitting = calls * INTERVAL.as_nanos() as u64 / took.max(1);
        (fitting.clamp(1, 2 * calls) as u16 - 1).min(LARGEST_BUDGET)
    });
    let (looked_at, progressed_at) = match last {
        Some(last) if now < last.progressed_at + INTERVAL => (now, last.progressed_at),
        _ => {
            run_once(mpi);
            // It may have yielded the core, which says nothing about the program's pace.
            let now = Instant::now();
            (now, now)
        }
    };
    PACE.set(Some(Pace { looked_at, progressed_at, budget }));
    budget
}
