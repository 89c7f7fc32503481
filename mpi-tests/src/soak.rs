//! The random program, run for a long time. `scripts/soak` injects the faults, and judges the lines
//! that this prints: `window FLAVOR TRANSPORTS`, `refused ERROR`, `usage RANK NAME=VALUE...`,
//! `lost RANK ERROR`, `panic MESSAGE` and `ok`.

use crate::{Flavor, Program, Window, start, usage};
use fastrand::Rng;
use mpi::Threading;
use mpi::environment::Universe;
use mpi::raw::AsRaw;
use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::{Communicator, CommunicatorCollectives, Root};
use mpi_sys::*;
use std::time::{Duration, Instant};

/// Untouched room at the end of a window. The largest exceeds the reserve, so it is mapped anew.
const PADDINGS: [usize; 4] = [0, 8, 1 << 20, 40 << 20];
const IMPOSSIBLE_BYTES: usize = 1 << 55;
/// Injected faults are far too rare to refuse a window this often in a row.
const ATTEMPTS: usize = 100;

/// Each round, each of `threads` threads makes a window on a new communicator, runs a program on it
/// and frees it.
pub fn churn(seed: u64, threads: usize, duration: Duration) {
    let universe = start_returning_errors(threads);
    let (world, rng, began) = (universe.world(), &mut Rng::with_seed(seed), Instant::now());
    let mut flavors = Flavor::ALL.into_iter().cycle();
    for round in 1.. {
        let mut lives: Vec<_> =
            flavors.by_ref().take(threads).map(|flavor| Life::new(&world, flavor, rng)).collect();
        let (own, others) = lives.split_last_mut().expect("at least one thread");
        std::thread::scope(|scope| {
            others.iter_mut().for_each(|life| _ = scope.spawn(|| life.live(threads)));
            own.live(threads);
        });
        // Only now: pml/ob1 can crash if a communicator is freed while another thread is in MPI.
        drop(lives);
        world.barrier();
        println!("usage {} {}", world.rank(), usage::describe().expect("/proc is readable"));
        let mut is_over = round * threads >= Flavor::ALL.len() && began.elapsed() >= duration;
        world.process_at_rank(0).broadcast_into(&mut is_over);
        if is_over {
            break;
        }
    }
    if world.rank() == 0 {
        println!("ok");
    }
}

/// Runs programs on one window until a call fails. It waits only in one-sided calls, since Open
/// MPI's own collectives never notice a lost rank.
pub fn until_lost(seed: u64, threads: usize) {
    let universe = start_returning_errors(threads);
    let (world, rng) = (universe.world(), &mut Rng::with_seed(seed));
    // A shared window would not span hosts.
    let mut window = open(&world, Flavor::ALL[rng.usize(..Flavor::ALL.len() - 1)], Program::BYTES);
    let meeting_place = open(&world, Flavor::Allocate, 0);
    let mut program = Program::new(&world);
    (program.threads, program.meeting_place) = (rng.usize(1..=threads), Some(&meeting_place));
    let error =
        std::iter::repeat_with(|| program.run(&mut window, rng.u64(..))).find_map(Result::err);
    println!("lost {} {}", world.rank(), error.expect("only an error ends the programs"));
    // A rank that waits only for this one must lose it in turn, once the launcher has the line.
    std::thread::sleep(Duration::from_millis(500));
    // SAFETY: the call has no preconditions.
    unsafe { libc::raise(libc::SIGKILL) };
}

fn start_returning_errors(threads: usize) -> Universe {
    let universe = start(if threads > 1 { Threading::Multiple } else { Threading::Single });
    // SAFETY: MPI has started, and the handler is predefined.
    unsafe { MPI_Comm_set_errhandler(universe.world().as_raw(), RSMPI_ERRORS_RETURN) };
    universe
}

/// Tries until the injected faults let it succeed.
fn open(comm: &SimpleCommunicator, flavor: Flavor, bytes: usize) -> Window {
    let attempt =
        |_| Window::new(comm, flavor, bytes).inspect_err(|error| println!("refused {error}")).ok();
    let window = (0..ATTEMPTS).find_map(attempt).expect("a window, in the end");
    if comm.rank() == 0 {
        println!("window {flavor:?} {}", window.transports().expect("ferry serves it"));
    }
    window
}

/// One window, from its creation to its end. Every rank has the same `rng`.
struct Life {
    comm: SimpleCommunicator,
    flavor: Flavor,
    rng: Rng,
}

// SAFETY: it changes threads only under `MPI_THREAD_MULTIPLE`, where a communicator may.
unsafe impl Send for Life {}

impl Life {
    fn new(world: &SimpleCommunicator, flavor: Flavor, rng: &mut Rng) -> Self {
        let mut order = Vec::from_iter(0..world.size());
        rng.shuffle(&mut order);
        let key = order[world.rank() as usize];
        let comm = match flavor {
            Flavor::Shared => world.split_shared(key),
            _ => world.split_by_color_with_key(Color::with_value(0), key).expect("it has a color"),
        };
        Self { comm, flavor, rng: rng.fork() }
    }

    fn live(&mut self, most_threads: usize) {
        if matches!(self.flavor, Flavor::Allocate | Flavor::Shared) && self.rng.u8(..4) == 0 {
            self.ask_for_too_much();
        }
        let padding = PADDINGS[self.rng.usize(..PADDINGS.len())];
        let mut window = open(&self.comm, self.flavor, Program::BYTES + padding);
        let mut program = Program::new(&self.comm);
        program.threads = self.rng.usize(1..=most_threads);
        program.run(&mut window, self.rng.u64(..)).unwrap_or_else(|error| panic!("{error}"));
    }

    /// A refusal on one rank, with no injected fault.
    fn ask_for_too_much(&mut self) {
        let is_greedy = self.rng.i32(0..self.comm.size()) == self.comm.rank();
        let bytes = if is_greedy { IMPOSSIBLE_BYTES } else { Program::BYTES };
        assert!(Window::new(&self.comm, self.flavor, bytes).is_err(), "an impossible window");
    }
}
