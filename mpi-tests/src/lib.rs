//! What the MPI programs that are written in Rust share. `mpi` has no one-sided calls, so those go
//! through `mpi_sys`. Outside the soak, the default error handlers end the job on any failure.

mod datatype;
mod error;
mod issue;
mod model;
mod program;
pub mod soak;
mod usage;
mod window;

pub use datatype::Datatype;
pub use program::Program;
pub use window::{Flavor, Window};

use mpi::Threading;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use std::ops::Range;

/// Starts MPI, and has any panic end the process.
fn start(threading: Threading) -> Universe {
    // Unwinding would wait for the other ranks in `MPI_Finalize`.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // One write, so that it stays in one piece among the other ranks' output.
        println!("panic {}", panic.to_string().replace('\n', " "));
        report(panic);
        std::process::exit(1);
    }));
    let (universe, given) = mpi::initialize_with_threading(threading).expect("MPI starts once");
    assert_eq!(given, threading, "the level of thread support");
    universe
}

/// Runs `check` on a window of each unshared flavor, with seeds from the first two arguments or `seeds`.
/// `FERRY_SEEDS` replaces the end of `seeds`. Prints "ok" if nothing panicked.
pub fn run_seeded(
    bytes: usize,
    seeds: Range<u64>,
    check: impl Fn(&SimpleCommunicator, &mut Window, u64),
) {
    let argument = |index| std::env::args().nth(index).map(|text| text.parse().expect("a seed"));
    let end = std::env::var("FERRY_SEEDS").map_or(seeds.end, |text| text.parse().expect("a seed"));
    let seeds = argument(1).unwrap_or(seeds.start)..argument(2).unwrap_or(end);
    let universe = start(Threading::Single);
    let world = universe.world();
    for flavor in Flavor::ALL.into_iter().filter(|&flavor| flavor != Flavor::Shared) {
        let mut window = Window::new(&world, flavor, bytes).expect("errors are fatal");
        seeds.clone().for_each(|seed| check(&world, &mut window, seed));
    }
    world.barrier();
    if world.rank() == 0 {
        println!("ok");
    }
}

/// Runs the random program of `seed` with one race in it, after those of the two seeds before.
pub fn run_with_race(seed: u64) {
    let universe = start(Threading::Single);
    let world = universe.world();
    let mut window = Window::new(&world, Flavor::Create, Program::BYTES).expect("errors are fatal");
    let mut program = Program::new(&world);
    for each in seed.saturating_sub(2)..=seed {
        program.plants_race = each == seed;
        program.run(&mut window, each).expect("errors are fatal");
    }
}

/// Like `assert_eq!`, but names only the first difference.
#[track_caller]
pub fn assert_same<T: PartialEq + std::fmt::Debug>(got: &[T], want: &[T], what: &str) {
    if got != want {
        let index =
            got.iter().zip(want).position(|(got, want)| got != want).expect("equal lengths");
        panic!("{what}: [{index}] is {:?}, expected {:?}", got[index], want[index]);
    }
}
