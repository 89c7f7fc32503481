//! Callers that have proved themselves, by whichever door, and the callee's connection manager.

use super::Worker;
use super::handover::Handover;
use super::handshake::{Greeting, Secret, Side};
use super::rdma::CmRequest;
use super::reactor::{READ, Reactor};
use super::tcp::Connection;
use crate::ProcessId;
use crate::endpoint::{End, Endpoint, Lane, Manager, Owner, Route};
use crate::verbs::Device;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use zerocopy::IntoBytes;

/// What the doors of one listener share.
pub struct Porter {
    id: ProcessId,
    pub secret: Secret,
    pub timeout: Duration,
    pub reactor: Arc<Reactor>,
    pub device: Option<Arc<Device>>,
    on_connection: Box<dyn Fn(io::Result<Incoming>) + Send + Sync>,
}

pub enum Arrival {
    Socket { socket: Arc<Connection>, wants_verbs: bool },
    Cm(CmRequest),
}

/// A caller that has proved itself. Dropping it turns the caller away.
pub struct Incoming {
    pub peer: ProcessId,
    arrival: Arrival,
    answer: Greeting,
    porter: Arc<Porter>,
}

impl Porter {
    pub fn new(
        worker: &Worker,
        on_connection: impl Fn(io::Result<Incoming>) + Send + Sync + 'static,
    ) -> crate::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            id: worker.id,
            secret: crate::random()?,
            timeout: worker.timeout,
            reactor: worker.reactor.clone(),
            device: worker.device.clone(),
            on_connection: Box::new(on_connection),
        }))
    }

    /// Whether the greeting comes from that kind of caller in the job, who dialled `address`.
    pub fn recognises(&self, greeting: &Greeting, side: Side, address: SocketAddr) -> bool {
        greeting.matches(&Greeting::new(side, greeting.from, self.id, &self.secret, address))
    }

    pub fn admit(self: &Arc<Self>, peer: ProcessId, address: SocketAddr, arrival: Arrival) {
        let answer = Greeting::new(Side::Listener, self.id, peer, &self.secret, address);
        (self.on_connection)(Ok(Incoming { peer, arrival, answer, porter: self.clone() }));
    }

    pub fn give_up(&self, cause: io::Error) {
        (self.on_connection)(Err(cause));
    }
}

impl Incoming {
    /// Gives the caller an endpoint of its own, which lives until it ends.
    pub fn accept(self, owner: Arc<dyn Owner>) -> Arc<Endpoint> {
        let routes = self.porter.reactor.routes.clone();
        let route = routes.reserve();
        let (peer, token) = (self.peer, route.token());
        let manager = Accepted { incoming: Some(self), handover: None, route };
        let endpoint = Arc::new(Endpoint::callee(peer, Box::new(manager), owner));
        routes.lead(token, endpoint.clone());
        endpoint.connect();
        endpoint
    }
}

struct Accepted {
    incoming: Option<Incoming>,
    handover: Option<Handover>,
    route: Route,
}

impl Accepted {
    fn advance(&mut self) -> io::Result<Option<Box<dyn Lane>>> {
        if let Some(Incoming { arrival, answer, porter, .. }) = self.incoming.take() {
            match arrival {
                Arrival::Cm(request) => {
                    return request.accept(&porter, &self.route, &answer).map(Some);
                }
                Arrival::Socket { socket, wants_verbs } => {
                    porter.reactor.change(&socket.socket, self.route.token(), READ)?;
                    socket.send_whole(answer.as_bytes())?;
                    let device = porter.device.as_ref().filter(|_| wants_verbs);
                    self.handover =
                        Some(Handover::start(Side::Listener, socket, device, &self.route)?);
                }
            }
        }
        self.handover.as_mut().map_or(Ok(None), |handover| handover.advance(&self.route))
    }
}

impl Manager for Accepted {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        // No call has come yet, so none is lost. The caller tries another way, or reports it.
        self.advance().map_err(|_| End::Closed)
    }

    fn has_another_lane(&mut self) -> bool {
        false
    }

    fn check(&mut self, _now: Instant) -> Result<bool, End> {
        self.handover.as_ref().map_or(Ok(false), Handover::check)
    }
}
