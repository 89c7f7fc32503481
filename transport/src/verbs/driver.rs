//! Verbs as the network sees it.

use super::config::Config;
use super::connect::cm_dial::{CmDial, DialTarget};
use super::connect::lane::OpenConnection;
use super::connect::pairing::{Pairing, Pairings, SharingDial};
use super::connect::{cm_accept, exchange};
use super::device::Device;
use super::port::topology::LinkLayer;
use crate::Result;
use crate::api::{ProcessId, RmaDomain, Transport};
use crate::connect::{
    Authenticator, CompletionQueue, ConnectMethod, Contact, Driver, MakeManager, Reactor,
    WatchedSocket,
};
use crate::stream::{EventToken, Manager};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

struct VerbsDriver {
    device: Arc<Device>,
    pairings: Arc<Pairings>,
}

pub fn open(config: &Config) -> Result<Arc<dyn Driver>> {
    Ok(Arc::new(VerbsDriver { device: Device::open(config)?, pairings: Arc::default() }))
}

impl Driver for VerbsDriver {
    fn transport(&self) -> Transport {
        Transport::Verbs
    }

    fn fabric(&self) -> u8 {
        self.device.port().fabric() as u8
    }

    fn device_name(&self) -> Option<String> {
        let port = self.device.port();
        Some(format!("{}:{} with GID {}", port.device_name, port.number, port.gid_index()))
    }

    fn rma_domain(&self) -> Option<Box<dyn RmaDomain>> {
        Some(Box::new(self.device.domain.clone()))
    }

    /// On InfiniBand, rdma_cm asks the subnet manager for the path to each peer.
    fn methods(&self) -> Vec<ConnectMethod> {
        let [cm, socket] =
            [ConnectMethod::Cm, ConnectMethod::Socket].map(|it| it(Transport::Verbs));
        match self.device.port().fabric() {
            _ if self.device.domain.config.avoids_rdma_cm => vec![socket],
            LinkLayer::Roce => vec![cm, socket],
            LinkLayer::InfiniBand => vec![socket, cm],
        }
    }

    fn expect_peer(&self) {
        self.device.reserve.grow();
    }

    fn over_socket(
        &self,
        socket: Arc<WatchedSocket>,
        token: u64,
        peer: ProcessId,
        is_caller: bool,
    ) -> io::Result<Box<dyn Manager>> {
        if !is_caller {
            let pairing = Pairing::new(&self.pairings, &socket.reactor, peer, token);
            return Ok(Box::new(exchange::Callee::new(self.device.clone(), socket, pairing)));
        }
        let open = OpenConnection::new(&self.device, &socket.reactor, token)?;
        self.pairings.expect_calls(&open, peer);
        Ok(Box::new(exchange::Caller::start(open, socket)?))
    }

    fn listen(
        &self,
        authenticator: &Arc<Authenticator>,
        addresses: &[IpAddr],
    ) -> Option<(SocketAddr, EventToken)> {
        self.pairings.authenticator.get_or_init(|| Arc::downgrade(authenticator));
        cm_accept::listen(&self.device, &self.pairings, authenticator, addresses)
    }

    fn dial_by_cm(
        &self,
        reactor: &Arc<Reactor>,
        token: u64,
        listener: &Contact,
    ) -> Option<MakeManager> {
        let to = DialTarget {
            device: self.device.clone(),
            channel: self.device.cm_channel()?,
            pairings: self.pairings.clone(),
            reactor: reactor.clone(),
            token,
            listener: *listener,
            address: listener.cm_address()?,
        };
        Some(Box::new(move || Box::new(CmDial::new(to.clone()))))
    }

    fn manage(
        &self,
        reactor: &Arc<Reactor>,
        token: &Arc<EventToken>,
        peer: ProcessId,
        dial: MakeManager,
    ) -> Box<dyn Manager> {
        let pairing = Pairing::new(&self.pairings, reactor, peer, token.number());
        Box::new(SharingDial::new(pairing, token.clone(), dial))
    }

    fn completion_queue(&self) -> Option<Arc<dyn CompletionQueue>> {
        Some(self.device.clone())
    }
}
