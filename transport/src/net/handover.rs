//! Turns a greeted socket into a data lane: its own, or a queue pair that it sets up.

use super::handshake::Side;
use super::rdma::Exchange;
use super::tcp::{Connection, TcpLane};
use crate::endpoint::{End, Lane, Route};
use crate::verbs::Device;
use std::io;
use std::sync::Arc;

pub enum Handover {
    Tcp(Arc<Connection>),
    Verbs(Exchange),
}

impl Handover {
    /// The socket must be watched for reading, under `route`.
    pub fn start(
        side: Side,
        socket: Arc<Connection>,
        device: Option<&Arc<Device>>,
        route: &Route,
    ) -> io::Result<Self> {
        match device {
            Some(device) => Exchange::start(side, socket, device, route).map(Self::Verbs),
            None => Ok(Self::Tcp(socket)),
        }
    }

    pub fn advance(&mut self, route: &Route) -> io::Result<Option<Box<dyn Lane>>> {
        match self {
            Self::Tcp(socket) => Ok(Some(TcpLane::boxed(socket.clone(), route))),
            Self::Verbs(exchange) => exchange.advance(),
        }
    }

    /// See [`Connection::check`].
    pub fn check(&self) -> Result<bool, End> {
        match self {
            Self::Tcp(socket) => socket.check(),
            Self::Verbs(exchange) => exchange.socket().map_or(Ok(false), Connection::check),
        }
    }
}
