//! Samples short calls that wait for nobody, since finding a call's line takes longer than they do.

use crate::cause::Sums;
use crate::clock::MICROSECOND;
use std::cell::Cell;

/// A thread takes one sample in so much of such calls' time.
pub const PERIOD: u64 = 100 * MICROSECOND;

thread_local! {
    static SINCE_SAMPLE: Cell<u64> = const { Cell::new(0) };
}

/// The call that ends a period stands for as many of its own kind as would fill that.
pub fn take(call: Sums) -> Option<Sums> {
    let time = SINCE_SAMPLE.take() + call.time;
    if time < PERIOD {
        SINCE_SAMPLE.set(time);
        return None;
    }
    let calls = (time + call.time / 2) / call.time;
    Some(Sums { time, calls, operations: calls * call.operations, bytes: calls * call.bytes })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_in_turn_keep_their_own_counts_and_bytes() {
        let mut totals = [Sums::default(); 2];
        for turn in 0..1_000_000 {
            let put = Sums { operations: 1, bytes: 8, ..Sums::of_call(100 + turn % 101) };
            for (total, call) in totals.iter_mut().zip([put, Sums::of_call(400 + turn % 397)]) {
                *total += take(call).unwrap_or_default();
            }
        }
        assert_eq!(totals.map(|it| it.bytes), [8 * totals[0].calls, 0]);
        assert!(totals.iter().all(|it| it.calls.abs_diff(1_000_000) < 100_000));
    }
}
