//! TCP as a data lane: the socket that has set up a connection goes on to carry it.

mod drain;

use crate::api::{ProcessId, Transport};
use crate::connect::{Provider, READ, Side, WatchedSocket};
use crate::stream::{End, Interest, Lane, Manager};
use drain::Drain;
use std::io::{self, IoSlice, Read};
use std::sync::Arc;
use std::time::Instant;

pub struct Tcp;

impl Provider for Tcp {
    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn over_socket(
        &self,
        connection: Arc<WatchedSocket>,
        token: u64,
        _peer: ProcessId,
        _side: Side,
    ) -> io::Result<Box<dyn Manager>> {
        Ok(Box::new(TcpLane { connection, token, interest: READ }))
    }
}

/// One copy is the connection manager, and another the data lane.
#[derive(Clone)]
struct TcpLane {
    connection: Arc<WatchedSocket>,
    token: u64,
    interest: Interest,
}

impl Manager for TcpLane {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        Ok(Some(Box::new(self.clone())))
    }

    fn check(&mut self, _now: Instant) -> Result<bool, End> {
        self.connection.check()
    }
}

impl Lane for TcpLane {
    fn write(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        self.connection.reactor.note_traffic();
        self.connection.socket.send_vectored_with_flags(parts, libc::MSG_NOSIGNAL)
    }

    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let bytes = (&self.connection.socket).read(room)?;
        self.connection.reactor.hot_socket.note_read(self.token);
        Ok(bytes)
    }

    fn watch(&mut self, interest: Interest) -> io::Result<()> {
        if std::mem::replace(&mut self.interest, interest) == interest {
            return Ok(());
        }
        self.connection.reactor.change(&self.connection.socket, self.token, interest)
    }

    fn discard(self: Box<Self>) {
        Drain::start(self.connection);
    }
}
