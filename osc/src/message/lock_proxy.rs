//! Takes a rank's lock on behalf of origins that cannot map it.

use super::command::LockReply;
use super::local_peer::LocalPeer;
use crate::shared::{FairLock, Held, LockRequest, MAX_REMOTE_WRITERS};
use ferry_ffi::LockKind;
use ferry_transport::api::ProcessId;
use rustc_hash::FxHashMap;
use std::time::Instant;

#[derive(Default)]
pub struct LockProxy {
    requests: FxHashMap<ProcessId, LockRequest>,
    /// The requests of lost origins that have yet to get their turn, and give it up.
    orphans: Vec<LockRequest>,
    writers: usize,
}

impl LockProxy {
    /// `local_peers` are the ranks that do map the lock.
    pub fn lock(
        &mut self,
        lock: &FairLock,
        local_peers: &[LocalPeer],
        origin: ProcessId,
        kind: LockKind,
    ) -> LockReply {
        if !self.requests.contains_key(&origin) && kind == LockKind::Exclusive {
            if self.writers == MAX_REMOTE_WRITERS {
                return LockReply::NotYet;
            }
            self.writers += 1;
        }
        let request = self.requests.entry(origin).or_insert_with(|| LockRequest::new(kind, None));
        if let Ok(Some(_)) = request.poll(lock, Instant::now) {
            LockReply::Granted
        } else if local_peers.iter().any(LocalPeer::died_locking) {
            LockReply::Never
        } else {
            LockReply::NotYet
        }
    }

    /// Ends the origin's request, if it has one. Returns whether [`Self::retire_orphans`] is needed.
    pub fn unlock(&mut self, lock: &FairLock, origin: ProcessId) -> bool {
        self.orphans.extend(self.requests.remove(&origin));
        self.retire_orphans(lock)
    }

    /// Returns whether any are left.
    pub fn retire_orphans(&mut self, lock: &FairLock) -> bool {
        self.orphans.retain_mut(|request| {
            let Ok(Some(held)) = request.poll(lock, Instant::now) else { return true };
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
        assert_eq!(proxy.lock(&lock, &[], 1, Shared), LockReply::Granted);
        assert_eq!(
            [2, 3].map(|origin| proxy.lock(&lock, &[], origin, Exclusive)),
            [LockReply::NotYet; 2]
        );
        assert!(proxy.unlock(&lock, 2), "its turn has not come");
        assert!(proxy.unlock(&lock, 9), "a stranger changes nothing");
        assert_eq!(proxy.lock(&lock, &[], 3, Exclusive), LockReply::NotYet);
        proxy.unlock(&lock, 1);
        assert!(!proxy.retire_orphans(&lock));
        assert_eq!(proxy.lock(&lock, &[], 3, Exclusive), LockReply::Granted);
    }

    #[test]
    fn more_writers_than_there_are_tickets_all_get_their_turn_alone() {
        let (lock, mut proxy) = (FairLock::default(), LockProxy::default());
        let origins = 0..3 * MAX_REMOTE_WRITERS as u64;
        let granted = origins
            .clone()
            .filter(|&origin| proxy.lock(&lock, &[], origin, Exclusive) == LockReply::Granted);
        assert_eq!(granted.collect::<Vec<_>>(), [0]);
        for origin in origins {
            assert_eq!(proxy.lock(&lock, &[], origin, Exclusive), LockReply::Granted);
            assert!(!proxy.unlock(&lock, origin));
        }
    }
}
