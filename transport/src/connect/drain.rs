//! The last moments of a discarded lane, in which it delivers what it has accepted.

use super::reactor::Reactor;
use crate::stream::{EventSource, EventToken};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const LONGEST_DRAIN: Duration = Duration::from_secs(2);

struct Drain<F> {
    /// With a reference to `Reactor::drains`.
    remains: Mutex<Option<(F, EventToken, Arc<()>)>>,
    deadline: Instant,
}

/// Calls `step` at each tick and each event of `token`, until it returns true. It is told whether it has
/// taken too long.
pub fn drain(
    reactor: &Reactor,
    token: EventToken,
    step: impl FnMut(bool) -> bool + Send + 'static,
) {
    let (number, remains) = (token.number(), Some((step, token, reactor.drains.clone())).into());
    reactor
        .events
        .register(number, Arc::new(Drain { remains, deadline: Instant::now() + LONGEST_DRAIN }));
    reactor.note_traffic();
}

impl<F: FnMut(bool) -> bool + Send> EventSource for Drain<F> {
    fn on_event(&self) {
        self.on_tick(Instant::now());
    }

    fn on_tick(&self, now: Instant) -> bool {
        self.remains.lock().take_if(|(step, ..)| step(now >= self.deadline)).is_none()
    }
}
