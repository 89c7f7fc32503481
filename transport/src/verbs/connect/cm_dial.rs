//! The caller's rdma_cm connection manager. The greetings travel as private data.

use super::cm_manager::ManagedId;
use super::pairing::Pairings;
use crate::api::Serial;
use crate::connect::{ConnectMethod, Dialling, Greeting, MakeManager};
use crate::stream::{End, Lane, Manager};
use crate::verbs::cm_channel::{Event, Id};
use crate::verbs::device::Device;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;
use zerocopy::{FromBytes, IntoBytes};

/// It gives up this much sooner than the timeout, since the socket manager is still to be tried.
const TIMEOUT_DIVISOR: u32 = 6;

pub struct CmDial {
    id: Option<ManagedId>,
    started: Instant,
    /// The send that proves the path, once the listener has answered.
    proof: Option<Serial>,
    device: Arc<Device>,
    pairings: Arc<Pairings>,
    to: Arc<Dialling>,
    address: SocketAddr,
}

impl CmDial {
    /// `None` if this process or the listener has no rdma_cm.
    pub fn maker(
        device: &Arc<Device>,
        all: &Arc<Pairings>,
        to: &Arc<Dialling>,
    ) -> Option<MakeManager> {
        let address = device.cm_channel().and(to.listener.cm_address())?;
        let parts = (device.clone(), all.clone(), to.clone());
        Some(Box::new(move || {
            let ((device, pairings, to), started) = (parts.clone(), Instant::now());
            Box::new(Self { id: None, started, proof: None, device, pairings, to, address })
        }))
    }

    fn advance(&mut self) -> io::Result<Option<Box<dyn Lane>>> {
        let (device, address, Dialling { reactor, token, listener }) =
            (&self.device, self.address, &*self.to);
        let managed = match &mut self.id {
            Some(managed) => managed,
            None => {
                let id = Id::new(device, token.number())?;
                id.resolve_address(device.port().ip(), address)?;
                reactor.note_traffic();
                self.id.insert(ManagedId::new(id))
            }
        };
        let greetings = || listener.greetings(reactor.process, ConnectMethod::Cm, address);
        let is_answer = |data: &[u8]| {
            Greeting::read_from_prefix(data)
                .is_ok_and(|(answer, _)| answer.matches(&greetings()[1]))
        };
        while let Some(event) = managed.id().next_event()? {
            let id = managed.id();
            match (event, &managed.open) {
                (Event::AddressResolved, _) => {
                    id.check_port(device.port()).and_then(|()| id.resolve_route())?
                }
                (Event::RouteResolved, _) => {
                    let open = self.pairings.dial(device, &self.to)?;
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
        let Some((open, proof)) = managed.open.clone().zip(self.proof) else {
            return Ok(None);
        };
        open.connection.check()?;
        managed.has_given_lane = open.connection.has_completed(proof);
        Ok(managed.has_given_lane.then(|| open.lane(0)))
    }

    fn failure(&self, cause: impl std::fmt::Display) -> End {
        End::Failed(format!("cannot connect to {} by rdma_cm: {cause}", self.address))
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
