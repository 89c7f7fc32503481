//! loom's versions of each crate's `primitives`, and helpers for its models.
#![allow(dead_code, unused_imports)]

pub use loom::sync::Arc;
pub use loom::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, AtomicUsize, Ordering, fence};

use loom::thread;
use std::rc::Rc;

pub const EXCHANGE_IS_FENCE: bool = false;

/// With the interface of parking_lot's.
#[derive(Default)]
pub struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }

    pub fn try_lock(&self) -> Option<loom::sync::MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}

pub struct Backoff;

impl Backoff {
    pub fn new() -> Self {
        Self
    }

    pub fn snooze(&self) {
        thread::yield_now();
    }
}

loom::lazy_static! {
    static ref FUTEX: (loom::sync::Mutex<()>, loom::sync::Condvar) = Default::default();
}

/// It never returns without a wake, so loom reports a lost one as a deadlock.
pub fn futex_wait(word: &AtomicU32, expected: u32) {
    let queue = FUTEX.0.lock().unwrap();
    if word.load(Ordering::Relaxed) == expected {
        drop(FUTEX.1.wait(queue));
    }
}

pub fn futex_wake(_: &AtomicU32) {
    let _queue = FUTEX.0.lock().unwrap();
    FUTEX.1.notify_one();
}

/// loom's threads share one real thread, so they need not be `Send`.
pub fn race<S: 'static, T: 'static, const N: usize>(
    shared: &Rc<S>,
    work: impl Fn(&S, usize) -> T + Copy + 'static,
) -> [T; N] {
    let threads: [_; N] = std::array::from_fn(|index| {
        let shared = shared.clone();
        thread::spawn(move || work(&shared, index))
    });
    threads.map(|thread| thread.join().unwrap())
}

pub fn model(check: impl Fn() + Sync + Send + 'static) {
    model_up_to(3, check);
}

pub fn model_up_to(preemptions: usize, check: impl Fn() + Sync + Send + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(check);
}
