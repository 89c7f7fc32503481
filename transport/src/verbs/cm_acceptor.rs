//! The listener's rdma_cm side.

use super::cm::{Event, Id};
use super::device::Device;
use super::lane::{DisconnectSource, VerbsLane, WatchedId};
use super::port::Fabric;
use crate::api::Transport;
use crate::connect::{Authenticator, ConnectMethod, Greeting};
use crate::stream::{End, Lane, Manager, Source};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use zerocopy::{FromBytes, IntoBytes};

struct CmAcceptor {
    listening: WatchedId,
    address: SocketAddr,
    authenticator: Arc<Authenticator>,
    device: Arc<Device>,
}

/// Listens at the address that the device's port has, if it has one, until the box is dropped. On
/// InfiniBand that is whichever of the host's `addresses` belongs to its IPoIB interface.
pub fn listen(
    device: &Arc<Device>,
    authenticator: &Arc<Authenticator>,
    addresses: &[IpAddr],
) -> Option<(SocketAddr, Box<dyn Send + Sync>)> {
    let (port, reactor, own) = (device.port(), &authenticator.reactor, device.port().ip());
    let candidates = if port.fabric() == Fabric::Roce { own.as_slice() } else { addresses };
    let (id, address) = candidates.iter().find_map(|&ip| Id::listen(ip, port).ok())?;
    let token = reactor.events.reserve();
    let listening = WatchedId::new(id, reactor, token.number()).ok()?;
    let (authenticator, device) = (authenticator.clone(), device.clone());
    let acceptor = CmAcceptor { listening, address, authenticator, device };
    reactor.events.register(token.number(), Arc::new(acceptor));
    Some((address, Box::new(token)))
}

impl Source for CmAcceptor {
    /// Dropping a request's identifier refuses the caller.
    fn on_event(&self) {
        let by = ConnectMethod::Cm(Transport::Verbs);
        if let Ok(Some(Event::Request(id, data))) = self.listening.id.next_event()
            && let Ok((greeting, _)) = Greeting::read_from_prefix(&data)
            && let Some(answer) = self.authenticator.check(&greeting, by, self.address)
        {
            let (device, reactor) = (self.device.clone(), self.authenticator.reactor.clone());
            let accept = move |token| -> io::Result<Box<dyn Manager>> {
                let id = WatchedId::new(id, &reactor, token)?;
                let connection = device.connection(&reactor, token)?;
                id.id.accept(&connection, answer.as_bytes(), reactor.timeout)?;
                let lane = VerbsLane::new(device, connection, DisconnectSource::Cm(id), &reactor)?;
                Ok(Box::new(Accepted(Some(lane))))
            };
            self.authenticator.admit(greeting.from, Box::new(accept));
        }
    }
}

struct Accepted(Option<Box<dyn Lane>>);

impl Manager for Accepted {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        Ok(self.0.take())
    }
}
