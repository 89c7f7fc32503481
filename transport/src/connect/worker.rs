//! Keeps endpoints going: on the program's threads while they poll, and on a helper while not.

use super::dial::Dial;
use super::driver::{CompletionQueue, Driver};
use super::handshake::{ConnectMethod, Contact};
use super::history::{History, place_of};
use super::reactor::Reactor;
use crate::api::{ProcessId, Transport};
use crate::helper::{Helper, SpinPolicy};
use crate::stream::{Endpoint, EventToken, Fallback, Owner};
use crate::{Error, Result};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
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
    /// Best first.
    pub(super) drivers: Vec<Arc<dyn Driver>>,
    /// Only one driver may have one.
    queue: Option<Arc<dyn CompletionQueue>>,
    queue_tokens: Vec<EventToken>,
    /// Counts the program's polls. Relaxed: a stale count only costs time.
    polls: Arc<AtomicU32>,
    history: Arc<History>,
    helper: Option<Helper>,
}

impl Worker {
    pub fn start(id: ProcessId, timeout: Duration, drivers: Vec<Arc<dyn Driver>>) -> Result<Self> {
        let reactor = Reactor::new(id, timeout).map_err(Error::system("create an epoll set"))?;
        let (reactor, polls) = (Arc::new(reactor), Arc::<AtomicU32>::default());
        let queue = drivers.iter().find_map(|driver| driver.completion_queue());
        let queue_tokens = queue.clone().map_or(Ok(Vec::new()), |queue| queue.watch(&reactor));
        let queue_tokens = queue_tokens.map_err(Error::system("watch the device"))?;
        let (round, sleeper) =
            (helper_round(reactor.clone(), queue.clone(), polls.clone()), reactor.clone());
        let helper = Some(Helper::start(c"ferry-net", move || sleeper.wake(), round)?);
        Ok(Self { reactor, drivers, queue, queue_tokens, polls, history: Arc::default(), helper })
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
        let (reactor, token) = (&self.reactor, Arc::new(self.reactor.events.reserve()));
        let (mut methods, place) = (methods.to_vec(), place_of(listener));
        place.inspect(|&place| self.history.revise(place, &mut methods));
        let manager = |method: ConnectMethod| {
            let (ConnectMethod::Cm(by) | ConnectMethod::Socket(by)) = method;
            let driver = self.driver(by)?;
            let dial = match method {
                ConnectMethod::Cm(_) => driver.dial_by_cm(reactor, token.number(), listener)?,
                ConnectMethod::Socket(_) => {
                    let (reactor, driver) = (reactor.clone(), driver.clone());
                    Dial::maker(reactor, driver, token.clone(), *listener, addresses.clone())
                }
            };
            Some((method, driver.manage(reactor, &token, listener.id(), dial)))
        };
        let (methods, managers): (Vec<_>, _) = methods.into_iter().filter_map(manager).unzip();
        let ends_with_tcp = methods.last() == Some(&ConnectMethod::Socket(Transport::Tcp));
        let told = self
            .drivers
            .first()
            .filter(|_| ends_with_tcp)
            .map(|best| (best.transport(), owner.clone()));
        let on_last_resort = move |why: &str| {
            if let Some((best, owner)) = &told {
                let best = best.title();
                let message = format!("{best} does not reach every rank, so TCP is tried: {why}");
                owner.handler().on_tcp_fallback(&message);
            }
        };
        let history = self.history.clone();
        let on_lane = move |failed| _ = place.inspect(|&it| history.note(it, &methods[..failed]));
        let managers = Fallback::new(managers, on_last_resort, on_lane);
        let endpoint = Arc::new(Endpoint::caller(listener.id(), Box::new(managers), owner));
        reactor.events.register(token.number(), endpoint.clone());
        endpoint
    }

    pub(super) fn driver(&self, transport: Transport) -> Option<&Arc<dyn Driver>> {
        self.drivers.iter().find(|driver| driver.transport() == transport)
    }

    /// Handles events on one of the program's own threads, and returns their number. Without recent
    /// traffic on a socket it makes no system call, and leaves the first event to the helper.
    pub fn poll(&self) -> usize {
        self.polls.store(self.polls.load(Relaxed).wrapping_add(1), Relaxed);
        let completions = self.queue.as_ref().map_or(0, |queue| queue.poll());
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
            && !self.queue.as_ref().is_some_and(|queue| queue.has_connections())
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
