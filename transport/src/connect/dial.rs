//! The caller's socket connection manager.
//!
//! It starts on the best address, and on one more whenever an attempt fails or a tick passes. The
//! first attempt that the right listener answers wins, so a dead address costs one tick.

use super::driver::Driver;
use super::handshake::{ConnectMethod, Greeting, Partial};
use super::reactor::{READ, WRITE};
use super::socket::{WatchedSocket, new_socket};
use super::{Dialling, tcp};
use crate::api::Transport;
use crate::stream::{End, Lane, Manager};
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;
use zerocopy::IntoBytes;

/// A listener drops callers that are slow to greet it, as it must strangers. They try again.
const REDIALS: usize = 4;

pub struct Dial {
    to: Arc<Dialling>,
    /// `None` for TCP.
    driver: Option<Arc<Driver>>,
    untried: VecDeque<SocketAddr>,
    attempts: Vec<Attempt>,
    redials: usize,
    /// What became of each attempt so far.
    failures: Vec<String>,
    /// The driver's manager, which has been given the socket that was answered.
    winner: Option<(Box<dyn Manager>, SocketAddr)>,
}

struct Attempt {
    connection: Arc<WatchedSocket>,
    address: SocketAddr,
    started: Instant,
    /// `None` until the connection is up and greeted.
    answer: Option<Partial<Greeting>>,
}

impl Dial {
    pub fn new(to: Arc<Dialling>, driver: Option<Arc<Driver>>, addresses: &[SocketAddr]) -> Self {
        let (untried, (attempts, failures, winner)) =
            (addresses.to_vec().into(), Default::default());
        Self { to, driver, untried, attempts, redials: REDIALS, failures, winner }
    }

    /// Starts one more attempt. Fails if none is left, running or to be started.
    fn try_next(&mut self) -> Result<(), End> {
        while let Some(address) = self.untried.pop_front() {
            match self.open(address) {
                Ok(attempt) => {
                    self.attempts.push(attempt);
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

    fn open(&self, address: SocketAddr) -> io::Result<Attempt> {
        let socket = new_socket(address)?;
        let connected = socket.connect(&address.into());
        connected
            .err()
            .filter(|it| it.raw_os_error() != Some(libc::EINPROGRESS))
            .map_or(Ok(()), Err)?;
        let connection =
            WatchedSocket::new(socket, self.to.reactor.clone(), self.to.token.number(), WRITE)?;
        Ok(Attempt { connection, address, started: Instant::now(), answer: None })
    }

    /// Returns whether the listener has answered. Once its host has accepted, it may take any time:
    /// the process could be stopped.
    fn advance(&self, attempt: &mut Attempt) -> io::Result<bool> {
        let socket = &attempt.connection.socket;
        let by = if self.driver.is_some() { ConnectMethod::Socket } else { ConnectMethod::Tcp };
        let [greeting, expected] =
            self.to.listener.greetings(self.to.reactor.process, by, attempt.address);
        if let Some(answer) = &mut attempt.answer {
            return match answer.read(socket)? {
                Some(answer) if answer.matches(&expected) => Ok(true),
                Some(_) => Err(io::Error::other("something else listens there")),
                None => Ok(false),
            };
        }
        // In this order, a failure that comes in between is not taken for a connection under way.
        let is_connected = socket.peer_addr().is_ok();
        socket.take_error()?.map_or(Ok(()), Err)?;
        if is_connected {
            attempt.answer = Some(Partial::default());
            attempt.connection.send_whole(greeting.as_bytes())?;
            self.to.reactor.change(socket, self.to.token.number(), READ)?;
        }
        Ok(false)
    }

    fn advance_winner(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        let Some((manager, address)) = &mut self.winner else { return Ok(None) };
        let (lane, address) = (manager.connect(), *address);
        lane.map_err(|cause| self.no_lane(address, &cause))
    }

    fn no_lane(&self, address: SocketAddr, cause: &dyn std::fmt::Display) -> End {
        let transport = self.driver.as_ref().map_or(Transport::Tcp, |it| it.transport).title();
        End::Failed(format!("cannot set up {transport} with {address}: {cause}"))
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

impl Manager for Dial {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        if self.winner.is_some() {
            return self.advance_winner();
        }
        let running = self.attempts.len();
        for mut attempt in std::mem::take(&mut self.attempts) {
            match self.advance(&mut attempt) {
                Ok(true) => {
                    self.attempts.clear();
                    let Attempt { connection, address, .. } = attempt;
                    let manager = match &self.driver {
                        Some(driver) => driver.connector.call(&self.to, connection),
                        None => Ok(tcp::manager(connection, self.to.token.number())),
                    };
                    let manager = manager.map_err(|cause| self.no_lane(address, &cause))?;
                    self.winner = Some((manager, address));
                    return self.advance_winner();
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
        if let Some((manager, _)) = &mut self.winner {
            return manager.check(now);
        }
        if self.attempts.is_empty() {
            return Ok(false);
        }
        let is_lost = |attempt: &Attempt| match attempt.answer {
            None => now.saturating_duration_since(attempt.started) > self.to.reactor.timeout,
            Some(_) => attempt.connection.check().is_err(),
        };
        let lost: Vec<_>;
        (lost, self.attempts) = std::mem::take(&mut self.attempts).into_iter().partition(is_lost);
        let seconds = self.to.reactor.timeout.as_secs();
        self.failures
            .extend(lost.iter().map(|it| format!("{}: no answer for {seconds} s", it.address)));
        self.try_next().map(|()| true)
    }
}
