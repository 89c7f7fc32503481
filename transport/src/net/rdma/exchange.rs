//! Connects two queue pairs by exchanging their addresses over a greeted socket.
//!
//! The caller speaks first. The callee answers once its pair is ready, and the caller then proves
//! the path, since a socket says nothing about the fabric.

use super::lane::{Lifeline, VerbsLane, connection};
use crate::endpoint::{Lane, Route};
use crate::net::handshake::{Partial, Side};
use crate::net::tcp;
use crate::verbs::{Address, Connection, Device, Serial};
use std::io;
use std::sync::Arc;
use zerocopy::IntoBytes;

pub enum Exchange {
    Listening {
        side: Side,
        socket: Arc<tcp::Connection>,
        connection: Arc<Connection>,
        own: Address,
        theirs: Partial<Address>,
    },
    Proving(Box<VerbsLane>, Serial),
    Done,
}

impl Exchange {
    pub fn start(
        side: Side,
        socket: Arc<tcp::Connection>,
        device: &Arc<Device>,
        route: &Route,
    ) -> io::Result<Self> {
        let connection = connection(device, &socket.reactor, route)?;
        let own = connection.address(crate::random().map_err(io::Error::other)?)?;
        if side != Side::Listener {
            socket.send_whole(own.as_bytes())?;
        }
        Ok(Self::Listening { side, socket, connection, own, theirs: Partial::default() })
    }

    pub fn advance(&mut self) -> io::Result<Option<Box<dyn Lane>>> {
        if let Self::Listening { side, socket, connection, own, theirs } = self {
            let Some(theirs) = theirs.read(&socket.socket)? else { return Ok(None) };
            connection.make_ready(|pair| pair.connect(own, &theirs, socket.timeout))?;
            let proof = match side {
                Side::Listener => socket.send_whole(own.as_bytes()).map(|()| 0)?,
                _ => connection.signal(true)?,
            };
            let lane = VerbsLane::new(
                connection.clone(),
                Lifeline::Socket(socket.clone()),
                &socket.reactor,
            )?;
            *self = Self::Proving(lane, proof);
        }
        match std::mem::replace(self, Self::Done) {
            Self::Proving(lane, proof) if lane.connection().has_completed(proof) => Ok(Some(lane)),
            Self::Proving(lane, proof) => {
                lane.connection().check()?;
                *self = Self::Proving(lane, proof);
                Ok(None)
            }
            _ => Ok(None),
        }
    }

    /// The socket, until the lane takes it over.
    pub fn socket(&self) -> Option<&tcp::Connection> {
        if let Self::Listening { socket, .. } = self { Some(socket) } else { None }
    }
}
