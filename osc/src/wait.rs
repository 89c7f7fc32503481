//! Waiting inside MPI without holding anyone else up.

use crate::primitives::{run_once, yields_when_idle};
use ferry_ffi::InsideMpi;
use ferry_transport::api::Providers;
use std::cell::Cell;
use std::time::{Duration, Instant};

/// About a microsecond. With more ranks than cores, that would be taken from the awaited rank.
const SPINS_IN_ROUND: usize = 32;
/// After this long the awaited rank may well need this core.
const ROUNDS_BEFORE_YIELDING: usize = 16;

/// For so long, Open MPI's own traffic goes without progress.
const LONGEST_SLEEP: Duration = Duration::from_micros(500);

thread_local! {
    static AWAITED: Cell<Option<usize>> = const { Cell::new(None) };
}

/// This thread has waited a whole round for that rank of the window.
pub fn note_awaited(rank: usize) {
    AWAITED.set(Some(rank));
}

/// The last such rank since this was last asked.
pub fn take_awaited() -> Option<usize> {
    AWAITED.take()
}

/// The state of one wait. Each spin handles this process's messages, and each round of them drives
/// Open MPI's progress engine.
#[derive(Default)]
pub struct Spinner {
    spins: usize,
    rounds: usize,
}

impl Spinner {
    /// Calls `on_round` at the end of a round.
    #[inline(always)]
    pub fn spin(&mut self, mpi: InsideMpi, providers: &Providers, on_round: impl FnOnce()) {
        if providers.poll() == 0 {
            std::hint::spin_loop();
        }
        self.spins += 1;
        if self.spins == SPINS_IN_ROUND || yields_when_idle() {
            (self.spins, self.rounds) = (0, self.rounds + 1);
            on_round();
            end_round(mpi, self.rounds);
        }
    }

    /// The same while waiting for another host. With more ranks than cores it sleeps until a message comes, and
    /// the kernel then runs this rank ahead of those that only yield.
    pub fn spin_or_sleep(
        &mut self,
        mpi: InsideMpi,
        providers: &Providers,
        on_round: impl FnOnce(),
    ) {
        let remote = providers.remote.get().filter(|_| yields_when_idle());
        if !remote.is_some_and(|it| it.sleep(LONGEST_SLEEP) && providers.poll() > 0) {
            self.spin(mpi, providers, on_round);
        }
    }
}

#[cold]
fn end_round(mpi: InsideMpi, round: usize) {
    run_once(mpi);
    if round >= ROUNDS_BEFORE_YIELDING && !yields_when_idle() {
        std::thread::yield_now();
    }
}

/// Repeats `attempt` until it gives something.
#[inline(always)]
pub fn until<T>(
    mpi: InsideMpi,
    providers: &Providers,
    mut attempt: impl FnMut() -> Option<T>,
    mut on_round: impl FnMut(),
) -> T {
    let mut spinner = Spinner::default();
    loop {
        if let Some(outcome) = attempt() {
            return outcome;
        }
        spinner.spin(mpi, providers, &mut on_round);
    }
}

/// How long to pause before the next try for something that has been taken for `waited`.
pub fn pause_after(waited: Duration) -> Duration {
    (waited / 4).min(Duration::from_micros(500))
}

/// Lets others work for that long, and at least once.
pub fn pause(mpi: InsideMpi, providers: &Providers, waited: Duration) {
    let end = Instant::now() + pause_after(waited);
    providers.poll();
    until(mpi, providers, || (Instant::now() >= end).then_some(()), || {});
}
