//! The last moments of a discarded TCP lane.
//!
//! Closing a socket with unread input resets the connection, and the peer loses what was on its way.
//! So the lane half-closes and reads to the end first, for a bounded time.

use super::reactor::READ;
use super::tcp::Connection;
use crate::endpoint::{Route, Source};
use parking_lot::Mutex;
use std::io::{ErrorKind, Read};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const LONGEST: Duration = Duration::from_secs(2);

pub struct Drain {
    remains: Mutex<Option<(Arc<Connection>, Route)>>,
    deadline: Instant,
    _counted: Arc<()>,
}

impl Drain {
    pub fn start(connection: Arc<Connection>) {
        let reactor = connection.reactor.clone();
        let route = reactor.routes.reserve();
        let token = route.token();
        if connection
            .socket
            .shutdown(Shutdown::Write)
            .and_then(|()| reactor.change(&connection.socket, token, READ))
            .is_ok()
        {
            let drain = Self {
                remains: Mutex::new(Some((connection, route))),
                deadline: Instant::now() + LONGEST,
                _counted: reactor.drains.clone(),
            };
            reactor.routes.lead(token, Arc::new(drain));
            reactor.stir();
        }
    }
}

impl Source for Drain {
    fn on_event(&self) {
        self.remains.lock().take_if(|(connection, _)| {
            match (&connection.socket).read(&mut [0; 16 << 10]) {
                Ok(read) => read == 0,
                Err(error) => error.kind() != ErrorKind::WouldBlock,
            }
        });
    }

    fn on_tick(&self, now: Instant) -> bool {
        self.remains.lock().take_if(|_| now >= self.deadline).is_none()
    }
}
