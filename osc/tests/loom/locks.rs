use crate::gate::{Entries, Gate, GateAnswer, GateCommand, GateUser};
use crate::lock::{FairLock, Held, LockRequest, LockWord};
use crate::primitives::{self, AtomicU32, Ordering::Relaxed, model, race};
use ferry_ffi::LockKind;
use loom::cell::UnsafeCell;
use loom::thread;
use std::rc::Rc;
use std::time::{Duration, Instant};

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
                    let (mut request, clock) = (LockRequest::new(kind, None), fast_clock());
                    let held = loop {
                        match request.poll(lock, &clock).unwrap() {
                            Some(held) => break held,
                            None => thread::yield_now(),
                        }
                    };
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
        let queue = |kind| LockRequest::new(kind, Some(lock.join(kind).unwrap().unwrap_err()));
        let poll = |it: &mut LockRequest| (0..2).find_map(|_| it.poll(&lock, &clock).unwrap());
        let holder = lock.join(LockKind::Shared).unwrap().unwrap();
        let [mut first, mut second] = [(); 2].map(|()| queue(LockKind::Exclusive));
        let mut reader = queue(LockKind::Shared);
        assert!(poll(&mut second).is_none() && poll(&mut reader).is_none());
        assert!(poll(&mut first).is_none(), "it opens the lock");
        let later = [poll(&mut reader).unwrap(), lock.join(LockKind::Shared).unwrap().unwrap()];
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

impl GateUser for &Host {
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
                primitives::fence(primitives::Ordering::SeqCst);
                host.gate.state().admits(false)
            } else {
                host.gate.handle_command(GateCommand::Close(true), [host].into_iter())
                    == GateAnswer::Done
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

/// Of two ranks that each put, unlock and then get, one must see the other's put.
#[test]
fn an_unlock_is_a_fence() {
    model(|| {
        let seen = race(&Rc::new(<[(FairLock, AtomicU32); 2]>::default()), |ranks, index| {
            let (lock, word) = &ranks[index];
            assert!(lock.try_exclusive());
            word.store(1, Relaxed);
            match index {
                0 => lock.release(Held::Exclusive),
                _ => assert!(lock.try_release(Held::Exclusive)),
            }
            ranks[1 - index].1.load(Relaxed)
        });
        assert_ne!(seen, [0, 0]);
    });
}
