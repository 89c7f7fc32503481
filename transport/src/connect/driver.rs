//! What a transport implements that connects processes by their IP addresses.

use super::handshake::{ConnectMethod, Contact};
use super::incoming::Authenticator;
use super::reactor::Reactor;
use super::socket::WatchedSocket;
use crate::api::{ProcessId, RmaDomain, Transport};
use crate::stream::{EventToken, Manager};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

/// Makes a manager that dials, as often as one is needed.
pub type MakeManager = Box<dyn Fn() -> Box<dyn Manager> + Send>;

/// In each method, `token` is the number by which events reach the endpoint.
pub trait Driver: Send + Sync {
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

    /// Best first.
    fn methods(&self) -> Vec<ConnectMethod> {
        vec![ConnectMethod::Socket(self.transport())]
    }

    /// Says that one more process may connect, or be connected to.
    fn expect_peer(&self) {}

    /// Makes a data lane, given a socket on which both sides have proved themselves. The socket is
    /// watched for reading.
    fn over_socket(
        &self,
        socket: Arc<WatchedSocket>,
        token: u64,
        peer: ProcessId,
        is_caller: bool,
    ) -> io::Result<Box<dyn Manager>>;

    /// Admits callers that do not come by a socket. If it has a connection manager of its own, returns
    /// where that listens, for as long as the token lives.
    fn listen(
        &self,
        _authenticator: &Arc<Authenticator>,
        _addresses: &[IpAddr],
    ) -> Option<(SocketAddr, EventToken)> {
        None
    }

    /// `None` if this process or the listener lacks that manager.
    fn dial_by_cm(
        &self,
        _reactor: &Arc<Reactor>,
        _token: u64,
        _listener: &Contact,
    ) -> Option<MakeManager> {
        None
    }

    /// The caller's manager for one of its methods. It keeps the token.
    fn manage(
        &self,
        _reactor: &Arc<Reactor>,
        _token: &Arc<EventToken>,
        _peer: ProcessId,
        dial: MakeManager,
    ) -> Box<dyn Manager> {
        dial()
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
