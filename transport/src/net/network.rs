//! One process's listener, its peers, and what their failures mean.

use super::{
    Carrier, Contact, Incoming, Interfaces, Listener, Offer, Peer, Selection, Way, Worker,
};
use crate::endpoint::{End, Endpoint, Owner, Route, Source};
use crate::verbs::{Device, Port};
use crate::{Arriving, Handler, ProcessId, Result};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long dropping a network waits for its last messages to be delivered.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Config {
    pub selection: Selection,
    /// Port zero is any.
    pub ports: RangeInclusive<u16>,
    /// How long a peer's host may stay silent.
    pub timeout: Duration,
    /// Whether sockets may carry data. They set up connections in any case.
    pub allows_tcp: bool,
    pub allows_rdma_cm: bool,
}

pub struct Network {
    contact: Contact,
    listener: Option<Listener>,
    timer: Option<Route>,
    shared: Arc<Shared>,
    worker: Arc<Worker>,
}

pub(super) struct Shared {
    /// Weak, so that the helper never drops the worker that would join it.
    worker: Weak<Worker>,
    interfaces: Interfaces,
    offer: Offer,
    allows_rdma_cm: bool,
    handler: Arc<dyn Handler>,
    peers: Mutex<FxHashMap<ProcessId, Arc<Peer>>>,
    /// The endpoints of those who call this process.
    callers: Mutex<FxHashMap<ProcessId, Vec<Weak<Endpoint>>>>,
}

impl Network {
    pub fn start(
        id: ProcessId,
        config: &Config,
        device: Option<Arc<Device>>,
        handler: Arc<dyn Handler>,
    ) -> Result<Self> {
        let interfaces = Interfaces::find(&config.selection)?;
        let port = device.as_deref().map(Device::port);
        let offer = Offer::new(
            config.allows_tcp,
            port.map(Port::fabric),
            port.is_some_and(Port::has_atomics),
        );
        let worker = Arc::new(Worker::start(id, config.timeout, device)?);
        let shared = Arc::new(Shared {
            worker: Arc::downgrade(&worker),
            interfaces,
            offer,
            allows_rdma_cm: config.allows_rdma_cm,
            handler,
            peers: Mutex::default(),
            callers: Mutex::default(),
        });
        let admit = {
            let shared = shared.clone();
            move |incoming| match incoming {
                Ok(incoming) => shared.admit(incoming),
                Err(cause) => shared.handler.on_deaf(&cause),
            }
        };
        let listener =
            Listener::start(&worker, shared.interfaces.addresses(), config.ports.clone(), admit)?;
        let timer = worker.reactor.routes.reserve();
        worker.reactor.routes.lead(timer.token(), shared.clone());
        let mut contact = *listener.contact();
        contact.offer = offer;
        Ok(Self { contact, listener: Some(listener), timer: Some(timer), shared, worker })
    }

    pub fn contact(&self) -> Contact {
        self.contact
    }

    pub fn device(&self) -> Option<&Arc<Device>> {
        self.worker.device.as_ref()
    }

    /// The same peer each time. It costs no socket until it is used.
    pub fn peer(&self, contact: &Contact, is_same_host: bool) -> Arc<Peer> {
        let new = || Arc::new(Peer::new(*contact, is_same_host, Arc::downgrade(&self.shared)));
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
    #[inline]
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
    }
}

impl Shared {
    pub(super) fn endpoint(
        self: Arc<Self>,
        contact: &Contact,
        is_same_host: bool,
    ) -> Option<Arc<Endpoint>> {
        let addresses = self.interfaces.rank(contact.addresses(), is_same_host);
        let has_verbs = self.offer.carrier(contact.offer) == Some(Carrier::Verbs);
        let ways = [
            (has_verbs && self.allows_rdma_cm).then_some(Way::VerbsByCm),
            has_verbs.then_some(Way::VerbsBySocket),
            self.offer.shares_tcp(contact.offer).then_some(Way::Tcp),
        ];
        Some(self.worker.upgrade()?.endpoint(
            contact,
            addresses,
            &ways.into_iter().flatten().collect::<Vec<_>>(),
            Arc::new(Side { shared: self, is_caller: true }),
        ))
    }

    fn peer(&self, id: ProcessId) -> Option<Arc<Peer>> {
        self.peers.lock().get(&id).cloned()
    }

    fn admit(self: &Arc<Self>, incoming: Incoming) {
        let id = incoming.peer;
        if self.peer(id).is_none_or(|peer| peer.failure().is_none()) {
            let endpoint =
                incoming.accept(Arc::new(Side { shared: self.clone(), is_caller: false }));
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
    fn on_event(&self) {}

    fn on_tick(&self, _now: Instant) -> bool {
        self.handler.on_tick()
    }
}

/// The owner of the endpoints in one direction.
struct Side {
    shared: Arc<Shared>,
    is_caller: bool,
}

impl Handler for Side {
    fn serve(&self, from: ProcessId, request: &[u8], reply: &mut [u8]) {
        self.shared.handler.serve(from, request, reply);
    }

    fn serve_in_place(
        &self,
        request: &[u8],
        length: usize,
        send: &mut dyn FnMut(&[u8], &[u8]),
    ) -> bool {
        self.shared.handler.serve_in_place(request, length, send)
    }

    fn on_reply(&self, from: ProcessId, reply: &[u8]) {
        self.shared.handler.on_reply(from, reply);
    }

    fn on_request_arriving(&self, request: &mut dyn Arriving) {
        self.shared.handler.on_request_arriving(request);
    }

    fn on_reply_arriving(&self, from: ProcessId, reply: &mut dyn Arriving) {
        self.shared.handler.on_reply_arriving(from, reply);
    }

    fn on_detour(&self, why: &str) {
        self.shared.handler.on_detour(why);
    }
}

impl Owner for Side {
    fn on_end(&self, endpoint: &Endpoint, end: &End) {
        if self.is_caller || *end != End::Closed {
            self.shared.lose(endpoint.peer(), end);
        }
    }
}
