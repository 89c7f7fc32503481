//! Verbs as the network sees it.

use super::config::Config;
use super::device::Device;
use super::exchange::Exchange;
use super::{cm_acceptor, cm_dial};
use crate::Result;
use crate::api::{RmaDomain, Transport};
use crate::connect::{Authenticator, CompletionQueue, Contact, Provider, Reactor, WatchedSocket};
use crate::stream::{EventToken, Manager};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

struct VerbsProvider(Arc<Device>);

pub fn open(config: &Config) -> Result<Arc<dyn Provider>> {
    Ok(Arc::new(VerbsProvider(Device::open(config)?)))
}

impl Provider for VerbsProvider {
    fn transport(&self) -> Transport {
        Transport::Verbs
    }

    fn fabric(&self) -> u8 {
        self.0.port().fabric() as u8
    }

    fn device_name(&self) -> Option<String> {
        let port = self.0.port();
        Some(format!("{}:{} with GID {}", port.device_name, port.number, port.gid_index()))
    }

    fn rma_domain(&self) -> Option<Box<dyn RmaDomain>> {
        Some(Box::new(self.0.domain().clone()))
    }

    fn over_socket(
        &self,
        socket: Arc<WatchedSocket>,
        token: u64,
        is_caller: bool,
    ) -> io::Result<Box<dyn Manager>> {
        Ok(Box::new(Exchange::start(&self.0, socket, token, is_caller)?))
    }

    fn listen_by_cm(
        &self,
        authenticator: &Arc<Authenticator>,
        addresses: &[IpAddr],
    ) -> Option<(SocketAddr, Box<dyn Send + Sync>)> {
        cm_acceptor::listen(&self.0, authenticator, addresses)
    }

    fn dial_by_cm(
        &self,
        reactor: &Arc<Reactor>,
        token: Arc<EventToken>,
        listener: &Contact,
    ) -> Option<Box<dyn Manager>> {
        let address = listener.cm_address().filter(|_| !self.0.domain().config.avoids_rdma_cm)?;
        Some(Box::new(cm_dial::CmDial::new(&self.0, reactor, token, listener, address)))
    }

    fn completion_queue(&self) -> Option<Arc<dyn CompletionQueue>> {
        Some(self.0.clone())
    }
}
