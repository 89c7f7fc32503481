//! Spares the sanitizer's history of the program's threads.
//!
//! It keeps about the last 100,000 events of each, and needs those to say where an earlier access was made.
//! Newer runtimes drop a race without that. A wait inside MPI makes as many within milliseconds.

use super::{RUNTIME, Runtime, is_on};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use std::cell::Cell;
use std::time::Duration;

/// Instrumented code takes longer for so many events.
const REMEMBERED: Duration = Duration::from_micros(300);

static SPARE_FIBERS: Mutex<Vec<usize>> = Mutex::new(Vec::new());

thread_local! {
    /// This thread's time on a core, when it last entered or left a call.
    static SINCE: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// How much of that it has spent in the program since it was asked about.
    static SPENT: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Whether all that this thread has done since the last such question is still in its history.
pub fn is_whole() -> bool {
    SPENT.take() < REMEMBERED
}

/// Until it is dropped, this thread's events go into the history of a fiber that takes its place.
pub struct InCall {
    runtime: &'static Runtime,
    thread: usize,
    fiber: usize,
    frames: usize,
}

/// The fiber gets the stack that `callers` gives, innermost first.
pub fn enter_call(callers: impl FnOnce() -> Vec<usize>) -> Option<InCall> {
    let runtime = is_on().then(|| RUNTIME.as_ref())??;
    let now = cpu_time();
    SPENT.set(SPENT.get() + now.saturating_sub(SINCE.replace(now)));
    let (spare, callers) = {
        let _ignored = ferry_cabi::thread_sanitizer::ignore();
        (SPARE_FIBERS.lock().pop(), callers())
    };
    // SAFETY: no other thread has the fiber, and only the sanitizer's record changes. Each switch orders
    // all that was before it.
    unsafe {
        let thread = (runtime.__tsan_get_current_fiber)();
        let fiber = spare.unwrap_or_else(|| (runtime.__tsan_create_fiber)(0));
        (runtime.__tsan_switch_to_fiber)(fiber, 0);
        callers.iter().rev().for_each(|&it| (runtime.__tsan_func_entry)(it));
        Some(InCall { runtime, thread, fiber, frames: callers.len() })
    }
}

impl Drop for InCall {
    fn drop(&mut self) {
        // SAFETY: it undoes `enter_call`.
        unsafe {
            (0..self.frames).for_each(|_| (self.runtime.__tsan_func_exit)());
            (self.runtime.__tsan_switch_to_fiber)(self.thread, 0);
        }
        let _ignored = ferry_cabi::thread_sanitizer::ignore();
        SPARE_FIBERS.lock().push(self.fiber);
        SINCE.set(cpu_time());
    }
}

pub(super) fn stop() {
    for fiber in std::mem::take(&mut *SPARE_FIBERS.lock()) {
        if let Some(runtime) = RUNTIME.as_ref() {
            // SAFETY: no thread is on a spare fiber.
            unsafe { (runtime.__tsan_destroy_fiber)(fiber) };
        }
    }
}
