//! The caller's rdma_cm connection manager. The greetings travel as private data.

use super::cm_manager::ManagedId;
use super::lane::OpenConnection;
use super::pairing::Pairings;
use crate::api::{Serial, Transport};
use crate::connect::{ConnectMethod, Contact, Greeting, Reactor};
use crate::stream::{End, Lane, Manager};
use crate::verbs::cm_channel::{CmChannel, Event, Id};
use crate::verbs::device::Device;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;
use zerocopy::{FromBytes, IntoBytes};

/// It gives up this much sooner than the timeout, since the socket manager is still to be tried.
const TIMEOUT_DIVISOR: u32 = 6;

/// Whom to dial, and with what.
#[derive(Clone)]
pub struct DialTarget {
    pub device: Arc<Device>,
    pub channel: Arc<CmChannel>,
    pub pairings: Arc<Pairings>,
    pub reactor: Arc<Reactor>,
    pub token: u64,
    pub listener: Contact,
    pub address: SocketAddr,
}

pub struct CmDial {
    id: Option<ManagedId>,
    started: Instant,
    /// The send that proves the path, once the listener has answered.
    proof: Option<Serial>,
    to: DialTarget,
}

impl CmDial {
    pub fn new(to: DialTarget) -> Self {
        Self { id: None, started: Instant::now(), proof: None, to }
    }

    fn advance(&mut self) -> io::Result<Option<Box<dyn Lane>>> {
        let DialTarget { device, channel, pairings, reactor, token, listener, address } = &self.to;
        let managed = match &mut self.id {
            Some(managed) => managed,
            None => {
                let id = Id::new(channel, device.port(), *token)?;
                id.resolve_address(device.port().ip(), *address)?;
                reactor.note_traffic();
                self.id.insert(ManagedId::new(id))
            }
        };
        let greetings =
            || listener.greetings(reactor.process, ConnectMethod::Cm(Transport::Verbs), *address);
        let is_answer = |data: &[u8]| {
            Greeting::read_from_prefix(data)
                .is_ok_and(|(answer, _)| answer.matches(&greetings()[1]))
        };
        while let Some(event) = managed.id().next_event()? {
            let id = managed.id();
            match (event, managed.open()) {
                (Event::AddressResolved, _) => {
                    id.check_port(device.port()).and_then(|()| id.resolve_route())?
                }
                (Event::RouteResolved, _) => {
                    let open = OpenConnection::new(device, reactor, *token)?;
                    pairings.expect_calls(&open, listener.id());
                    managed.attach(&open);
                    managed.id().connect(&open, greetings()[0].as_bytes())?;
                }
                (Event::Response(data), Some(open)) if is_answer(&data) => {
                    id.establish(open)?;
                    self.proof = Some(open.connection.greet()?);
                }
                _ => return Err(io::Error::other("something else listens there")),
            }
        }
        let Some((open, proof)) = managed.open().cloned().zip(self.proof) else {
            return Ok(None);
        };
        open.connection.check()?;
        managed.has_given_lane = open.connection.has_completed(proof);
        Ok(managed.has_given_lane.then(|| open.lane(0)))
    }

    fn failure(&self, cause: impl std::fmt::Display) -> End {
        End::Failed(format!("cannot connect to {} by rdma_cm: {cause}", self.to.address))
    }
}

impl Manager for CmDial {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        self.advance().map_err(|error| self.failure(error))
    }

    /// The proof needs no timer: the device gives up by itself.
    fn check(&mut self, now: Instant) -> Result<bool, End> {
        let is_unanswered = self.proof.is_none();
        match now.saturating_duration_since(self.started)
            > self.to.reactor.timeout / TIMEOUT_DIVISOR
        {
            true if is_unanswered => Err(self.failure("no answer")),
            _ => Ok(is_unanswered),
        }
    }
}
