//! What an RDMA device brings to a network. Without one, a socket carries the data itself.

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

pub struct Driver {
    pub transport: Transport,
    /// Processes can reach each other if they have the same. It is never zero.
    pub fabric: u8,
    /// For the user.
    pub device_name: String,
    /// Best first.
    pub methods: Vec<ConnectMethod>,
    pub domain: Box<dyn RmaDomain>,
    pub queue: Arc<dyn CompletionQueue>,
    pub connector: Box<dyn Connector>,
}

/// Whom a caller's managers dial, and the token by which events reach their endpoint.
pub struct Dialling {
    pub reactor: Arc<Reactor>,
    pub token: EventToken,
    pub listener: Contact,
}

pub trait Connector: Send + Sync {
    /// Says that one more process may connect, or be connected to.
    fn expect_peer(&self);

    /// Admits callers that do not come by a socket. If it has a connection manager of its own, returns
    /// where that listens, for as long as the token lives.
    fn listen(&self, check: &Arc<Authenticator>, at: &[IpAddr])
    -> Option<(SocketAddr, EventToken)>;

    /// The caller's manager, which dials `by_socket` or else by the driver's own. `None` if this process or
    /// the listener lacks that.
    fn dial(&self, to: &Arc<Dialling>, by_socket: Option<MakeManager>) -> Option<Box<dyn Manager>>;

    /// Makes a data lane, given a socket on which both sides have proved themselves. The socket is
    /// watched for reading.
    fn call(&self, to: &Dialling, socket: Arc<WatchedSocket>) -> io::Result<Box<dyn Manager>>;

    /// The same for the callee, whose events carry `token`.
    fn answer(&self, peer: ProcessId, socket: Arc<WatchedSocket>, token: u64) -> Box<dyn Manager>;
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
