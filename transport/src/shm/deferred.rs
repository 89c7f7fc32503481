//! Requests whose caller has no room for the reply. They leave the ring, so that a caller which is
//! stopped keeps no other waiting.

use super::link::ShmLink;
use crate::api::{Link, ProcessId};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A caller that makes room more often keeps its later requests in the ring, and so cannot send more.
/// One that is stopped sends none, so a queue holds little more than a ring's worth.
const PATIENCE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Deferred(Vec<Queue>);

struct Queue {
    caller: Arc<ShmLink>,
    /// Each with the length of its reply.
    requests: VecDeque<(u16, Box<[u8]>)>,
    /// To the first request, if that has been served.
    reply: Vec<u8>,
    moved_at: Instant,
}

impl Deferred {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Starts a queue for a caller that has none.
    #[cold]
    pub fn begin(&mut self, caller: &Arc<ShmLink>, length: u16, request: &[u8], reply: Vec<u8>) {
        let requests = [(length, request.into())].into();
        self.0.push(Queue { caller: caller.clone(), requests, reply, moved_at: Instant::now() });
    }

    /// `None` if the caller has no queue. Otherwise, whether the request has joined it.
    #[inline(always)]
    pub fn offer(&mut self, caller: &Arc<ShmLink>, length: u16, request: &[u8]) -> Option<bool> {
        let queue = self.0.iter_mut().find(|it| Arc::ptr_eq(&it.caller, caller))?;
        let joins = queue.moved_at.elapsed() > PATIENCE;
        queue.requests.extend(joins.then(|| (length, request.into())));
        Some(joins)
    }

    /// Returns how many requests `try_serve` has finished.
    #[cold]
    pub fn retry(
        &mut self,
        try_serve: impl Fn(&ShmLink, u16, &[u8], &mut Vec<u8>) -> bool,
    ) -> usize {
        let mut served = 0;
        self.0.retain_mut(|Queue { caller, requests, reply, moved_at }| {
            while requests.front().is_some_and(|(length, it)| try_serve(caller, *length, it, reply))
            {
                (_, *moved_at, served) = (requests.pop_front(), Instant::now(), served + 1);
            }
            !requests.is_empty()
        });
        served
    }

    pub fn forget(&mut self, ended: &[ProcessId]) {
        self.0.retain(|queue| !ended.contains(&queue.caller.id()));
    }
}
