//! The streams of a connection as data lanes, and the connection's end once nothing uses it.

use crate::api::Rma;
use crate::connect::{Reactor, drain};
use crate::stream::{Interest, Lane};
use crate::verbs::cm_channel::Id;
use crate::verbs::connection::Connection;
use crate::verbs::connection::flow::STREAMS;
use crate::verbs::connection::rma::RmaQueue;
use crate::verbs::device::Device;
use parking_lot::Mutex;
use std::io::{self, IoSlice};
use std::sync::Arc;

/// Keeps a connection open. Its lanes and the manager that made it each hold a reference.
pub struct OpenConnection {
    pub connection: Arc<Connection>,
    pub device: Arc<Device>,
    pub reactor: Arc<Reactor>,
    /// Left by a manager that has gone first. Destroying it would cut the connection at the peer.
    pub id: Mutex<Option<Id>>,
}

impl OpenConnection {
    /// Of a new connection, whose first stream's events carry `token`.
    pub fn new(device: &Arc<Device>, reactor: &Arc<Reactor>, token: u64) -> io::Result<Arc<Self>> {
        let (connection, device, reactor) = (device.connection()?, device.clone(), reactor.clone());
        let open = Arc::new(Self { connection, device, reactor, id: Mutex::default() });
        open.watch(0, token);
        Ok(open)
    }

    pub fn watch(&self, stream: usize, token: u64) {
        let events = self.reactor.events.clone();
        self.connection.watch(stream, Box::new(move || events.deliver(token)));
    }

    pub fn lane(self: &Arc<Self>, stream: usize) -> Box<dyn Lane> {
        Box::new(VerbsLane { open: self.clone(), stream })
    }
}

struct VerbsLane {
    open: Arc<OpenConnection>,
    stream: usize,
}

impl Lane for VerbsLane {
    fn write(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        self.open.connection.write(self.stream, parts)
    }

    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        self.open.connection.read(self.stream, room)
    }

    /// The connection announces whatever arrives, and knows when a write has fallen short.
    fn watch(&mut self, _: Interest) -> io::Result<()> {
        Ok(())
    }

    /// A queue pair does not notice by itself that its peer's process has ended.
    fn probe(&mut self) -> bool {
        self.open.connection.ping().is_ok()
    }

    fn discard(self: Box<Self>) {}

    fn open_rma(&self) -> Option<Box<dyn Rma>> {
        Some(Box::new(RmaQueue::new(self.open.connection.clone())))
    }
}

impl Drop for VerbsLane {
    fn drop(&mut self) {
        self.open.connection.close([self.stream]);
    }
}

impl Drop for OpenConnection {
    /// Delivers what the connection has accepted, halts it, and destroys it a tick later. Its last
    /// receives complete in that tick: some providers would drop them with the pair, and lose their slots.
    fn drop(&mut self) {
        let (connection, device) = (self.connection.clone(), self.device.clone());
        if !connection.is_ready() {
            connection.halt();
        }
        connection.close(0..STREAMS);
        let (mut id, mut is_halted) = (self.id.get_mut().take(), false);
        drain(&self.reactor, self.reactor.events.reserve(), move |is_overdue| {
            if is_halted {
                device.destroy(&connection);
                return true;
            }
            if connection.try_deliver().unwrap_or(true) || is_overdue {
                connection.halt();
                (_, is_halted) = (id.take(), true);
            }
            false
        });
    }
}
