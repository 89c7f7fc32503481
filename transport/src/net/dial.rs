//! The caller's socket connection manager.
//!
//! It starts on the best address, and on one more whenever an attempt fails or a tick passes. The
//! first attempt that the right listener answers wins, so a dead address costs one tick.

use super::handover::Handover;
use super::handshake::{Greeting, Partial, Secret, Side};
use super::reactor::{READ, Reactor, WRITE};
use super::tcp::Connection;
use super::{Contact, Worker};
use crate::ProcessId;
use crate::endpoint::{End, Lane, Manager, Route};
use crate::verbs::Device;
use socket2::{Domain, Socket, Type};
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use zerocopy::IntoBytes;

/// A listener drops callers that are slow to greet it, as it must strangers. They try again.
const REDIALS: usize = 4;

pub struct Dial {
    reactor: Arc<Reactor>,
    route: Arc<Route>,
    /// For a queue pair to be the data lane, and not the socket.
    device: Option<Arc<Device>>,
    timeout: Duration,
    own_id: ProcessId,
    listener_id: ProcessId,
    secret: Secret,
    untried: VecDeque<SocketAddr>,
    attempts: Vec<Attempt>,
    redials: usize,
    /// What became of each attempt so far.
    failures: Vec<String>,
    winner: Option<(Handover, SocketAddr)>,
}

struct Attempt {
    connection: Arc<Connection>,
    address: SocketAddr,
    started: Instant,
    /// `None` until the connection is up and greeted.
    answer: Option<Partial<Greeting>>,
}

impl Dial {
    pub fn new(
        worker: &Worker,
        device: Option<Arc<Device>>,
        route: Arc<Route>,
        listener: &Contact,
        addresses: Vec<SocketAddr>,
    ) -> Self {
        Self {
            reactor: worker.reactor.clone(),
            route,
            device,
            timeout: worker.timeout,
            own_id: worker.id,
            listener_id: listener.id(),
            secret: listener.secret,
            untried: addresses.into(),
            attempts: Vec::new(),
            redials: REDIALS,
            failures: Vec::new(),
            winner: None,
        }
    }

    /// Starts one more attempt. Fails if none is left, running or to be started.
    fn try_next(&mut self) -> Result<(), End> {
        while let Some(address) = self.untried.pop_front() {
            match self.open(address) {
                Ok(connection) => {
                    self.attempts.push(Attempt {
                        connection,
                        address,
                        started: Instant::now(),
                        answer: None,
                    });
                    break;
                }
                Err(error) => self.failures.push(format!("{address}: {error}")),
            }
        }
        match (self.attempts.is_empty(), self.failures.is_empty()) {
            (false, _) => Ok(()),
            (true, true) => Err(End::Failed("it has no address that this host could reach".into())),
            (true, false) => {
                Err(End::Failed(format!("cannot connect to {}", self.failures.join("; "))))
            }
        }
    }

    fn open(&self, address: SocketAddr) -> io::Result<Arc<Connection>> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Connection::new(socket, self.reactor.clone(), &self.route, WRITE, self.timeout),
        }
    }

    /// Returns whether the listener has answered. Once its host has accepted, it may take any time:
    /// the process could be stopped.
    fn advance(&self, attempt: &mut Attempt) -> io::Result<bool> {
        let socket = &attempt.connection.socket;
        let greeting =
            |side, from, to| Greeting::new(side, from, to, &self.secret, attempt.address);
        if let Some(answer) = &mut attempt.answer {
            return match answer.read(socket)? {
                Some(answer)
                    if answer.matches(&greeting(Side::Listener, self.listener_id, self.own_id)) =>
                {
                    Ok(true)
                }
                Some(_) => Err(io::Error::other("something else listens there")),
                None => Ok(false),
            };
        }
        // In this order, a failure that comes in between is not taken for a connection under way.
        let is_connected = socket.peer_addr().is_ok();
        socket.take_error()?.map_or(Ok(()), Err)?;
        if is_connected {
            attempt.answer = Some(Partial::default());
            attempt
                .connection
                .send_whole(greeting(self.side(), self.own_id, self.listener_id).as_bytes())?;
            self.reactor.change(socket, self.route.token(), READ)?;
        }
        Ok(false)
    }

    fn side(&self) -> Side {
        if self.device.is_some() { Side::VerbsCaller } else { Side::TcpCaller }
    }

    fn hand_over(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        let Some((handover, address)) = &mut self.winner else { return Ok(None) };
        handover.advance(&self.route).map_err(|error| no_queue_pair(*address, error))
    }

    fn redial(&mut self, address: SocketAddr) -> bool {
        let may = self.redials > 0;
        if may {
            self.redials -= 1;
            self.untried.push_back(address);
        }
        may
    }
}

fn no_queue_pair(address: SocketAddr, error: io::Error) -> End {
    End::Failed(format!("cannot connect queue pairs with {address}: {error}"))
}

impl Manager for Dial {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        if self.winner.is_some() {
            return self.hand_over();
        }
        let running = self.attempts.len();
        for mut attempt in std::mem::take(&mut self.attempts) {
            match self.advance(&mut attempt) {
                Ok(true) => {
                    self.attempts.clear();
                    let Attempt { connection, address, .. } = attempt;
                    let handover =
                        Handover::start(self.side(), connection, self.device.as_ref(), &self.route);
                    self.winner =
                        Some((handover.map_err(|error| no_queue_pair(address, error))?, address));
                    return self.hand_over();
                }
                Ok(false) => self.attempts.push(attempt),
                Err(_) if attempt.answer.is_some() && self.redial(attempt.address) => {}
                Err(error) => self.failures.push(format!("{}: {error}", attempt.address)),
            }
        }
        if self.attempts.len() < running.max(1) {
            self.try_next()?;
        }
        Ok(None)
    }

    fn has_another_lane(&mut self) -> bool {
        let is_redialled = self.winner.take().is_some_and(|(_, address)| self.redial(address));
        is_redialled || !self.untried.is_empty()
    }

    fn check(&mut self, now: Instant) -> Result<bool, End> {
        if let Some((handover, _)) = &self.winner {
            return handover.check();
        }
        if self.attempts.is_empty() {
            return Ok(false);
        }
        let is_lost = |attempt: &mut Attempt| match attempt.answer {
            None => now.saturating_duration_since(attempt.started) > self.timeout,
            Some(_) => attempt.connection.check().is_err(),
        };
        for lost in self.attempts.extract_if(.., is_lost) {
            self.failures.push(format!(
                "{}: no answer for {} s",
                lost.address,
                self.timeout.as_secs()
            ));
        }
        self.try_next().map(|()| true)
    }
}
