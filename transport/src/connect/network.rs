//! One process's listener, its peers, and what their failures mean.

use super::ConnectMethod;
use super::config::Config;
use super::driver::Driver;
use super::handshake::Contact;
use super::incoming::Incoming;
use super::interfaces::Interfaces;
use super::link::NetworkLink;
use super::listener::Listener;
use super::worker::Worker;
use crate::Result;
use crate::api::{
    Address, Fabrics, Handler, Key, Link, ProcessId, Provider, Registration, RmaDomain, Transport,
};
use crate::memory::registration;
use crate::stream::{End, Endpoint, EventSource, EventToken, Owner};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long dropping a network waits for its last messages to be delivered.
const GRACE: Duration = Duration::from_secs(5);

pub struct Network {
    /// For the user, if it has no driver.
    pub why_no_rma: String,
    /// Whether that is only because a `fork` would corrupt pinned memory.
    pub is_fork_unsafe: bool,
    pub contact: Contact,
    listener: Option<Listener>,
    timer: Option<EventToken>,
    shared: Arc<Shared>,
    worker: Arc<Worker>,
}

struct Shared {
    /// Weak, so that the helper never drops the worker that would join it.
    worker: Weak<Worker>,
    interfaces: Interfaces,
    fabrics: Fabrics,
    handler: Arc<dyn Handler>,
    peers: Mutex<FxHashMap<ProcessId, Arc<NetworkLink>>>,
    /// The endpoints of those who call this process.
    callers: Mutex<FxHashMap<ProcessId, Vec<Weak<Endpoint>>>>,
}

impl Network {
    pub fn start(
        id: ProcessId,
        config: &Config,
        (driver, has_tcp): (Option<Driver>, bool),
        handler: Arc<dyn Handler>,
    ) -> Result<Self> {
        let interfaces = Interfaces::find(&config.selection)?;
        let tcp = Fabrics::default().with(Transport::Tcp, has_tcp.into());
        let fabrics = driver.as_ref().map_or(tcp, |it| tcp.with(it.transport, it.fabric));
        let worker = Arc::new(Worker::start(id, config.timeout, driver)?);
        let (weak, (peers, callers)) = (Arc::downgrade(&worker), Default::default());
        let shared =
            Arc::new(Shared { worker: weak, interfaces, fabrics, handler, peers, callers });
        let own = shared.clone();
        let admit = move |incoming| match incoming {
            Ok(incoming) => own.admit(incoming),
            Err(cause) => own.handler.on_accept_failed(&cause),
        };
        let listener =
            Listener::start(&worker, shared.interfaces.addresses(), config.ports.clone(), admit)?;
        let timer = worker.reactor.events.reserve();
        worker.reactor.events.register(timer.number(), shared.clone());
        let mut contact = listener.contact;
        contact.fabrics = fabrics;
        let (why_no_rma, listener, timer) = (String::new(), Some(listener), Some(timer));
        Ok(Self { why_no_rma, is_fork_unsafe: false, contact, listener, timer, shared, worker })
    }
}

impl Provider for Network {
    fn address(&self) -> Address {
        let mut address = Address::new(self.contact.id, self.contact);
        address.fabrics = self.contact.fabrics;
        address.has_atomics =
            self.rma_domain().is_ok_and(|it| it.capabilities().has_atomics).into();
        address.is_fork_unsafe = self.is_fork_unsafe.into();
        address
    }

    /// It costs no socket until it is used.
    fn connect(&self, address: &Address, is_same_host: bool) -> Result<Arc<dyn Link>> {
        let (shared, contact) = (Arc::downgrade(&self.shared), address.opaque());
        let dial = move || shared.upgrade()?.endpoint(&contact, is_same_host);
        let new = || {
            self.worker.driver.as_ref().inspect(|driver| driver.connector.expect_peer());
            Arc::new(NetworkLink::new(address.id, Box::new(dial)))
        };
        Ok(self.shared.peers.lock().entry(address.id).or_insert_with(new).clone())
    }

    unsafe fn export(&self, bytes: Range<usize>, _: bool) -> Result<Registration> {
        let Ok(domain) = self.rma_domain() else { return Ok(Registration::of_key(Key::NONE)) };
        // SAFETY: the caller lets other processes use the bytes while the result lives.
        unsafe { registration::export(domain, bytes) }
    }

    fn rma_domain(&self) -> Result<&dyn RmaDomain, &str> {
        self.worker.driver.as_ref().map(|driver| &*driver.domain).ok_or(&self.why_no_rma)
    }

    fn device_name(&self, transport: Transport) -> Option<String> {
        self.worker
            .driver
            .as_ref()
            .filter(|it| it.transport == transport)
            .map(|it| it.device_name.clone())
    }

