//! Waiting inside MPI without holding anyone else up.

use super::Agent;
use crate::protocol::Patience;
use ferry_ffi::progress;
use std::sync::atomic::{AtomicU16, Ordering};

/// About a microsecond. With more ranks than cores, that would be taken from the awaited rank.
const SPINS_IN_ROUND: usize = 32;
/// After this long the awaited rank may well need this core.
const ROUNDS_BEFORE_YIELDING: usize = 16;

/// Serves this process's messages and drives the host's progress engine while it waits.
pub struct Progress;

impl Progress {
    #[inline]
    pub fn wait(done: impl FnMut() -> bool) {
        Self::until(done, || {});
    }
}

impl Patience for Progress {
    fn glance() {
        Agent::read_mail();
    }

    #[inline]
    fn until(mut done: impl FnMut() -> bool, mut remind: impl FnMut()) {
        let (mut spins, mut rounds) = (0, 0);
        while !done() {
            if Agent::read_mail() == 0 {
                std::hint::spin_loop();
            }
            spins += 1;
            if spins == SPINS_IN_ROUND || progress::yields_when_idle() {
                (spins, rounds) = (0, rounds + 1);
                remind();
                end_round(rounds);
            }
        }
    }
}

#[cold]
fn end_round(round: usize) {
    progress::run_once();
    if round >= ROUNDS_BEFORE_YIELDING && !progress::yields_when_idle() {
        std::thread::yield_now();
    }
}

/// Drives progress from calls that never have to wait, since a program may poll with them.
#[derive(Default)]
pub struct Ticker(AtomicU16);

impl Ticker {
    /// Some ten microseconds of the fastest calls.
    const PASSES: u16 = 1024;

    /// Counts a call, unless it is this one's turn to drive progress.
    #[inline(always)]
    pub fn try_pass(&self) -> bool {
        // Relaxed, and not one atomic step: a lost count does no harm.
        let passes = self.0.load(Ordering::Relaxed).checked_sub(1);
        passes.inspect(|&passes| self.0.store(passes, Ordering::Relaxed)).is_some()
    }

    #[inline]
    pub fn withdraw(&self) {
        // Relaxed: as above.
        self.0.store(0, Ordering::Relaxed);
    }

    #[inline]
    pub fn tick(&self) {
        if !self.try_pass() {
            // Relaxed: as above.
            self.0.store(Self::PASSES, Ordering::Relaxed);
            end_round(0);
        }
    }
}
