//! A seeded random program, with every kind of operation and epoch, leaves the memory and fetches
//! the values that a model does. So it gives the same on every route and kind of window.
// ranks: 4
// also: osc_ferry_single_copy=0

use ferry_mpi_tests::{Program, run_seeded, run_with_race, soak};
use std::num::NonZeroUsize;
use std::time::Duration;

const USAGE: &str = "arguments: [FIRST-SEED [END-SEED]] | churn SEED THREADS SECONDS | until-lost SEED THREADS | plant SEED";

fn argument<T: std::str::FromStr>(index: usize) -> T {
    std::env::args().nth(index).and_then(|text| text.parse().ok()).expect(USAGE)
}

fn main() {
    let threads = || argument::<NonZeroUsize>(3).get();
    match std::env::args().nth(1).as_deref() {
        Some("churn") => soak::churn(argument(2), threads(), Duration::from_secs(argument(4))),
        Some("until-lost") => soak::until_lost(argument(2), threads()),
        Some("plant") => run_with_race(argument(2)),
        _ => run_seeded(Program::BYTES, 0..10, |world, window, seed| {
            Program::new(world).run(window, seed).expect("errors are fatal")
        }),
    }
}
