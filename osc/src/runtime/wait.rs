//! Waiting inside MPI without holding anyone else up.

use super::Agent;
use crate::protocol::Patience;
use ferry_ffi::progress;

/// About a microsecond. With more ranks than cores, that would be taken from the awaited rank.
const SPINS_IN_ROUND: usize = 32;
/// After this long the awaited rank may well need this core.
const ROUNDS_BEFORE_YIELDING: usize = 16;

/// Serves this process's messages and drives the host's progress engine while it waits.
pub struct Progress;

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
