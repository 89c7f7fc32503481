//! The last moments of a discarded TCP lane.
//!
//! Closing a socket with unread input resets the connection, and the peer loses what was on its way.
//! So the lane half-closes and reads to the end first, for a bounded time.

use crate::connect::{LONGEST_DRAIN, READ, WatchedSocket};
use crate::stream::{EventToken, Source};
use parking_lot::Mutex;
use std::io::{ErrorKind, Read};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Instant;

pub struct Drain {
    remains: Mutex<Option<(Arc<WatchedSocket>, EventToken)>>,
    deadline: Instant,
    _counted: Arc<()>,
}

impl Drain {
    pub fn start(connection: Arc<WatchedSocket>) {
        let reactor = connection.reactor.clone();
        let token = reactor.events.reserve();
        let number = token.number();
        if connection
            .socket
            .shutdown(Shutdown::Write)
            .and_then(|()| reactor.change(&connection.socket, number, READ))
            .is_ok()
        {
            let drain = Self {
                remains: Mutex::new(Some((connection, token))),
                deadline: Instant::now() + LONGEST_DRAIN,
                _counted: reactor.drains.clone(),
            };
            reactor.events.register(number, Arc::new(drain));
            reactor.note_traffic();
        }
    }
}

impl Source for Drain {
    fn on_event(&self) {
        self.remains.lock().take_if(|(connection, _)| {
            match (&connection.socket).read(&mut vec![0; 16 << 10]) {
                Ok(read) => read == 0,
                Err(error) => error.kind() != ErrorKind::WouldBlock,
            }
        });
    }

    fn on_tick(&self, now: Instant) -> bool {
        self.remains.lock().take_if(|_| now >= self.deadline).is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connect::Reactor;
    use std::net::{Ipv4Addr, TcpListener, TcpStream};

    #[test]
    fn a_drain_ends_when_the_peer_closes_or_else_at_its_deadline() {
        for peer_closes in [false, true] {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let (mut peer, _) = listener.accept().unwrap();
            let reactor = Arc::new(Reactor::new(1, LONGEST_DRAIN).unwrap());
            let began = Instant::now();
            Drain::start(WatchedSocket::new(socket.into(), reactor.clone(), 0, READ).unwrap());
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
