//! Connects two queue pairs by exchanging their addresses over a greeted socket.
//!
//! The caller speaks first, and the callee answers once its pair is ready. A socket says nothing about
//! the fabric, so the caller then greets it over that. The callee closes the socket when the greeting
//! has come, and a connected peer costs no descriptor.

use super::lane::OpenConnection;
use super::pairing::Pairing;
use crate::api::Serial;
use crate::connect::{Partial, WatchedSocket};
use crate::stream::{End, Lane, Manager};
use crate::verbs::device::Device;
use crate::verbs::queues::pair::PairAddress;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Instant;
use zerocopy::IntoBytes;

/// What both sides have.
struct Exchange {
    /// Until it has done its part.
    socket: Option<Arc<WatchedSocket>>,
    theirs: Partial<PairAddress>,
    /// Until it is connected.
    open: Option<Arc<OpenConnection>>,
}

impl Exchange {
    fn new(socket: Arc<WatchedSocket>, open: Option<Arc<OpenConnection>>) -> Self {
        Self { socket: Some(socket), theirs: Partial::default(), open }
    }

    /// Nothing follows an address, so whatever can be read means the end.
    fn is_closed(&mut self) -> bool {
        self.socket.take_if(|it| {
            !(&it.socket)
                .read(&mut [0])
                .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        });
        self.socket.is_none()
    }

    fn check(&self) -> Result<bool, End> {
        self.socket.as_ref().map_or(Ok(false), |socket| socket.check())
    }
}

impl Drop for Exchange {
    /// An attempt that is given up has nothing to deliver.
    fn drop(&mut self) {
        self.open.as_ref().inspect(|open| open.connection.halt());
    }
}

fn new_address(open: &OpenConnection) -> io::Result<PairAddress> {
    open.connection.address(crate::random().map_err(io::Error::other)?)
}

fn connect(open: &OpenConnection, own: &PairAddress, theirs: &PairAddress) -> io::Result<()> {
    open.connection.make_ready(|pair| pair.connect(own, theirs, open.reactor.timeout))
}

pub struct Caller {
    exchange: Exchange,
    own: PairAddress,
    greeting: Option<Serial>,
}

impl Caller {
    pub fn start(open: Arc<OpenConnection>, socket: Arc<WatchedSocket>) -> io::Result<Self> {
        let own = new_address(&open)?;
        socket.send_whole(own.as_bytes())?;
        Ok(Self { exchange: Exchange::new(socket, Some(open)), own, greeting: None })
    }
}

impl Manager for Caller {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        let Some(open) = self.exchange.open.clone() else { return Ok(None) };
        if let (None, Some(socket)) = (self.greeting, &self.exchange.socket) {
            let Some(theirs) = self.exchange.theirs.read(&socket.socket)? else { return Ok(None) };
            connect(&open, &self.own, &theirs)?;
            self.greeting = Some(open.connection.greet()?);
        }
        open.connection.check()?;
        let is_proven = self.greeting.is_some_and(|it| open.connection.has_completed(it));
        let is_done = self.exchange.is_closed() && is_proven;
        Ok(self.exchange.open.take_if(|_| is_done).map(|open| open.lane(0)))
    }

    fn check(&mut self, _now: Instant) -> Result<bool, End> {
        self.exchange.check()
    }
}

pub struct Callee {
    exchange: Exchange,
    /// The caller's, while its request is held.
    address: Option<PairAddress>,
    device: Arc<Device>,
    pairing: Pairing,
}

impl Callee {
    pub fn new(device: Arc<Device>, socket: Arc<WatchedSocket>, pairing: Pairing) -> Self {
        Self { exchange: Exchange::new(socket, None), address: None, device, pairing }
    }
}

impl Manager for Callee {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        let exchange = &mut self.exchange;
        let Some(socket) = exchange.socket.clone() else { return Ok(None) };
        if self.address.is_none() {
            self.address = exchange.theirs.read(&socket.socket)?;
        }
        let Some(theirs) = &self.address else { return Ok(None) };
        if exchange.is_closed() {
            return Err(End::Closed);
        }
        if exchange.open.is_none() && self.pairing.may_accept() {
            let open = OpenConnection::new(&self.device, &socket.reactor, self.pairing.token)?;
            let own = new_address(exchange.open.insert(open.clone()))?;
            connect(&open, &own, theirs)?;
            socket.send_whole(own.as_bytes())?;
        }
        let Some(open) = &exchange.open else { return Ok(None) };
        if !open.connection.has_been_greeted()? {
            return Ok(None);
        }
        exchange.socket = None;
        Ok(exchange.open.take().map(|open| self.pairing.accepted(&open)))
    }

    fn check(&mut self, _now: Instant) -> Result<bool, End> {
        self.exchange.check()
    }
}
