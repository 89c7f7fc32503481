//! A stack for the calls that start things: the loader, the launcher, connections and Open MPI's first
//! collectives take more than a user-level thread may have.

use corosensei::stack::DefaultStack;
use parking_lot::Mutex;

/// Enough for another component too. Only the pages that are used take memory.
const BYTES: usize = 512 << 10;

/// Mapping one would take as long as a whole window.
static SPARES: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());

pub fn on_own_stack<T>(work: impl FnOnce() -> T) -> T {
    let spare = SPARES.lock().pop();
    let Some(mut stack) = spare.or_else(|| DefaultStack::new(BYTES).ok()) else {
        return apart(work);
    };
    let outcome = corosensei::on_stack(&mut stack, work);
    SPARES.lock().push(stack);
    outcome
}

/// Keeps the frame of `work` out of its caller's.
#[inline(never)]
fn apart<T>(work: impl FnOnce() -> T) -> T {
    work()
}

pub fn drop_spares() {
    *SPARES.lock() = Vec::new();
}
