//! Chooses between two ways to move bytes by timing both, now and then. No result depends on it.
//!
//! Which is quicker depends on the processor and on how far apart two cores are, and a hypervisor moves those.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

/// Each way is timed twice in this many calls, and more often at first, when pages are still being touched.
const PERIOD: u32 = 512;
const FIRST_PERIOD: u32 = 16;
/// A length counts as this much more, for what every call costs.
const OVERHEAD_BYTES: usize = 4 << 10;

/// For lengths from `LEAST`, by their powers of two.
#[derive(Default)]
pub struct Choice<const LEAST: usize>([Class; 8]);

/// Relaxed, and not one atomic step: a lost count or time costs only speed.
#[derive(Default)]
struct Class {
    calls: AtomicU32,
    /// Of the usual way and of the other, in nanoseconds a MiB.
    costs: [AtomicU32; 2],
}

/// What one call is to do.
pub struct Trial<'a> {
    pub takes_other_way: bool,
    /// Where its cost goes, whether that is the first of two, and its length.
    timed: Option<(&'a AtomicU32, bool, usize)>,
}

impl<const LEAST: usize> Choice<LEAST> {
    /// The other way is taken if it needs less than that percentage of the usual way's time.
    #[inline(always)]
    pub fn next(&self, bytes: usize, percent: u64) -> Trial<'_> {
        let Class { calls, costs } =
            &self.0[((bytes / LEAST).max(1).ilog2() as usize).min(self.0.len() - 1)];
        let call = calls.load(Relaxed);
        calls.store(call.wrapping_add(1), Relaxed);
        let (first, step) = (call & !3, call as usize % 4);
        if first % PERIOD == 0
            || ((FIRST_PERIOD..PERIOD).contains(&first) && first.is_power_of_two())
        {
            return Trial {
                takes_other_way: step >= 2,
                timed: Some((&costs[step / 2], step % 2 == 0, bytes)),
            };
        }
        let [usual, other] = costs.each_ref().map(|cost| u64::from(cost.load(Relaxed)));
        Trial { takes_other_way: 100 * other < percent * usual, timed: None }
    }
}

impl Trial<'_> {
    /// If so, the work must be complete when [`Self::run`] returns.
    pub fn is_timed(&self) -> bool {
        self.timed.is_some()
    }

    #[inline(always)]
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let began = self.timed.map(|timed| (timed, Instant::now()));
        let outcome = work();
        if let Some(((cost, is_first, bytes), began)) = began {
            let new = ((began.elapsed().as_nanos() as u64) << 20) / (bytes + OVERHEAD_BYTES) as u64;
            // The first of two may find cold caches, and either may be interrupted.
            let least = if is_first { u32::MAX } else { cost.load(Relaxed) };
            cost.store(new.min(least.into()) as u32, Relaxed);
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn each_length_follows_whichever_way_is_quicker_for_it_now() {
        let choice = Choice::<1024>::default();
        let other_ways = |bytes, is_other_slow: bool| {
            let trials = (0..4 * PERIOD).map(|_| choice.next(bytes, 100));
            let run = |trial: &Trial| {
                let is_slow = trial.is_timed() && trial.takes_other_way == is_other_slow;
                trial.run(|| is_slow.then(|| std::thread::sleep(Duration::from_millis(2))));
            };
            trials.inspect(run).filter(|trial| trial.takes_other_way).count() as u32
        };
        assert!(other_ways(1024, true) < PERIOD && other_ways(2048, false) > 3 * PERIOD);
        assert!(other_ways(1024, false) > 3 * PERIOD);
    }
}
