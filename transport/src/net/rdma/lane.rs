//! A queue pair as a data lane.
//!
//! An idle queue pair does not notice that its peer's process has ended. The socket or rdma_cm
//! identifier that set it up does, so the lane keeps that as its lifeline.

use crate::endpoint::{Endpoint, Interest, Lane, Route, Source};
use crate::net::drain::LONGEST;
use crate::net::reactor::{READ, Reactor};
use crate::net::tcp;
use crate::verbs::{Connection, Device, Serial, cm};
use parking_lot::Mutex;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

/// A connection whose events go to the endpoint of `route`.
pub fn connection(
    device: &Arc<Device>,
    reactor: &Reactor,
    route: &Route,
) -> io::Result<Arc<Connection>> {
    let (routes, token) = (reactor.routes.clone(), route.token());
    device.connection(move || routes.deliver(token)).map_err(io::Error::other)
}

/// An rdma_cm identifier in the reactor's set.
pub struct WatchedId {
    pub id: cm::Id,
    reactor: Arc<Reactor>,
}

impl WatchedId {
    pub fn new(id: cm::Id, reactor: &Arc<Reactor>, route: &Route) -> io::Result<Self> {
        reactor.add(&id, route, READ).map(|()| Self { id, reactor: reactor.clone() })
    }
}

impl Drop for WatchedId {
    fn drop(&mut self) {
        self.reactor.remove(&self.id);
    }
}

pub enum Lifeline {
    Socket(Arc<tcp::Connection>),
    Cm(WatchedId),
}

impl Lifeline {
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

/// The queue pair that is an endpoint's data lane, if one is.
pub fn queue_pair_of(endpoint: &Endpoint) -> Option<Arc<Connection>> {
    endpoint.with_lane(|lane: &VerbsLane| lane.connection().clone())
}

pub struct VerbsLane(Arc<Tether>);

/// Watches the lifeline, and outlives the lane until the connection is safely gone.
struct Tether {
    connection: Arc<Connection>,
    reactor: Arc<Reactor>,
    state: Mutex<State>,
}

struct State {
    phase: Phase,
    lifeline: Option<Lifeline>,
    route: Option<Route>,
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
    /// The lifeline must be in the reactor's set.
    pub fn new(
        connection: Arc<Connection>,
        lifeline: Lifeline,
        reactor: &Arc<Reactor>,
    ) -> io::Result<Box<Self>> {
        let route = reactor.routes.reserve();
        let token = route.token();
        reactor.change(lifeline.descriptor(), token, READ)?;
        let state =
            Mutex::new(State { phase: Phase::InUse, lifeline: Some(lifeline), route: Some(route) });
        let tether = Arc::new(Tether { connection, reactor: reactor.clone(), state });
        reactor.routes.lead(token, tether.clone());
        Ok(Box::new(Self(tether)))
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
}

impl Drop for VerbsLane {
    fn drop(&mut self) {
        let Tether { connection, reactor, state } = &*self.0;
        let (last, deadline) = (connection.signal(false).unwrap_or(0), Instant::now() + LONGEST);
        state.lock().phase = Phase::Draining { last, deadline, _counted: reactor.drains.clone() };
        reactor.stir();
    }
}

impl Source for Tether {
    fn on_event(&self) {
        let mut state = self.state.lock();
        let Some(Err(cause)) = state.lifeline.as_ref().map(Lifeline::check) else { return };
        state.lifeline = None;
        drop(state);
        self.connection.device().fail(&self.connection, cause.to_string());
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
                    (state.phase, state.lifeline) = (Phase::Halted, None);
                }
            }
            Phase::Halted => {
                self.connection.destroy();
                state.route = None;
            }
        }
        state.route.is_some()
    }
}
