//! Keeps endpoints going: on the program's threads while they poll, and on a helper while not.

use super::Contact;
use super::dial::Dial;
use super::rdma::{CmDial, watch};
use super::reactor::Reactor;
use crate::endpoint::{Endpoint, Fallback, Manager, Owner, Route};
use crate::helper::Shifts;
use crate::verbs::Device;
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

/// How often idle queue pairs are tried within the timeout.
const PINGS: u32 = 4;

/// A connection manager, and the data lane that it makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    VerbsByCm,
    VerbsBySocket,
    Tcp,
}

/// Dropping it ends the helper, and with it all events.
pub struct Worker {
    pub(super) id: ProcessId,
    /// How long a peer's host may stay silent.
    pub(super) timeout: Duration,
    pub(super) reactor: Arc<Reactor>,
    pub(super) device: Option<Arc<Device>>,
    device_routes: Option<[Route; 2]>,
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
    pub fn start(id: ProcessId, timeout: Duration, device: Option<Arc<Device>>) -> Result<Self> {
        let reactor = Arc::new(Reactor::new().map_err(Error::system("create an epoll set"))?);
        let device_routes = device.as_ref().map(|device| watch(device, &reactor)).transpose();
        let device_routes = device_routes.map_err(Error::system("watch the device"))?;
        let signals = Arc::<Signals>::default();
        let work = {
            let (reactor, device, signals) = (reactor.clone(), device.clone(), signals.clone());
            move || help(&reactor, device.as_deref(), timeout / PINGS, &signals)
        };
        let helper = Some(crate::helper::spawn("ferry-net", work)?);
        Ok(Self { id, timeout, reactor, device, device_routes, signals, helper })
    }

    /// An endpoint for calls to a listener. It connects on first use, in the first of `ways` that
    /// works. Sockets go to the first of `addresses` where that listener answers.
    pub fn endpoint(
        &self,
        listener: &Contact,
        addresses: Vec<SocketAddr>,
        ways: &[Way],
        owner: Arc<dyn Owner>,
    ) -> Arc<Endpoint> {
        let route = Arc::new(self.reactor.routes.reserve());
        let dial = |device| Dial::new(self, device, route.clone(), listener, addresses.clone());
        let manager = |way: &Way| -> Option<Box<dyn Manager>> {
            Some(match way {
                Way::VerbsByCm => {
                    let (device, address) = (self.device.clone()?, listener.cm_address()?);
                    Box::new(CmDial::new(self, device, route.clone(), listener, address))
                }
                Way::VerbsBySocket => Box::new(dial(Some(self.device.clone()?))),
                Way::Tcp => Box::new(dial(None)),
            })
        };
        let told = (ways.last() == Some(&Way::Tcp)).then(|| owner.clone());
        let on_last_resort = move |why: &str| told.iter().for_each(|owner| owner.on_detour(why));
        let managers = Fallback::new(ways.iter().filter_map(manager).collect(), on_last_resort);
        let endpoint = Arc::new(Endpoint::caller(listener.id(), Box::new(managers), owner));
        self.reactor.routes.lead(route.token(), endpoint.clone());
        endpoint
    }

    /// Handles events on one of the program's own threads, and returns their number. Without recent
    /// traffic on a socket it makes no system call, and leaves the first event to the helper.
    #[inline]
    pub fn poll(&self) -> usize {
        let visits = &self.signals.visits;
        visits.store(visits.load(Relaxed).wrapping_add(1), Relaxed);
        let completions = self.device.as_deref().map_or(0, Device::poll);
        completions + if self.reactor.is_warm() { self.reactor.deliver() } else { 0 }
    }

    pub(super) fn is_draining(&self) -> bool {
        // Sooner than the helper would.
        self.reactor.routes.tick(Instant::now());
        Arc::strong_count(&self.reactor.drains) > 1
    }

    /// Whether every listener and endpoint is gone, and every discarded lane drained.
    pub fn is_empty(&self) -> bool {
        self.reactor.routes.count() == self.device_routes.iter().flatten().count()
            && !self.device.as_deref().is_some_and(Device::has_connections)
    }
}

fn help(reactor: &Reactor, device: Option<&Device>, ping_pause: Duration, signals: &Signals) {
    let (mut visits, mut shifts) = (0, Shifts::new(LINGER));
    let (mut next_tick, mut next_ping) = (None, None);
    while !signals.stop.load(Relaxed) {
        let had_completions = device.is_some_and(Device::take_traffic);
        let had_traffic = reactor.cool() | had_completions;
        let had_visits = std::mem::replace(&mut visits, signals.visits.load(Relaxed)) != visits;
        let now = Instant::now();
        if next_tick.is_some_and(|due| now >= due) {
            next_tick = reactor.routes.tick(now).then_some(now + TICK);
        }
        if had_traffic || reactor.is_warm() {
            next_tick.get_or_insert(now + TICK);
        }
        let connected = device.filter(|device| device.has_connections());
        if next_ping.take_if(|due| now >= *due).is_some() {
            connected.inspect(|device| device.ping_all());
        }
        next_ping = connected.map(|_| next_ping.unwrap_or(now + ping_pause));

        if had_traffic && had_visits {
            std::thread::sleep(NAP);
            // The program polls the sockets only while they have traffic of their own.
            if !reactor.is_warm() {
                reactor.deliver();
            }
        } else {
            if device.is_none_or(Device::arm) {
                reactor.sleep(next_tick.into_iter().chain(next_ping).min().map(|due| due - now));
            }
            let serve = || reactor.deliver() + device.map_or(0, Device::poll);
            shifts.work(|| signals.visits.load(Relaxed) == visits, serve);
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
