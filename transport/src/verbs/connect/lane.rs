//! The streams of a connection as data lanes, and the connection's end once nothing uses it.

use crate::api::Rma;
use crate::connect::{LONGEST_DRAIN, Reactor};
use crate::stream::{EventToken, Interest, Lane, Source};
use crate::verbs::cm_channel::Id;
use crate::verbs::connection::Connection;
use crate::verbs::connection::flow::STREAMS;
use crate::verbs::connection::rma::RmaQueue;
use crate::verbs::device::Device;
use parking_lot::Mutex;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Instant;

/// Keeps a connection open. Its lanes and the manager that made it each hold a reference.
pub struct Lease {
    pub connection: Arc<Connection>,
    pub device: Arc<Device>,
    pub reactor: Arc<Reactor>,
    /// Left by a manager that has gone first. Destroying it would cut the connection at the peer.
    pub id: Mutex<Option<Id>>,
}

impl Lease {
    /// Of a new connection, whose first stream's events carry `token`.
    pub fn new(device: &Arc<Device>, reactor: &Arc<Reactor>, token: u64) -> io::Result<Arc<Self>> {
        let (connection, device, reactor) = (device.connection()?, device.clone(), reactor.clone());
        let lease = Arc::new(Self { connection, device, reactor, id: Mutex::default() });
        lease.watch(0, token);
        Ok(lease)
    }

    pub fn watch(&self, stream: usize, token: u64) {
        let events = self.reactor.events.clone();
        self.connection.watch(stream, Box::new(move || events.deliver(token)));
    }

    pub fn lane(self: &Arc<Self>, stream: usize) -> Box<dyn Lane> {
        Box::new(VerbsLane { lease: self.clone(), stream })
    }
}

struct VerbsLane {
    lease: Arc<Lease>,
    stream: usize,
}

impl Lane for VerbsLane {
    fn write(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        self.lease.connection.write(self.stream, parts)
    }

    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        self.lease.connection.read(self.stream, room)
    }

    /// The connection announces whatever arrives, and knows when a write has fallen short.
    fn watch(&mut self, _: Interest) -> io::Result<()> {
        Ok(())
    }

    /// A queue pair does not notice by itself that its peer's process has ended.
    fn probe(&mut self) -> bool {
        self.lease.connection.ping().is_ok()
    }

    fn discard(self: Box<Self>) {}

    fn open_rma(&self) -> Option<Box<dyn Rma>> {
        Some(Box::new(RmaQueue::new(self.lease.connection.clone())))
    }
}

impl Drop for VerbsLane {
    fn drop(&mut self) {
        self.lease.connection.close([self.stream]);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (connection, device) = (self.connection.clone(), self.device.clone());
        if !connection.is_ready() {
            connection.halt();
        }
        connection.close(0..STREAMS);
        let token = self.reactor.events.reserve();
        let number = token.number();
        let delivering = Some(Delivering {
            deadline: Instant::now() + LONGEST_DRAIN,
            _id: self.id.get_mut().take(),
            _counted: self.reactor.drains.clone(),
        });
        let state = Mutex::new((delivering, Some(token)));
        self.reactor.events.register(number, Arc::new(Drain { connection, device, state }));
        self.reactor.note_traffic();
    }
}

/// Delivers what the connection has accepted, halts it, and destroys it a tick later. Its last
/// receives complete in that tick: some providers would drop them with the pair, and lose their slots.
struct Drain {
    connection: Arc<Connection>,
    device: Arc<Device>,
    state: Mutex<(Option<Delivering>, Option<EventToken>)>,
}

struct Delivering {
    deadline: Instant,
    _id: Option<Id>,
    _counted: Arc<()>,
}

impl Source for Drain {
    fn on_event(&self) {}

    fn on_tick(&self, now: Instant) -> bool {
        let (delivering, token) = &mut *self.state.lock();
        match delivering {
            Some(Delivering { deadline, .. }) => {
                if self.connection.try_deliver().unwrap_or(true) || now >= *deadline {
                    self.connection.halt();
                    *delivering = None;
                }
            }
            None => {
                self.device.destroy(&self.connection);
                *token = None;
            }
        }
        token.is_some()
    }
}
