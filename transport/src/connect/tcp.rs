//! TCP as a data lane: the socket that has set up a connection goes on to carry it.

use super::drain::drain;
use super::reactor::READ;
use super::socket::WatchedSocket;
use crate::stream::{End, Interest, Lane, Manager};
use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Instant;

pub fn manager(connection: Arc<WatchedSocket>, token: u64) -> Box<dyn Manager> {
    Box::new(TcpLane { connection, token, interest: READ })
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

    fn write_lending(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        let (WatchedSocket { socket, reactor }, [heads @ .., body]) = (&*self.connection, parts)
        else {
            return Ok(0);
        };
        reactor.note_traffic();
        match reactor.splicer.send(socket, heads, body) {
            0 => self.write(parts),
            sent => Ok(sent),
        }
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

    /// Closing a socket with unread input resets the connection, and the peer loses what was on its way. So
    /// the lane half-closes and reads to the end first.
    fn discard(self: Box<Self>) {
        let WatchedSocket { socket, reactor } = &*self.connection;
        let (reactor, token) = (reactor.clone(), reactor.events.reserve());
        let is_open = socket.shutdown(Shutdown::Write).is_ok();
        if is_open && reactor.change(socket, token.number(), READ).is_ok() {
            drain(&reactor, token, move |is_overdue| {
                match (&self.connection.socket).read(&mut vec![0; 16 << 10]) {
                    Ok(read) => read == 0 || is_overdue,
                    Err(error) => error.kind() != ErrorKind::WouldBlock || is_overdue,
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connect::{LONGEST_DRAIN, Reactor};
    use std::net::{Ipv4Addr, TcpListener, TcpStream};

    #[test]
    fn a_drain_ends_when_the_peer_closes_or_else_at_its_deadline() {
        for peer_closes in [false, true] {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let (mut peer, _) = listener.accept().unwrap();
            let reactor = Arc::new(Reactor::new(1, LONGEST_DRAIN).unwrap());
            let began = Instant::now();
            let connection = WatchedSocket::new(socket.into(), reactor.clone(), 0, READ).unwrap();
            Box::new(TcpLane { connection, token: 0, interest: READ }).discard();
            assert_eq!(peer.read(&mut [0]).unwrap(), 0, "it half-closes");
            assert!(reactor.events.tick(began) && reactor.events.count() == 1);
            if peer_closes {
                drop(peer);
                while reactor.deliver() == 0 {}
            } else {
                assert!(!reactor.events.tick(Instant::now() + LONGEST_DRAIN));
            }
            assert_eq!((reactor.events.count(), Arc::strong_count(&reactor.drains)), (0, 1));
        }
    }
}
