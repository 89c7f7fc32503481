//! Takes a rank's lock on behalf of origins that cannot map it.

use super::command::Grant;
use super::neighbours::Neighbour;
use crate::control::{FairLock, Held, MAX_REMOTE_WRITERS, Waiter};
use ferry_ffi::LockKind;
use ferry_transport::ProcessId;
use rustc_hash::FxHashMap;
use std::time::Instant;

#[derive(Default)]
pub struct LockProxy {
    claims: FxHashMap<ProcessId, Claim>,
    /// The claims of lost origins that have yet to get their turn, and give it up.
    orphans: Vec<Claim>,
    writers: usize,
}

enum Claim {
    Waiting(Waiter),
    Held(Held),
}

impl Claim {
    fn poll(&mut self, lock: &FairLock) -> Option<Held> {
        let held = match self {
            Self::Waiting(waiter) => lock.poll(waiter, Instant::now)?,
            Self::Held(held) => *held,
        };
        *self = Self::Held(held);
        Some(held)
    }
}

impl LockProxy {
    /// `neighbours` are the ranks that do map the lock.
    pub fn lock(
        &mut self,
        lock: &FairLock,
        neighbours: &[Neighbour],
        origin: ProcessId,
        kind: LockKind,
    ) -> Grant {
        if !self.claims.contains_key(&origin) && kind == LockKind::Exclusive {
            if self.writers == MAX_REMOTE_WRITERS {
                return Grant::NotYet;
            }
            self.writers += 1;
        }
        let new = || {
            lock.request(kind).map_or_else(|place| Claim::Waiting(Waiter::new(place)), Claim::Held)
        };
        if self.claims.entry(origin).or_insert_with(new).poll(lock).is_some() {
            Grant::Granted
        } else if neighbours.iter().any(Neighbour::died_locking) {
            Grant::Never
        } else {
            Grant::NotYet
        }
    }

    /// Ends the origin's claim, if it has one. Returns whether [`Self::retire_orphans`] is needed.
    pub fn unlock(&mut self, lock: &FairLock, origin: ProcessId) -> bool {
        self.orphans.extend(self.claims.remove(&origin));
        self.retire_orphans(lock)
    }

    /// Returns whether any are left.
    pub fn retire_orphans(&mut self, lock: &FairLock) -> bool {
        self.orphans.retain_mut(|claim| {
            let Some(held) = claim.poll(lock) else { return true };
            lock.release(held);
            self.writers -= usize::from(held == Held::Exclusive);
            false
        });
        !self.orphans.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use LockKind::{Exclusive, Shared};

    #[test]
    fn lost_origins_give_up_the_lock_and_their_places_in_its_queue() {
        let (lock, mut proxy) = (FairLock::default(), LockProxy::default());
        assert_eq!(proxy.lock(&lock, &[], 1, Shared), Grant::Granted);
        assert_eq!(
            [2, 3].map(|origin| proxy.lock(&lock, &[], origin, Exclusive)),
            [Grant::NotYet; 2]
        );
        assert!(proxy.unlock(&lock, 2), "its turn has not come");
        assert!(proxy.unlock(&lock, 9), "a stranger changes nothing");
        assert_eq!(proxy.lock(&lock, &[], 3, Exclusive), Grant::NotYet);
        proxy.unlock(&lock, 1);
        assert!(!proxy.retire_orphans(&lock));
        assert_eq!(proxy.lock(&lock, &[], 3, Exclusive), Grant::Granted);
    }

    #[test]
    fn more_writers_than_there_are_tickets_all_get_their_turn_alone() {
        let (lock, mut proxy) = (FairLock::default(), LockProxy::default());
        let origins = 0..3 * MAX_REMOTE_WRITERS as u64;
        let granted = origins
            .clone()
            .filter(|&origin| proxy.lock(&lock, &[], origin, Exclusive) == Grant::Granted);
        assert_eq!(granted.collect::<Vec<_>>(), [0]);
        for origin in origins {
            assert_eq!(proxy.lock(&lock, &[], origin, Exclusive), Grant::Granted);
            assert!(!proxy.unlock(&lock, origin));
        }
    }
}
