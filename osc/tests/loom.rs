//! The start guard, the window lock and the gate under every interleaving. Their own source files are
//! compiled here, against loom's primitives.

#[allow(dead_code)]
#[path = "../src/control/gate.rs"]
mod gate;
#[path = "../src/runtime/guard.rs"]
mod guard;
#[path = "../src/control/holdoff.rs"]
mod holdoff;
#[allow(dead_code)]
#[path = "../src/control/lock.rs"]
mod lock;
#[path = "../../transport/tests/support/loom_mutex.rs"]
mod loom_mutex;

mod sync {
    pub use crate::loom_mutex::Mutex;
    pub use loom::sync::Arc;
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
}

use ferry_ffi::LockKind;
use gate::{Entrant, Entries, Gate, GateAnswer, GateCommand};
use guard::{Guard, Service};
use lock::{FairLock, Held, Waiter};
use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use loom::thread;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

const STEPS: usize = 3;

#[derive(Default)]
struct World {
    guard: Guard<Fake>,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    starts: AtomicUsize,
    resources: AtomicUsize,
    is_polling: AtomicBool,
}

struct Resource(Arc<Counts>);

impl Drop for Resource {
    fn drop(&mut self) {
        self.0.resources.fetch_sub(1, Relaxed);
    }
}

struct Fake(Vec<Resource>);

impl Service for Fake {
    fn resume(&self) {
        assert!(!self.0[0].0.is_polling.swap(true, Relaxed));
    }

    fn pause(&self) {
        assert!(self.0[0].0.is_polling.swap(false, Relaxed));
    }
}

impl World {
    /// Creates and frees a window. If it has to start the service, that fails at the given step.
    fn cycle(&self, failing_step: Option<usize>) -> Result<(), usize> {
        let acquire = |step| match failing_step == Some(step) {
            true => Err(step),
            false => {
                self.counts.resources.fetch_add(1, Relaxed);
                Ok(Resource(self.counts.clone()))
            }
        };
        let lease = self.guard.lease(|| {
            let resources = (0..STEPS).map(acquire).collect::<Result<_, usize>>()?;
            self.counts.starts.fetch_add(1, Relaxed);
            Ok::<_, usize>(Fake(resources))
        })?;
        assert_eq!((lease.0.len(), self.counts.resources.load(Relaxed)), (STEPS, STEPS));
        assert!(self.counts.is_polling.load(Relaxed));
        Ok(())
    }

    fn expect_idle(&self, starts: usize, resources: usize) {
        assert_eq!(self.counts.starts.load(Relaxed), starts);
        assert_eq!(self.counts.resources.load(Relaxed), resources);
        assert!(!self.counts.is_polling.load(Relaxed));
    }
}

/// loom's threads share one real thread, so they need not be `Send`.
fn race<S: 'static, T: 'static, const N: usize>(
    shared: &Rc<S>,
    work: impl Fn(&S, usize) -> T + Copy + 'static,
) -> [T; N] {
    let threads: [_; N] = std::array::from_fn(|index| {
        let shared = shared.clone();
        thread::spawn(move || work(&shared, index))
    });
    threads.map(|thread| thread.join().unwrap())
}

fn model(check: impl Fn() + Sync + Send + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(check);
}

#[test]
fn racing_windows_start_it_once_and_leave_it_paused() {
    model(|| {
        let world = Rc::new(World::default());
        assert_eq!(race(&world, |world, _| world.cycle(None)), [Ok(()); 3]);
        world.expect_idle(1, STEPS);
    });
}

#[test]
fn a_start_that_fails_at_any_step_does_not_hinder_a_racing_one() {
    for step in 0..STEPS {
        model(move || {
            let world = Rc::new(World::default());
            let [_, healthy] =
                race(&world, move |world, index| world.cycle((index == 0).then_some(step)));
            assert_eq!(healthy, Ok(()));
            world.expect_idle(1, STEPS);
        });
    }
}

#[test]
fn failed_starts_leave_nothing_and_a_later_one_succeeds() {
    model(|| {
        let world = Rc::new(World::default());
        assert_eq!(race(&world, |world, step| world.cycle(Some(step))), [Err(0), Err(1), Err(2)]);
        world.expect_idle(0, 0);
        assert_eq!(world.cycle(None), Ok(()));
    });
}

