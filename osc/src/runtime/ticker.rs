//! Drives Open MPI's progress engine from calls that never have to wait, since a program may poll
//! with them.
//!
//! Reading the clock costs as much as such a call. So a thread whose calls follow each other closely
//! earns passes, which let that many calls go by without a look at it.

use ferry_ffi::progress;
use std::cell::Cell;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

/// A look at the clock drives progress if that has not been done for this long.
const INTERVAL: Duration = Duration::from_micros(50);
/// A program that slows down makes this many calls before it is noticed.
const MOST_PASSES: u16 = 63;

thread_local! {
    static PACE: Cell<Option<Pace>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct Pace {
    looked_at: Instant,
    progressed_at: Instant,
    passes: u16,
}

/// The calls that may still go by. Relaxed, and not one atomic step: a lost count does no harm.
#[derive(Default)]
pub struct Ticker(AtomicU16);

impl Ticker {
    /// Counts a call, unless it is this one's turn to look at the clock.
    #[inline(always)]
    pub fn try_pass(&self) -> bool {
        let passes = self.0.load(Ordering::Relaxed).checked_sub(1);
        passes.inspect(|&passes| self.0.store(passes, Ordering::Relaxed)).is_some()
    }

    #[inline]
    pub fn withdraw(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    #[inline]
    pub fn tick(&self) {
        if !self.try_pass() {
            self.0.store(look_at_clock(), Ordering::Relaxed);
        }
    }
}

/// Returns the passes until the next look.
#[inline(never)]
fn look_at_clock() -> u16 {
    let (last, now) = (PACE.get(), Instant::now());
    // They only double, so a few quick calls between long pauses earn few.
    let quick = last.filter(|last| now < last.looked_at + INTERVAL);
    let passes = quick.map_or(0, |last| (2 * last.passes + 1).min(MOST_PASSES));
    let (looked_at, progressed_at) = match last {
        Some(last) if now < last.progressed_at + INTERVAL => (now, last.progressed_at),
        _ => {
            progress::run_once();
            // It may have yielded the core, which says nothing about the program's pace.
            let now = Instant::now();
            (now, now)
        }
    };
    PACE.set(Some(Pace { looked_at, progressed_at, passes }));
    passes
}
