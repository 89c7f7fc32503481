//! The caller's rdma_cm connection manager. The greetings travel as private data.

use super::lane::{Lifeline, VerbsLane, WatchedId, connection};
use crate::endpoint::{End, Lane, Manager, Route};
use crate::net::handshake::{Greeting, Side};
use crate::net::reactor::Reactor;
use crate::net::{Contact, Worker};
use crate::verbs::cm::{Event, Id};
use crate::verbs::{Connection, Device};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use zerocopy::{FromBytes, IntoBytes};

/// It gives up this much sooner than the timeout, since the socket manager is still to be tried.
const HASTE: u32 = 6;

pub struct CmDial {
    device: Arc<Device>,
    reactor: Arc<Reactor>,
    route: Arc<Route>,
    timeout: Duration,
    address: SocketAddr,
    greeting: Greeting,
    answer: Greeting,
    attempt: Option<Attempt>,
}

struct Attempt {
    id: WatchedId,
    connection: Arc<Connection>,
    started: Instant,
}

impl CmDial {
    pub fn new(
        worker: &Worker,
        device: Arc<Device>,
        route: Arc<Route>,
        listener: &Contact,
        address: SocketAddr,
    ) -> Self {
        let (own, theirs, secret) = (worker.id, listener.id(), &listener.secret);
        Self {
            device,
            reactor: worker.reactor.clone(),
            route,
            timeout: worker.timeout,
            address,
            greeting: Greeting::new(Side::CmCaller, own, theirs, secret, address),
            answer: Greeting::new(Side::Listener, theirs, own, secret, address),
            attempt: None,
        }
    }

    fn start(&self) -> io::Result<Attempt> {
        let id = WatchedId::new(Id::new()?, &self.reactor, &self.route)?;
        id.id.resolve_address(self.device.port().ip(), self.address)?;
        let connection = connection(&self.device, &self.reactor, &self.route)?;
        Ok(Attempt { id, connection, started: Instant::now() })
    }

    fn advance(&mut self) -> io::Result<Option<Box<dyn Lane>>> {
        let attempt = self.attempt.take().map_or_else(|| self.start(), Ok)?;
        let (id, connection) = (&attempt.id.id, &attempt.connection);
        while let Some(event) = id.next_event()? {
            match event {
                Event::AddressResolved => {
                    id.check_port(self.device.port()).and_then(|()| id.resolve_route())?
                }
                Event::RouteResolved => id.connect(connection, self.greeting.as_bytes())?,
                Event::Response(data)
                    if Greeting::read_from_prefix(&data)
                        .is_ok_and(|(answer, _)| answer.matches(&self.answer)) =>
                {
                    id.establish(connection, self.timeout)?;
                    return Ok(Some(VerbsLane::new(
                        attempt.connection,
                        Lifeline::Cm(attempt.id),
                        &self.reactor,
                    )?));
                }
                _ => return Err(io::Error::other("something else listens there")),
            }
        }
        self.attempt = Some(attempt);
        Ok(None)
    }

    fn failure(&self, cause: impl std::fmt::Display) -> End {
        End::Failed(format!("cannot connect to {} by rdma_cm: {cause}", self.address))
    }
}

impl Manager for CmDial {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        self.advance().map_err(|error| self.failure(error))
    }

    fn has_another_lane(&mut self) -> bool {
        false
    }

    fn check(&mut self, now: Instant) -> Result<bool, End> {
        match &self.attempt {
            Some(attempt)
                if now.saturating_duration_since(attempt.started) > self.timeout / HASTE =>
            {
                Err(self.failure("no answer"))
            }
            attempt => Ok(attempt.is_some()),
        }
    }
}
