//! Keeps endpoints going: on the program's threads while they poll, and on a helper while not.

use super::Dialling;
use super::dial::Dial;
use super::driver::{CompletionQueue, Driver};
use super::handshake::{ConnectMethod, Contact};
use super::history::{History, place_of};
use super::reactor::Reactor;
use crate::api::ProcessId;
use crate::helper::{Helper, SpinPolicy};
use crate::stream::{Endpoint, EventToken, Fallback, Owner};
use crate::{Error, Result};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// While the program polls, the helper leaves the sockets alone and only looks in this often:
/// woken by every message, it would take the core from the thread that was about to handle it.
const NAP: Duration = Duration::from_millis(1);
/// A few round trips.
const LINGER: Duration = Duration::from_micros(50);
const TICK: Duration = Duration::from_millis(50);

/// How often idle connections of a completion queue are tried within the timeout.
const PINGS: u32 = 4;

/// Dropping it ends the helper, and with it all events.
pub struct Worker {
    pub(super) reactor: Arc<Reactor>,
    pub driver: Option<Arc<Driver>>,
    queue_tokens: Vec<EventToken>,
    /// Counts the program's polls. Relaxed: a stale count only costs time.
    polls: Arc<AtomicU32>,
    history: Arc<History>,
    helper: Option<Helper>,
}

impl Worker {
    pub fn start(id: ProcessId, timeout: Duration, driver: Option<Driver>) -> Result<Self> {
        let reactor = Reactor::new(id, timeout).map_err(Error::system("create an epoll set"))?;
        let (reactor, polls) = (Arc::new(reactor), Arc::<AtomicU32>::default());
        let queue = driver.as_ref().map(|driver| driver.queue.clone());
        let queue_tokens = queue.clone().map_or(Ok(Vec::new()), |queue| queue.watch(&reactor));
        let queue_tokens = queue_tokens.map_err(Error::system("watch the device"))?;
        let (round, sleeper) =
            (helper_round(reactor.clone(), queue, polls.clone()), reactor.clone());
        let helper = Some(Helper::start(c"ferry-net", move || sleeper.wake(), round)?);
        let (driver, history) = (driver.map(Arc::new), Arc::default());
        Ok(Self { reactor, driver, queue_tokens, polls, history, helper })
    }

    /// An endpoint for calls to a listener. It connects on first use, by the first of `methods` that
    /// works, but for those known to fail. Sockets go to the first of `addresses` where that listener answers.
    pub fn endpoint(
        &self,
        listener: &Contact,
        addresses: Vec<SocketAddr>,
        methods: &[ConnectMethod],
        owner: Arc<dyn Owner>,
    ) -> Arc<Endpoint> {
        let (reactor, token) = (self.reactor.clone(), self.reactor.events.reserve());
        let to = Arc::new(Dialling { reactor, token, listener: *listener });
        let (mut methods, place) = (methods.to_vec(), place_of(listener));
        place.inspect(|&place| self.history.revise(place, &mut methods));
        let manager = |method| {
            let driver = self.driver.clone().filter(|_| method != ConnectMethod::Tcp);
            let own = (to.clone(), driver.clone(), addresses.clone());
            let by_socket = move || Box::new(Dial::new(own.0.clone(), own.1.clone(), &own.2)) as _;
            let manager = match method {
                ConnectMethod::Cm => driver?.connector.dial(&to, None)?,
                ConnectMethod::Socket => driver?.connector.dial(&to, Some(Box::new(by_socket)))?,
                ConnectMethod::Tcp => by_socket(),
            };
            Some((method, manager))
        };
        let (methods, managers): (Vec<_>, _) = methods.into_iter().filter_map(manager).unzip();
        let (best, told) = (self.driver.as_ref().map(|it| it.transport.title()), owner.clone());
        let history = self.history.clone();
        // A peer that has just ended refuses every method, which says nothing about any.
        let on_lane = move |failures: &[String]| {
            place.inspect(|&it| history.note(it, &methods[..failures.len()]));
            if let (Some(best), [_, ..], ConnectMethod::Tcp) =
                (best, failures, methods[failures.len()])
            {
                let why = failures.join("; ");
                let message = format!("{best} does not reach every rank, so TCP is tried: {why}");
                told.handler().on_tcp_fallback(&message);
            }
        };
        let managers = Fallback::new(managers, on_lane);
        let endpoint = Arc::new(Endpoint::caller(listener.id, Box::new(managers), owner));
        self.reactor.events.register(to.token.number(), endpoint.clone());
        endpoint
    }

    /// Handles events on one of the program's own threads, and returns their number. Without recent
    /// traffic on a socket it makes no system call, and leaves the first event to the helper.
    pub fn poll(&self) -> usize {
        self.polls.store(self.polls.load(Relaxed).wrapping_add(1), Relaxed);
        let completions = self.driver.as_ref().map_or(0, |driver| driver.queue.poll());
        completions + if self.reactor.had_recent_traffic() { self.reactor.deliver() } else { 0 }
    }

    pub(super) fn is_draining(&self) -> bool {
        // Sooner than the helper would.
        self.reactor.events.tick(Instant::now());
        Arc::strong_count(&self.reactor.drains) > 1
    }

    /// Whether every listener and endpoint is gone, and every discarded lane drained.
    pub fn is_empty(&self) -> bool {
        self.reactor.events.count() == self.queue_tokens.len()
            && !self.driver.as_ref().is_some_and(|driver| driver.queue.has_connections())
    }
}

fn helper_round(
    reactor: Arc<Reactor>,
    queue: Option<Arc<dyn CompletionQueue>>,
    polls: Arc<AtomicU32>,
) -> impl FnMut(&dyn Fn() -> bool) {
    let (mut last_polls, mut spin_policy) = (0, SpinPolicy::new(LINGER));
    let (mut next_tick, mut next_ping) = (None, None);
    move |_must_stop| {
        let queue = queue.as_deref();
        let had_traffic = reactor.take_traffic() | queue.is_some_and(|queue| queue.take_traffic());
        let had_polls = std::mem::replace(&mut last_polls, polls.load(Relaxed)) != last_polls;
        let now = Instant::now();
        if next_tick.is_some_and(|due| now >= due) {
            next_tick = reactor.events.tick(now).then_some(now + TICK);
        }
        if had_traffic || reactor.had_recent_traffic() {
            next_tick.get_or_insert(now + TICK);
        }
        let connected = queue.filter(|queue| queue.has_connections());
        if next_ping.take_if(|due| now >= *due).is_some() {
            connected.inspect(|queue| queue.ping_all());
        }
        next_ping = connected.map(|_| next_ping.unwrap_or(now + reactor.timeout / PINGS));

        if had_traffic && had_polls {
            std::thread::sleep(NAP);
            // The program polls the sockets only while they have traffic of their own.
            if !reactor.had_recent_traffic() {
                reactor.deliver();
            }
        } else {
            if queue.is_none_or(|queue| queue.arm()) {
                reactor.sleep(next_tick.into_iter().chain(next_ping).min().map(|due| due - now));
            }
            let serve = || reactor.deliver() + queue.map_or(0, |queue| queue.poll());
            spin_policy.work(|| polls.load(Relaxed) == last_polls, serve);
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.helper = None;
        self.reactor.events.clear();
    }
}
