//! Keeps endpoints going: on the program's threads while they poll, and on a helper while not.

use super::Contact;
use super::dial::Dial;
use super::reactor::Reactor;
use crate::endpoint::{Endpoint, Owner};
use crate::helper::Shifts;
use crate::{Error, ProcessId, Result};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// While the program polls, the helper leaves the sockets alone and only looks in this often:
/// woken by every message, it would take the core from the thread that was about to handle it.
const NAP: Duration = Duration::from_millis(1);
/// A few round trips.
const LINGER: Duration = Duration::from_micros(50);
const TICK: Duration = Duration::from_millis(50);

/// Dropping it ends the helper, and with it all events.
pub struct Worker {
    pub(super) id: ProcessId,
    /// How long a peer's host may stay silent.
    pub(super) timeout: Duration,
    pub(super) reactor: Arc<Reactor>,
    signals: Arc<Signals>,
    helper: Option<JoinHandle<()>>,
}

/// Relaxed: a stale count costs time, and the alarm's system calls order the stop.
#[derive(Default)]
struct Signals {
    visits: AtomicU32,
    stop: AtomicBool,
}

impl Worker {
    pub fn start(id: ProcessId, timeout: Duration) -> Result<Self> {
        let reactor = Arc::new(Reactor::new().map_err(Error::system("create an epoll set"))?);
        let signals = Arc::<Signals>::default();
        let work = {
            let (reactor, signals) = (reactor.clone(), signals.clone());
            move || help(&reactor, &signals)
        };
        Ok(Self {
            id,
            timeout,
            helper: Some(crate::helper::spawn("ferry-net", work)?),
            reactor,
            signals,
        })
    }

    /// An endpoint for calls to a listener. It connects on first use, at the first of `addresses`
    /// where that listener answers.
    pub fn endpoint(
        &self,
        listener: &Contact,
        addresses: Vec<SocketAddr>,
        owner: Arc<dyn Owner>,
    ) -> Arc<Endpoint> {
        let route = self.reactor.routes.reserve();
        let token = route.token();
        let dial = Dial::new(self, route, listener, addresses);
        let endpoint = Arc::new(Endpoint::caller(listener.id(), Box::new(dial), owner));
        self.reactor.routes.lead(token, endpoint.clone());
        endpoint
    }

    /// Handles events on one of the program's own threads, and returns their number. Without recent
    /// traffic it makes no system call, and leaves the first event to the helper.
    #[inline]
    pub fn poll(&self) -> usize {
        let visits = &self.signals.visits;
        visits.store(visits.load(Relaxed).wrapping_add(1), Relaxed);
        if self.reactor.is_warm() { self.reactor.deliver() } else { 0 }
    }

    pub(super) fn is_draining(&self) -> bool {
        Arc::strong_count(&self.reactor.drains) > 1
    }

    /// Whether every listener and endpoint is gone, and every discarded lane drained.
    pub fn is_empty(&self) -> bool {
        self.reactor.routes.is_empty()
    }
}

fn help(reactor: &Reactor, signals: &Signals) {
    let (mut visits, mut next_tick, mut shifts) = (0, None, Shifts::new(LINGER));
    while !signals.stop.load(Relaxed) {
        let had_traffic = reactor.cool();
        let had_visits = std::mem::replace(&mut visits, signals.visits.load(Relaxed)) != visits;
        let now = Instant::now();
        if next_tick.is_some_and(|due| now >= due) {
            next_tick = reactor.routes.tick(now).then_some(now + TICK);
        }
        if reactor.is_warm() {
            next_tick.get_or_insert(now + TICK);
        }
        if had_traffic && had_visits {
            std::thread::sleep(NAP);
        } else {
            reactor.sleep(next_tick.map(|due| due - now));
            shifts.work(|| signals.visits.load(Relaxed) == visits, || reactor.deliver());
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.signals.stop.store(true, Relaxed);
        self.reactor.wake();
        if let Some(helper) = self.helper.take() {
            // It aborts rather than panics, so there is no outcome to look at.
            let _ = helper.join();
        }
        self.reactor.routes.clear();
    }
}
