//! Connects two queue pairs by exchanging their addresses over a greeted socket.
//!
//! The caller speaks first. The callee answers once its pair is ready, and the caller then proves
//! the path, since a socket says nothing about the fabric.

use super::connection::Connection;
use super::device::Device;
use super::lane::{DisconnectSource, VerbsLane};
use super::queue_pair::Address;
use crate::api::Serial;
use crate::connect::{Partial, WatchedSocket};
use crate::stream::{End, Lane, Manager};
use std::io;
use std::sync::Arc;
use std::time::Instant;
use zerocopy::IntoBytes;

pub enum Exchange {
    Listening {
        is_caller: bool,
        socket: Arc<WatchedSocket>,
        device: Arc<Device>,
        connection: Arc<Connection>,
        own: Address,
        theirs: Partial<Address>,
    },
    /// Until that request has completed.
    Proving(Box<VerbsLane>, Serial),
    Done,
}

impl Exchange {
    pub fn start(
        device: &Arc<Device>,
        socket: Arc<WatchedSocket>,
        token: u64,
        is_caller: bool,
    ) -> io::Result<Self> {
        let (connection, device) = (device.connection(&socket.reactor, token)?, device.clone());
        let own = connection.address(crate::random().map_err(io::Error::other)?)?;
        if is_caller {
            socket.send_whole(own.as_bytes())?;
        }
        Ok(Self::Listening {
            is_caller,
            socket,
            device,
            connection,
            own,
            theirs: Partial::default(),
        })
    }
}

impl Manager for Exchange {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        if let Self::Listening { is_caller, socket, device, connection, own, theirs } = self {
            let Some(theirs) = theirs.read(&socket.socket)? else { return Ok(None) };
            connection.make_ready(|pair| pair.connect(own, &theirs, socket.reactor.timeout))?;
            let proof = match is_caller {
                true => connection.signal(true)?,
                false => socket.send_whole(own.as_bytes()).map(|()| 0)?,
            };
            let source = DisconnectSource::Socket(socket.clone());
            let lane = VerbsLane::new(device.clone(), connection.clone(), source, &socket.reactor)?;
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

    /// The lane watches the socket, once it has that.
    fn check(&mut self, _now: Instant) -> Result<bool, End> {
        if let Self::Listening { socket, .. } = self { socket.check() } else { Ok(false) }
    }
}
