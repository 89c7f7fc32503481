//! What a transport between hosts implements. `registry` lists those that exist.

use super::handshake::Contact;
use super::incoming::Authenticator;
use super::reactor::Reactor;
use super::socket::WatchedSocket;
use crate::api::{RmaDomain, Transport};
use crate::stream::{EventToken, Manager};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

/// In each method, `token` is the number by which events reach the endpoint.
pub trait Provider: Send + Sync {
    fn transport(&self) -> Transport;

    /// Processes can reach each other if they have the same. It is never zero.
    fn fabric(&self) -> u8 {
        1
    }

    /// For the user: what carries the data, if there is a choice.
    fn device_name(&self) -> Option<String> {
        None
    }

    fn rma_domain(&self) -> Option<Box<dyn RmaDomain>> {
        None
    }

    /// Makes a data lane, given a socket on which both sides have proved themselves. The socket is
    /// watched for reading.
    fn over_socket(
        &self,
        socket: Arc<WatchedSocket>,
        token: u64,
        is_caller: bool,
    ) -> io::Result<Box<dyn Manager>>;

    /// Listens by a connection manager of its own, for as long as the box lives.
    fn listen_by_cm(
        &self,
        _authenticator: &Arc<Authenticator>,
        _addresses: &[IpAddr],
    ) -> Option<(SocketAddr, Box<dyn Send + Sync>)> {
        None
    }

    /// The manager keeps the token.
    fn dial_by_cm(
        &self,
        _reactor: &Arc<Reactor>,
        _token: Arc<EventToken>,
        _listener: &Contact,
    ) -> Option<Box<dyn Manager>> {
        None
    }

    fn completion_queue(&self) -> Option<Arc<dyn CompletionQueue>> {
        None
    }
}

/// A source of events that can be polled without a system call.
pub trait CompletionQueue: Send + Sync {
    /// Brings its descriptors into the reactor, for as long as the tokens live.
    fn watch(self: Arc<Self>, reactor: &Reactor) -> io::Result<Vec<EventToken>>;

    /// Delivers some completions, and returns their number.
    fn poll(&self) -> usize;

    /// Has the next completion wake the reactor. Returns false if some came first.
    fn arm(&self) -> bool;

    /// Whether anything has completed since the last call.
    fn take_traffic(&self) -> bool;

    fn has_connections(&self) -> bool;

    /// Makes every connection notice if its peer's device has gone. An idle one never would.
    fn ping_all(&self);
}
