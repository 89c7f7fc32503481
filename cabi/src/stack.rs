//! Stacks of ferry's own. Starting things and serving peers take more than a user-level thread may
//! have left.

use corosensei::stack::DefaultStack;
use parking_lot::Mutex;

/// Enough for another component too. Only the pages that are used take memory.
const BYTES: usize = 512 << 10;

/// It is mapped at its first use.
#[derive(Default)]
pub struct OwnStack(Option<DefaultStack>);

impl OwnStack {
    /// Runs `work` on the caller's stack if this one cannot be mapped.
    #[inline(always)]
    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        if self.0.is_none() {
            self.0 = DefaultStack::new(BYTES).ok();
        }
        let work = || apart(work);
        match &mut self.0 {
            Some(stack) => corosensei::on_stack(stack, work),
            None => work(),
        }
    }
}

/// Keeps the frame of `work` out of its caller's.
#[inline(never)]
fn apart<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Mapping one would take as long as a whole window.
static SPARES: Mutex<Vec<OwnStack>> = Mutex::new(Vec::new());

/// For callers that hold no lock under which they could keep a stack.
pub fn on_own_stack<T>(work: impl FnOnce() -> T) -> T {
    let mut stack = SPARES.lock().pop().unwrap_or_default();
    let outcome = stack.run(work);
    SPARES.lock().push(stack);
    outcome
}

pub fn drop_spares() {
    *SPARES.lock() = Vec::new();
}
