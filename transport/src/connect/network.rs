//! One process's listener, its peers, and what their failures mean.

use super::config::Config;
use super::handshake::Contact;
use super::incoming::Incoming;
use super::interfaces::Interfaces;
use super::listener::Listener;
use super::peer::Peer;
use super::provider::Provider;
use super::worker::Worker;
use crate::Result;
use crate::api::{Fabrics, Handler, Link, ProcessId, RmaDomain, Transport};
use crate::stream::{End, Endpoint, EventToken, Owner, Source};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long dropping a network waits for its last messages to be delivered.
const GRACE: Duration = Duration::from_secs(5);

pub struct Network {
    /// For the user, if no provider has remote memory access.
    pub why_no_rma: Option<String>,
    /// Whether that is only because a `fork` would corrupt pinned memory.
    pub is_fork_unsafe: bool,
    contact: Contact,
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
    peers: Mutex<FxHashMap<ProcessId, Arc<Peer>>>,
    /// The endpoints of those who call this process.
    callers: Mutex<FxHashMap<ProcessId, Vec<Weak<Endpoint>>>>,
}

impl Network {
    pub fn start(
        id: ProcessId,
        config: &Config,
        providers: Vec<Arc<dyn Provider>>,
        handler: Arc<dyn Handler>,
    ) -> Result<Self> {
        let interfaces = Interfaces::find(&config.selection)?;
        let add = |all: Fabrics, it: &Arc<dyn Provider>| all.with(it.transport(), it.fabric());
        let fabrics = providers.iter().fold(Fabrics::default(), add);
        let domain = providers.iter().find_map(|provider| provider.rma_domain());
        let has_atomics = domain.is_some_and(|domain| domain.capabilities().has_atomics);
        let worker = Arc::new(Worker::start(id, config.timeout, providers)?);
        let shared = Arc::new(Shared {
            worker: Arc::downgrade(&worker),
            interfaces,
            fabrics,
            handler,
            peers: Mutex::default(),
            callers: Mutex::default(),
        });
        let admit = {
            let shared = shared.clone();
            move |incoming| match incoming {
                Ok(incoming) => shared.admit(incoming),
                Err(cause) => shared.handler.on_accept_failed(&cause),
            }
        };
        let listener =
            Listener::start(&worker, shared.interfaces.addresses(), config.ports.clone(), admit)?;
        let timer = worker.reactor.events.reserve();
        worker.reactor.events.register(timer.number(), shared.clone());
        let mut contact = *listener.contact();
        (contact.fabrics, contact.has_atomics) = (fabrics, has_atomics.into());
        Ok(Self {
            why_no_rma: None,
            is_fork_unsafe: false,
            contact,
            listener: Some(listener),
            timer: Some(timer),
            shared,
            worker,
        })
    }

    pub fn contact(&self) -> Contact {
        self.contact
    }

    pub fn rma_domain(&self) -> Option<Box<dyn RmaDomain>> {
        self.worker.providers.iter().find_map(|provider| provider.rma_domain())
    }

    /// For the user: the device that carries that transport, if there is a choice.
    pub fn device_name(&self, transport: Transport) -> Option<String> {
        self.worker.provider(transport)?.device_name()
    }

    /// The same link each time. It costs no socket until it is used.
    pub fn link(&self, &contact: &Contact, is_same_host: bool) -> Arc<dyn Link> {
        let shared = Arc::downgrade(&self.shared);
        let dial = move || shared.upgrade()?.endpoint(&contact, is_same_host);
        let new = || {
            self.worker.providers.iter().for_each(|provider| provider.expect_peer());
            Arc::new(Peer::new(contact.id(), Box::new(dial)))
        };
        self.shared.peers.lock().entry(contact.id()).or_insert_with(new).clone()
    }

    /// Forgets the processes that nothing else holds, and that have no connection either way.
    pub fn forget_unused_peers(&self) {
        let mut callers = self.shared.callers.lock();
        callers.retain(|_, endpoints| endpoints.iter().any(|it| it.strong_count() > 0));
        self.shared.peers.lock().retain(|id, peer| {
            let is_connected = peer.failure().is_none()
                && (peer.existing_endpoint().is_some() || callers.contains_key(id));
            is_connected || Arc::strong_count(peer) > 1
        });
    }

    /// See [`Worker::poll`].
    pub fn poll(&self) -> usize {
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
        let endpoints: Vec<_> = self
            .shared
            .peers
            .lock()
            .values()
            .filter_map(|peer| peer.existing_endpoint().cloned())
            .collect();
        self.shared.peers.lock().clear();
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
        if self.rma_domain().is_some() {
            wait_until(&|| !self.worker.is_draining());
        }
    }
}

impl Shared {
    fn endpoint(self: Arc<Self>, contact: &Contact, is_same_host: bool) -> Option<Arc<Endpoint>> {
        let addresses = self.interfaces.rank(contact.addresses(), is_same_host);
        let (worker, transports) =
            (self.worker.upgrade()?, self.fabrics.shared_with(contact.fabrics));
        let providers = transports.filter_map(|transport| worker.provider(transport));
        let methods: Vec<_> = providers.flat_map(|provider| provider.methods()).collect();
        let owner = EndpointOwner { shared: self, is_caller: true };
        Some(worker.endpoint(contact, addresses, &methods, Arc::new(owner)))
    }

    fn peer(&self, id: ProcessId) -> Option<Arc<Peer>> {
        self.peers.lock().get(&id).cloned()
    }

    fn admit(self: &Arc<Self>, incoming: Incoming) {
        let id = incoming.peer;
        if self.peer(id).is_none_or(|peer| peer.failure().is_none()) {
            let endpoint =
                incoming.accept(Arc::new(EndpointOwner { shared: self.clone(), is_caller: false }));
            let mut callers = self.callers.lock();
            let endpoints = callers.entry(id).or_default();
            endpoints.retain(|endpoint| endpoint.strong_count() > 0);
            endpoints.push(Arc::downgrade(&endpoint));
        }
    }

    /// Cuts both directions, so that the peer learns of it too if it is alive.
    fn lose(&self, id: ProcessId, cause: &End) {
        let Some(peer) = self.peer(id) else { return };
        peer.fail(cause);
        let callers = self.callers.lock().remove(&id);
        callers
            .iter()
            .flatten()
            .filter_map(Weak::upgrade)
            .for_each(|endpoint| endpoint.abort(cause.clone()));
        self.handler.on_lost(id);
    }
}

impl Source for Shared {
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
            self.shared.lose(endpoint.peer(), end);
        }
    }
}
