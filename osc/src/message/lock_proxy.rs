//! Takes a rank's lock on behalf of origins that cannot map it, and tells each when its turn has come.

use super::command::LockReply;
use super::wire::WindowId;
use crate::shared::{FairLock, Held, LockRequest, MAX_REMOTE_WRITERS};
use ferry_ffi::LockKind;
use ferry_transport::api::ProcessId;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::time::Instant;

/// A process, and its name for its own part of the window.
pub type Asker = (ProcessId, WindowId);

struct Waiter {
    /// `None` once it is lost, or has been refused. It gives up its turn when that comes.
    asker: Option<Asker>,
    request: LockRequest,
}

#[derive(Default)]
pub struct LockProxy {
    holders: FxHashMap<ProcessId, Held>,
    /// By kind, each in the order of its turns. Writers past [`MAX_REMOTE_WRITERS`] have no ticket yet.
    queues: [VecDeque<Waiter>; 2],
}

const LAST_WITH_TICKET: usize = MAX_REMOTE_WRITERS - 2;

impl LockProxy {
    /// If it is not granted at once, a later [`Self::advance`] grants it.
    pub fn lock(&mut self, lock: &FairLock, asker: Asker, kind: LockKind) -> Option<LockReply> {
        let (mut request, queue) = (LockRequest::new(kind, None), &mut self.queues[kind as usize]);
        if kind == LockKind::Shared || queue.len() <= LAST_WITH_TICKET {
            if let Ok(Some(held)) = request.poll(lock, Instant::now) {
                self.holders.insert(asker.0, held);
                return Some(LockReply::Granted);
            }
        }
        queue.push_back(Waiter { asker: Some(asker), request });
        lock.set_remote_waiters(true);
        (kind == LockKind::Shared && lock.has_readers_inside()).then_some(LockReply::AfterHoldoff)
    }

    pub fn unlock(&mut self, lock: &FairLock, origin: ProcessId) {
        self.holders.remove(&origin).inspect(|&held| lock.release(held));
    }

    /// Ends the waits of the origins that are `chosen`, and returns them.
    pub fn refuse(&mut self, chosen: impl Fn(ProcessId) -> bool) -> Vec<Asker> {
        let waiters = self.queues.iter_mut().flatten();
        waiters.filter_map(|waiter| waiter.asker.take_if(|it| chosen(it.0))).collect()
    }

    /// Follows each change of the lock, and passes on each origin that now holds it.
    pub fn advance(&mut self, lock: &FairLock, mut grant: impl FnMut(Asker)) {
        let turn = |queue: &mut VecDeque<Waiter>| {
            let Ok(held) = queue.front_mut()?.request.poll(lock, Instant::now);
            held.and_then(|held| Some((held, queue.pop_front()?.asker)))
        };
        // The first writer may open the lock to the readers, so it goes first.
        let [readers, writers] = &mut self.queues;
        while let Some((held, asker)) = turn(writers).or_else(|| turn(readers)) {
            if let Some(next) = writers.get_mut(LAST_WITH_TICKET) {
                _ = next.request.poll(lock, Instant::now);
            }
            match asker {
                Some(asker) => (_, ()) = (self.holders.insert(asker.0, held), grant(asker)),
                None => lock.release(held),
            }
        }
        lock.set_remote_waiters(readers.len() + writers.len() > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use LockKind::{Exclusive, Shared};
    use LockReply::{AfterHoldoff, Granted};

    fn granted(proxy: &mut LockProxy, lock: &FairLock) -> Vec<ProcessId> {
        let mut all = Vec::new();
        proxy.advance(lock, |(origin, _)| all.push(origin));
        all
    }

    #[test]
    fn lost_origins_give_up_the_lock_and_their_places_in_its_queue() {
        let (lock, mut proxy) = (FairLock::default(), LockProxy::default());
        assert_eq!(proxy.lock(&lock, (1, 0), Shared), Some(Granted));
        assert_eq!([2, 3].map(|origin| proxy.lock(&lock, (origin, 0), Exclusive)), [None; 2]);
        assert_eq!(proxy.refuse(|origin| origin == 2), [(2, 0)]);
        proxy.unlock(&lock, 9);
        assert!(granted(&mut proxy, &lock).is_empty() && lock.has_remote_waiters());
        proxy.unlock(&lock, 1);
        assert!(granted(&mut proxy, &lock) == [3] && !lock.has_remote_waiters());
    }

    #[test]
    fn readers_enter_together_between_two_writers() {
        let (lock, mut proxy) = (FairLock::default(), LockProxy::default());
        let asked = [(1, Exclusive), (2, Exclusive), (3, Shared), (4, Shared)];
        assert_eq!(
            asked.map(|(origin, kind)| proxy.lock(&lock, (origin, 0), kind)),
            [Some(Granted), None, None, None]
        );
        for (leaving, entering) in [(1, &[3, 4][..]), (3, &[]), (4, &[2]), (2, &[])] {
            proxy.unlock(&lock, leaving);
            assert_eq!(granted(&mut proxy, &lock), entering);
        }
    }

    #[test]
    fn a_reader_behind_a_waiting_writer_enters_when_the_holdoff_ends() {
        let (lock, mut proxy) = (FairLock::default(), LockProxy::default());
        let asked = [(1, Shared), (2, Exclusive), (3, Shared)];
        assert_eq!(
            asked.map(|(origin, kind)| proxy.lock(&lock, (origin, 0), kind)),
            [Some(Granted), None, Some(AfterHoldoff)]
        );
        assert_eq!(granted(&mut proxy, &lock), []);
        std::thread::sleep(std::time::Duration::from_millis(1));
        assert_eq!(granted(&mut proxy, &lock), [3]);
    }

    #[test]
    fn more_writers_than_there_are_tickets_all_get_their_turn_alone() {
        let (lock, mut proxy) = (FairLock::default(), LockProxy::default());
        let last = 3 * MAX_REMOTE_WRITERS as u64;
        let at_once =
            (0..=last).filter(|&origin| proxy.lock(&lock, (origin, 0), Exclusive) == Some(Granted));
        assert_eq!(at_once.collect::<Vec<_>>(), [0]);
        for origin in 0..last {
            assert_eq!(granted(&mut proxy, &lock), []);
            proxy.unlock(&lock, origin);
            assert_eq!(granted(&mut proxy, &lock), [origin + 1]);
        }
    }
}
