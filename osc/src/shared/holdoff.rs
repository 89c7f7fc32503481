//! How long a waiter may keep newcomers out, so that those inside drain and it gets its turn.
//!
//! A newcomer may be just what those inside are waiting for, and ferry cannot see that. So a waiter
//! keeps newcomers out only briefly, and then lets them in until all who were inside have left. Only
//! then can it help to try again, and for longer, since it now knows how long holders stay.

use std::time::{Duration, Instant};

/// The most by which an allowance may exceed twice the last, so that one long hold causes no long stall.
const LONGEST_STEP: Duration = Duration::from_millis(50);

pub struct Holdoff {
    /// How long the next or present closure may last.
    allowance: Duration,
    closed_at: Option<Instant>,
    /// When the last closure ended, until those who were inside then have left.
    opened_at: Option<Instant>,
    /// Newcomers get at least two thirds of the time.
    stays_open_until: Option<Instant>,
}

/// The allowance after one that was too short for holders who stayed `longer`.
pub fn next_allowance(allowance: Duration, longer: Duration) -> Duration {
    allowance + (2 * longer).min(allowance + LONGEST_STEP)
}

impl Holdoff {
    pub fn new(allowance: Duration) -> Self {
        Self { allowance, closed_at: None, opened_at: None, stays_open_until: None }
    }

    /// Whether newcomers, who are being kept out, must be let in now.
    pub fn must_open(&mut self, now: Instant) -> bool {
        let is_due = now - *self.closed_at.get_or_insert(now) >= self.allowance;
        if is_due {
            (self.closed_at, self.opened_at) = (None, Some(now));
            self.stays_open_until = Some(now + 2 * self.allowance);
        }
        is_due
    }

    /// Whether newcomers may be kept out again. To be asked once all who were inside at the opening
    /// have left. `is_empty` says that the newcomers have left too.
    pub fn may_close(&mut self, now: Instant, is_empty: bool) -> bool {
        if let Some(opened_at) = self.opened_at.take() {
            self.allowance = next_allowance(self.allowance, now - opened_at);
        }
        is_empty || self.stays_open_until.is_none_or(|until| now >= until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closures_grow_with_the_holds_that_outlast_them_but_never_leap() {
        let ms = Duration::from_millis;
        let (mut holdoff, mut now) = (Holdoff::new(ms(1)), Instant::now());
        for (closure, hold) in [(1, 3), (7, 60_000), (64, 60_000), (178, 1), (180, 0)] {
            assert!(!holdoff.must_open(now) && !holdoff.must_open(now + ms(closure - 1)));
            now += ms(closure);
            assert!(holdoff.must_open(now));
            assert_eq!(holdoff.may_close(now + ms(hold), false), hold >= 2 * closure);
            assert!(holdoff.may_close(now + ms(hold), true));
            now += ms(hold.max(2 * closure));
            assert!(holdoff.may_close(now, false));
        }
    }
}
