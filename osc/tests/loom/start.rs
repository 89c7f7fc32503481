use crate::guard::{Guard, Service};
use crate::primitives::{model, race};
use loom::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::rc::Rc;
use std::sync::Arc;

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
fn a_stop_that_races_a_window_leaves_nothing_and_allows_a_new_start() {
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

#[test]
fn a_lease_keeps_its_service_through_a_stop() {
    model(|| {
        let world = World::default();
        world.cycle(None).unwrap();
        let lease = world.guard.lease(|| Err(())).ok().unwrap();
        world.guard.stop();
        world.cycle(None).unwrap();
        drop(lease);
        world.expect_idle(1, STEPS);
    });
}
