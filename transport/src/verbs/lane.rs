//! A queue pair as a data lane.
//!
//! An idle queue pair does not notice that its peer's process has ended. The socket or rdma_cm
//! identifier that set it up does, so the lane keeps watching that.

use super::cm;
use super::connection::Connection;
use super::device::Device;
use super::rma::RmaQueue;
use crate::api::{Rma, Serial};
use crate::connect::{LONGEST_DRAIN, READ, Reactor, WatchedSocket};
use crate::stream::{EventToken, Interest, Lane, Source};
use parking_lot::Mutex;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

/// An rdma_cm identifier in the reactor's set.
pub struct WatchedId {
    pub id: cm::Id,
    reactor: Arc<Reactor>,
}

impl WatchedId {
    pub fn new(id: cm::Id, reactor: &Arc<Reactor>, token: u64) -> io::Result<Self> {
        reactor.add(&id, token, READ).map(|()| Self { id, reactor: reactor.clone() })
    }
}

impl Drop for WatchedId {
    fn drop(&mut self) {
        self.reactor.remove(&self.id);
    }
}

pub enum DisconnectSource {
    Socket(Arc<WatchedSocket>),
    Cm(WatchedId),
}

impl DisconnectSource {
    fn descriptor(&self) -> BorrowedFd<'_> {
        match self {
            Self::Socket(connection) => connection.socket.as_fd(),
            Self::Cm(watched) => watched.id.as_fd(),
        }
    }

    fn check(&self) -> io::Result<()> {
        match self {
            Self::Socket(connection) => match (&connection.socket).read(&mut [0]) {
                Ok(_) => Err(io::Error::other("the peer closed the connection")),
                Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
                Err(error) => Err(error),
            },
            Self::Cm(watched) => watched.id.next_event().map(drop),
        }
    }
}

pub struct VerbsLane(Arc<QueuePairMonitor>);

/// Watches for a disconnect, and outlives the lane until the connection is safely gone.
struct QueuePairMonitor {
    device: Arc<Device>,
    connection: Arc<Connection>,
    reactor: Arc<Reactor>,
    state: Mutex<State>,
}

struct State {
    phase: Phase,
    disconnect_source: Option<DisconnectSource>,
    token: Option<EventToken>,
}

enum Phase {
    InUse,
    Draining {
        last: Serial,
        deadline: Instant,
        _counted: Arc<()>,
    },
    /// For a tick, in which its last receives complete. Some providers would drop them with the
    /// pair, and their slots would be lost.
    Halted,
}

impl VerbsLane {
    /// The source must be in the reactor's set.
    pub fn new(
        device: Arc<Device>,
        connection: Arc<Connection>,
        disconnect_source: DisconnectSource,
        reactor: &Arc<Reactor>,
    ) -> io::Result<Box<Self>> {
        let token = reactor.events.reserve();
        let number = token.number();
        reactor.change(disconnect_source.descriptor(), number, READ)?;
        let state = Mutex::new(State {
            phase: Phase::InUse,
            disconnect_source: Some(disconnect_source),
            token: Some(token),
        });
        let monitor =
            Arc::new(QueuePairMonitor { device, connection, reactor: reactor.clone(), state });
        reactor.events.register(number, monitor.clone());
        Ok(Box::new(Self(monitor)))
    }

    pub fn connection(&self) -> &Arc<Connection> {
        &self.0.connection
    }
}

impl Lane for VerbsLane {
    fn write(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        self.0.connection.write(parts)
    }

    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        self.0.connection.read(room)
    }

    /// The connection announces whatever arrives, and knows when a write has fallen short.
    fn watch(&mut self, _: Interest) -> io::Result<()> {
        Ok(())
    }

    fn discard(self: Box<Self>) {}

    fn open_rma(&self) -> Option<Box<dyn Rma>> {
        Some(Box::new(RmaQueue::new(self.0.connection.clone())))
    }
}

impl Drop for VerbsLane {
    fn drop(&mut self) {
        let QueuePairMonitor { connection, reactor, state, .. } = &*self.0;
        let (last, deadline) =
            (connection.signal(false).unwrap_or(0), Instant::now() + LONGEST_DRAIN);
        state.lock().phase = Phase::Draining { last, deadline, _counted: reactor.drains.clone() };
        reactor.note_traffic();
    }
}

impl Source for QueuePairMonitor {
    fn on_event(&self) {
        let mut state = self.state.lock();
        let Some(Err(cause)) = state.disconnect_source.as_ref().map(DisconnectSource::check) else {
            return;
        };
        state.disconnect_source = None;
        drop(state);
        self.device.fail(&self.connection, cause.to_string());
    }

    fn on_tick(&self, now: Instant) -> bool {
        let mut state = self.state.lock();
        match state.phase {
            Phase::InUse => return false,
            Phase::Draining { last, deadline, .. } => {
                if self.connection.has_completed(last)
                    || self.connection.check().is_err()
                    || now >= deadline
                {
                    self.connection.halt();
                    (state.phase, state.disconnect_source) = (Phase::Halted, None);
                }
            }
            Phase::Halted => {
                self.connection.destroy();
                state.token = None;
            }
        }
        state.token.is_some()
    }
}
