//! The caller's rdma_cm connection manager. The greetings travel as private data.

use super::cm::{Event, Id};
use super::connection::Connection;
use super::device::Device;
use super::lane::{DisconnectSource, VerbsLane, WatchedId};
use crate::api::Transport;
use crate::connect::{ConnectMethod, Contact, Greeting, Reactor};
use crate::stream::{End, EventToken, Lane, Manager};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;
use zerocopy::{FromBytes, IntoBytes};

/// It gives up this much sooner than the timeout, since the socket manager is still to be tried.
const TIMEOUT_DIVISOR: u32 = 6;

pub struct CmDial {
    device: Arc<Device>,
    reactor: Arc<Reactor>,
    token: Arc<EventToken>,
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
        device: &Arc<Device>,
        reactor: &Arc<Reactor>,
        token: Arc<EventToken>,
        listener: &Contact,
        address: SocketAddr,
    ) -> Self {
        let by = ConnectMethod::Cm(Transport::Verbs);
        let [greeting, answer] = listener.greetings(reactor.process, by, address);
        let (device, reactor) = (device.clone(), reactor.clone());
        Self { device, reactor, token, address, greeting, answer, attempt: None }
    }

    fn start(&self) -> io::Result<Attempt> {
        let id = WatchedId::new(Id::new()?, &self.reactor, self.token.number())?;
        id.id.resolve_address(self.device.port().ip(), self.address)?;
        let connection = self.device.connection(&self.reactor, self.token.number())?;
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
                    id.establish(connection, self.reactor.timeout)?;
                    let (device, source) = (self.device.clone(), DisconnectSource::Cm(attempt.id));
                    return Ok(Some(VerbsLane::new(
                        device,
                        attempt.connection,
                        source,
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

    fn check(&mut self, now: Instant) -> Result<bool, End> {
        match &self.attempt {
            Some(attempt)
                if now.saturating_duration_since(attempt.started)
                    > self.reactor.timeout / TIMEOUT_DIVISOR =>
            {
                Err(self.failure("no answer"))
            }
            attempt => Ok(attempt.is_some()),
        }
    }
}