    /// It also drops the links that nothing else holds, and that have no connection either way.
    fn forget_ended(&self, forget: &dyn Fn(&[ProcessId])) {
        let peers = self.shared.peers.lock().clone().into_values();
        forget(&Vec::from_iter(peers.filter(|it| it.failure().is_some()).map(|it| it.id())));
        let mut callers = self.shared.callers.lock();
        callers.retain(|_, endpoints| endpoints.iter().any(|it| it.strong_count() > 0));
        self.shared.peers.lock().retain(|id, peer| {
            let is_connected = peer.failure().is_none()
                && (peer.existing_endpoint().is_some() || callers.contains_key(id));
            is_connected || Arc::strong_count(peer) > 1
        });
    }

    fn notify(&self, caller: ProcessId, request: &[u8]) -> bool {
        let callers = self.shared.callers.lock();
        let endpoint = callers
            .get(&caller)
            .into_iter()
            .flatten()
            .filter_map(Weak::upgrade)
            .find(|it| it.has_served());
        drop(callers);
        endpoint.inspect(|endpoint| endpoint.notify(request)).is_some()
    }

    /// A completion queue would have to be armed, which is for the helper.
    fn sleep(&self, longest: Duration) -> bool {
        self.worker.driver.is_none() && self.worker.reactor.await_event(longest)
    }

    fn poll(&self) -> usize {
        self.worker.poll()
    }
}

impl Drop for Network {
    /// Its own calls are delivered first. A peer that awaits one would otherwise see this process go
    /// and take the call for lost.
    fn drop(&mut self) {
        let deadline = Instant::now() + GRACE;
        let wait_until = |is_done: &dyn Fn() -> bool| {
            while !is_done() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_micros(200));
            }
        };
        let peers = std::mem::take(&mut *self.shared.peers.lock()).into_values();
        let endpoints = Vec::from_iter(peers.filter_map(|it| it.existing_endpoint().cloned()));
        endpoints.iter().for_each(|endpoint| endpoint.close(GRACE));
        wait_until(&|| {
            endpoints.iter().all(|endpoint| endpoint.end().is_some()) && !self.worker.is_draining()
        });

        (self.listener, self.timer) = (None, None);
        let callers = std::mem::take(&mut *self.shared.callers.lock());
        let callers = callers.values().flatten().filter_map(Weak::upgrade);
        endpoints.into_iter().chain(callers).for_each(|endpoint| endpoint.abort(End::Aborted));
        // A queue pair drains only once both directions have ended, and no kernel sends its last
        // messages for it, as for a socket.
        if self.worker.driver.is_some() {
            wait_until(&|| !self.worker.is_draining());
        }
    }
}

impl Shared {
    fn endpoint(self: Arc<Self>, contact: &Contact, is_same_host: bool) -> Option<Arc<Endpoint>> {
        let addresses = self.interfaces.rank(contact.addresses(), is_same_host);
        let (worker, transports) =
            (self.worker.upgrade()?, self.fabrics.shared_with(contact.fabrics));
        let of_transport = |transport| match &worker.driver {
            Some(driver) if driver.transport == transport => &driver.methods[..],
            _ => &[ConnectMethod::Tcp],
        };
        let methods = Vec::from_iter(transports.flat_map(of_transport).copied());
        let owner = EndpointOwner { shared: self, is_caller: true };
        Some(worker.endpoint(contact, addresses, &methods, Arc::new(owner)))
    }

    fn peer(&self, id: ProcessId) -> Option<Arc<NetworkLink>> {
        self.peers.lock().get(&id).cloned()
    }

    fn admit(self: &Arc<Self>, incoming: Incoming) {
        let id = incoming.peer;
        if self.peer(id).is_none_or(|peer| peer.failure().is_none()) {
            let owner = Arc::new(EndpointOwner { shared: self.clone(), is_caller: false });
            // Its first request may need a notice.
            incoming.accept(owner, |endpoint| {
                let mut callers = self.callers.lock();
                let endpoints = callers.entry(id).or_default();
                endpoints.retain(|endpoint| endpoint.strong_count() > 0);
                endpoints.push(Arc::downgrade(endpoint));
            });
        }
    }

    /// Cuts both directions, so that the peer learns of it too if it is alive.
    fn lose(&self, id: ProcessId, cause: &End) {
        let Some(peer) = self.peer(id) else { return };
        peer.fail(cause);
        let callers = self.callers.lock().remove(&id);
        let callers = callers.iter().flatten().filter_map(Weak::upgrade);
        callers.for_each(|endpoint| endpoint.abort(cause.clone()));
        self.handler.on_lost(id);
    }
}

impl EventSource for Shared {
    fn on_tick(&self, _now: Instant) -> bool {
        self.handler.on_tick()
    }
}

/// The owner of the endpoints in one direction.
struct EndpointOwner {
    shared: Arc<Shared>,
    is_caller: bool,
}

impl Owner for EndpointOwner {
    fn handler(&self) -> &dyn Handler {
        &*self.shared.handler
    }

    fn on_end(&self, endpoint: &Endpoint, end: &End) {
        if self.is_caller || *end != End::Closed {
            self.shared.lose(endpoint.peer, end);
        }
    }
}
