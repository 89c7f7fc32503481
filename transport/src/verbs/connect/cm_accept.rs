//! The listener's rdma_cm side.

use super::cm_manager::ManagedId;
use super::lane::OpenConnection;
use super::pairing::{Pairing, Pairings};
use crate::connect::{Authenticator, ConnectMethod, Greeting, Reactor};
use crate::stream::{End, EventSource, EventToken, Lane, Manager};
use crate::verbs::cm_channel::{Event, Id};
use crate::verbs::device::Device;
use crate::verbs::port::topology::LinkLayer;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;
use zerocopy::{FromBytes, IntoBytes};

struct CmAcceptor {
    listening: Id,
    address: SocketAddr,
    authenticator: Arc<Authenticator>,
    device: Arc<Device>,
    pairings: Arc<Pairings>,
}

/// Listens at the address that the device's port has, if it has one, until the token is dropped. On
/// InfiniBand that is whichever of the host's `addresses` belongs to its IPoIB interface.
pub fn listen(
    device: &Arc<Device>,
    pairings: &Arc<Pairings>,
    authenticator: &Arc<Authenticator>,
    addresses: &[IpAddr],
) -> Option<(SocketAddr, EventToken)> {
    let (port, events, own) = (device.port(), &authenticator.reactor.events, device.port().ip());
    let candidates = if port.fabric() == LinkLayer::Roce { own.as_slice() } else { addresses };
    let token = events.reserve();
    let (address, listening) = candidates.iter().find_map(|&ip| {
        let id = Id::new(device, token.number()).ok()?;
        Some((id.listen(ip, port).ok()?, id))
    })?;
    let (authenticator, device, pairings) =
        (authenticator.clone(), device.clone(), pairings.clone());
    let acceptor = CmAcceptor { listening, address, authenticator, device, pairings };
    events.register(token.number(), Arc::new(acceptor));
    Some((address, token))
}

impl EventSource for CmAcceptor {
    /// Dropping a request's identifier refuses the caller.
    fn on_event(&self) {
        let by = ConnectMethod::Cm;
        let Ok(Some(Event::Request(id, data))) = self.listening.next_event() else { return };
        let Ok((greeting, _)) = Greeting::read_from_prefix(&data) else { return };
        if let Some(answer) = self.authenticator.check(&greeting, by, self.address) {
            let (device, pairings) = (self.device.clone(), self.pairings.clone());
            let reactor = self.authenticator.reactor.clone();
            let accept = move |token| {
                id.with_inbox(|inbox| inbox.token = Some(token));
                let pairing = Pairing::new(&pairings, &reactor, greeting.from, token);
                let (id, asked) = (ManagedId::new(id), Instant::now());
                Ok(Box::new(CmAccept { id, answer, asked, device, reactor, pairing }) as _)
            };
            self.authenticator.admit(greeting.from, Box::new(accept));
        }
    }
}

/// The callee's rdma_cm connection manager.
struct CmAccept {
    id: ManagedId,
    answer: Greeting,
    asked: Instant,
    device: Arc<Device>,
    reactor: Arc<Reactor>,
    pairing: Pairing,
}

impl Manager for CmAccept {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        // The only event that can come says that the caller has given up.
        self.id.id().next_event()?;
        if self.id.open.is_none() && self.pairing.may_accept() {
            let open = OpenConnection::new(&self.device, &self.reactor, self.pairing.token)?;
            self.id.attach(&open);
            self.id.id().accept(&open, self.answer.as_bytes())?;
        }
        let Some(open) = self.id.open.clone() else { return Ok(None) };
        self.id.has_given_lane = open.connection.has_been_greeted()?;
        Ok(self.id.has_given_lane.then(|| self.pairing.accepted(&open)))
    }

    /// The message by which a caller takes its request back is sent only once.
    fn check(&mut self, now: Instant) -> Result<bool, End> {
        let is_held = self.id.open.is_none();
        match now.saturating_duration_since(self.asked) > self.reactor.timeout {
            true if is_held => Err(End::Closed),
            _ => Ok(is_held),
        }
    }
}