#[test]
fn stopping_spares_a_leased_service_and_allows_a_new_start() {
    model(|| {
        let world = Rc::new(World::default());
        let [(), ()] =
            race(
                &world,
                |world, index| {
                    if index == 0 { world.guard.stop() } else { world.cycle(None).unwrap() }
                },
            );
        world.guard.stop();
        world.expect_idle(1, 0);
        world.cycle(None).unwrap();
        world.expect_idle(2, STEPS);
    });
}

/// A clock by which every holdoff is over at the second look.
fn fast_clock() -> impl Fn() -> Instant {
    let now = std::cell::Cell::new(Instant::now());
    move || now.replace(now.get() + Duration::from_secs(1))
}

/// loom fails the test on any access that the lock does not order.
#[test]
fn the_lock_orders_writers_against_everyone() {
    use LockKind::{Exclusive, Shared};
    for kinds in [[Exclusive, Exclusive], [Exclusive, Shared], [Shared, Exclusive]] {
        model(move || {
            let shared = Rc::new((FairLock::default(), UnsafeCell::new(0)));
            let [(), ()] = race(&shared, move |(lock, data), index| {
                for kind in [kinds[index], Shared] {
                    let held = lock.request(kind).unwrap_or_else(|place| {
                        let (mut waiter, clock) = (Waiter::new(place), fast_clock());
                        loop {
                            match lock.poll(&mut waiter, &clock) {
                                Some(held) => return held,
                                None => thread::yield_now(),
                            }
                        }
                    });
                    match kind {
                        // SAFETY: that is what loom checks.
                        Exclusive => data.with_mut(|data| unsafe { *data += 1 }),
                        // SAFETY: likewise.
                        Shared => data.with(|data| assert!(unsafe { *data } <= 2)),
                    }
                    lock.release(held);
                }
            });
        });
    }
}

#[test]
fn writers_take_turns_and_a_reader_waits_for_one_of_them_at_most() {
    model(|| {
        let (lock, clock) = (FairLock::default(), fast_clock());
        let queue = |kind| Waiter::new(lock.request(kind).expect_err("the lock is taken"));
        let poll = |waiter: &mut Waiter| lock.poll(waiter, &clock).or(lock.poll(waiter, &clock));
        let holder = lock.request(LockKind::Shared).unwrap();
        let [mut first, mut second] = [(); 2].map(|()| queue(LockKind::Exclusive));
        let mut reader = queue(LockKind::Shared);
        assert!(poll(&mut second).is_none() && poll(&mut reader).is_none());
        assert!(poll(&mut first).is_none(), "it opens the lock");
        let later = [poll(&mut reader).unwrap(), lock.request(LockKind::Shared).unwrap()];
        lock.release(holder);
        assert!(poll(&mut first).is_none(), "it closes the lock");
        let mut reader = queue(LockKind::Shared);
        later.into_iter().for_each(|held| lock.release(held));
        assert_eq!(poll(&mut first), Some(Held::Exclusive));
        assert!(poll(&mut reader).is_none());
        lock.release(Held::Exclusive);
        assert!(poll(&mut second).is_none());
        lock.release(poll(&mut reader).unwrap());
        assert_eq!(poll(&mut second), Some(Held::Exclusive));
    });
}

#[derive(Default)]
struct Host {
    gate: Gate,
    lock: FairLock,
    entries: Entries,
    data: UnsafeCell<u32>,
}

impl Entrant for &Host {
    fn lock(&self) -> &FairLock {
        &self.lock
    }

    fn entries(&self) -> &Entries {
        &self.entries
    }

    fn has_died(&self) -> bool {
        false
    }
}

/// One rank enters on the first side, while another turns the gate if it finds nobody inside.
#[test]
fn a_gate_never_turns_past_an_entry() {
    model(|| {
        let [(), ()] = race(&Rc::new(Host::default()), |host, index| {
            let is_inside = if index == 0 {
                host.entries.add(false, host.gate.state(), false);
                sync::fence(sync::Ordering::SeqCst);
                host.gate.state().admits(false)
            } else {
                host.gate.obey(GateCommand::Close(true), [host].into_iter()) == GateAnswer::Done
            };
            if is_inside {
                // SAFETY: that is what loom checks.
                host.data.with_mut(|data| unsafe { *data += 1 });
            }
            if index == 0 {
                host.entries.remove(false, false);
            }
        });
    });
}
