//! Verbs as the network sees it.

use super::config::Config;
use super::connect::cm_dial::CmDial;
use super::connect::pairing::{Pairing, Pairings, SharingDial};
use super::connect::{cm_accept, exchange};
use super::device::Device;
use super::port::topology::LinkLayer;
use crate::Result;
use crate::api::{ProcessId, Transport};
use crate::connect::{
    Authenticator, ConnectMethod, Connector, Dialling, Driver, MakeManager, WatchedSocket,
};
use crate::stream::{EventToken, Manager};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

struct VerbsConnector {
    device: Arc<Device>,
    pairings: Arc<Pairings>,
}

pub fn open(config: &Config) -> Result<Driver> {
    let device = Device::open(config)?;
    let port = device.port();
    Ok(Driver {
        transport: Transport::Verbs,
        fabric: port.fabric() as u8,
        device_name: format!(
            "{}:{} with GID {}",
            port.device_name, port.number, port.gid.gid_index
        ),
        methods: match port.fabric() {
            _ if config.avoids_rdma_cm => vec![ConnectMethod::Socket],
            LinkLayer::Roce => vec![ConnectMethod::Cm, ConnectMethod::Socket],
            // There rdma_cm asks the subnet manager for the path to each peer.
            LinkLayer::InfiniBand => vec![ConnectMethod::Socket, ConnectMethod::Cm],
        },
        domain: Box::new(device.domain.clone()),
        queue: device.clone(),
        connector: Box::new(VerbsConnector { device, pairings: Arc::default() }),
    })
}

impl Connector for VerbsConnector {
    fn expect_peer(&self) {
        self.device.reserve.grow();
    }

    fn listen(
        &self,
        check: &Arc<Authenticator>,
        at: &[IpAddr],
    ) -> Option<(SocketAddr, EventToken)> {
        self.pairings.authenticator.get_or_init(|| Arc::downgrade(check));
        cm_accept::listen(&self.device, &self.pairings, check, at)
    }

    fn dial(&self, to: &Arc<Dialling>, by_socket: Option<MakeManager>) -> Option<Box<dyn Manager>> {
        let make = by_socket.or_else(|| CmDial::maker(&self.device, &self.pairings, to))?;
        let pairing = Pairing::new(&self.pairings, &to.reactor, to.listener.id, to.token.number());
        Some(Box::new(SharingDial { attempt: None, make, pairing }))
    }

    fn call(&self, to: &Dialling, socket: Arc<WatchedSocket>) -> io::Result<Box<dyn Manager>> {
        Ok(Box::new(exchange::Caller::start(self.pairings.dial(&self.device, to)?, socket)?))
    }

    fn answer(&self, peer: ProcessId, socket: Arc<WatchedSocket>, token: u64) -> Box<dyn Manager> {
        let pairing = Pairing::new(&self.pairings, &socket.reactor, peer, token);
        Box::new(exchange::Callee::new(self.device.clone(), socket, pairing))
    }
}
