//! Accepts connections, and keeps strangers from the connection handler.

use super::handshake::{Greeting, MAX_ADDRESSES, PartialGreeting, Secret, Side};
use super::reactor::{READ, Reactor};
use super::tcp::{Connection, TcpLane};
use super::{Contact, Worker};
use crate::endpoint::{End, Endpoint, Interest, Lane, Manager, Owner, Route, Source};
use crate::{Error, ProcessId, Result};
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};
use zerocopy::IntoBytes;

/// How long a connection may take to prove itself, and how many may be doing so. Beyond that the
/// oldest is dropped.
const GREETING_TIME: Duration = Duration::from_secs(3);
const MAX_UNPROVEN: usize = 128;

/// Listens until it is dropped. The endpoints that it has made live on.
pub struct Listener {
    contact: Contact,
    door: Arc<Door>,
}

type ConnectionHandler = Box<dyn Fn(Incoming) + Send + Sync>;

struct Door {
    id: ProcessId,
    secret: Secret,
    timeout: Duration,
    reactor: Arc<Reactor>,
    on_connection: ConnectionHandler,
    open: Mutex<Option<Open>>,
}

/// The listening sockets and the unproven connections share one route.
struct Open {
    route: Route,
    sockets: Vec<Socket>,
    /// Oldest first.
    unproven: VecDeque<Unproven>,
    /// Out of descriptors, until the next tick.
    is_paused: bool,
}

struct Unproven {
    connection: Arc<Connection>,
    greeting: PartialGreeting,
    deadline: Instant,
}

/// A caller that has proved itself. Dropping it turns the caller away.
pub struct Incoming {
    pub peer: ProcessId,
    connection: Arc<Connection>,
    answer: Greeting,
}

impl Listener {
    /// Listens at each of `addresses` that it can, on the first free one of `ports`; port zero is
    /// any. The handler runs wherever events are delivered.
    pub fn start(
        worker: &Worker,
        addresses: impl IntoIterator<Item = IpAddr>,
        ports: RangeInclusive<u16>,
        on_connection: impl Fn(Incoming) + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut refusal = io::Error::other("no address");
        let mut listen = |ip| listen_in(ip, ports.clone()).map_err(|error| refusal = error).ok();
        let (sockets, addresses): (Vec<_>, Vec<_>) =
            addresses.into_iter().filter_map(&mut listen).take(MAX_ADDRESSES).unzip();
        if sockets.is_empty() {
            return Err(Error::Listen { ports, source: refusal });
        }
        let (id, reactor, secret) = (worker.id, worker.reactor.clone(), crate::random()?);
        let route = reactor.routes.reserve();
        let token = route.token();
        sockets
            .iter()
            .try_for_each(|socket| reactor.add(socket, &route, READ))
            .map_err(Error::system("watch a socket"))?;
        let open =
            Mutex::new(Some(Open { route, sockets, unproven: VecDeque::new(), is_paused: false }));
        let door = Arc::new(Door {
            id,
            secret,
            timeout: worker.timeout,
            reactor,
            on_connection: Box::new(on_connection),
            open,
        });
        door.reactor.routes.lead(token, door.clone());
        Ok(Self { contact: Contact::new(id, secret, addresses.into_iter()), door })
    }

    pub fn contact(&self) -> &Contact {
        &self.contact
    }
}

fn listen_in(ip: IpAddr, ports: RangeInclusive<u16>) -> io::Result<(Socket, SocketAddr)> {
    let mut attempts = ports.map(|port| listen_at(SocketAddr::new(ip, port)));
    let settled = attempts
        .find(|attempt| !matches!(attempt, Err(error) if error.kind() == io::ErrorKind::AddrInUse));
    settled.unwrap_or_else(|| Err(io::Error::from_raw_os_error(libc::EADDRINUSE)))
}

fn listen_at(address: SocketAddr) -> io::Result<(Socket, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    // Or the last job's closed connections would hold a small range of ports for a minute.
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(i32::MAX)?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, bound))
}

impl Drop for Listener {
    fn drop(&mut self) {
        for socket in self.door.open.lock().take().into_iter().flat_map(|open| open.sockets) {
            self.door.reactor.remove(&socket);
            // A forked child would go on listening.
            let _ = socket.shutdown(std::net::Shutdown::Both);
        }
    }
}

impl Door {
    /// Keeps the connection only if its greeting is still to come.
    fn examine(&self, mut unproven: Unproven) -> Option<Unproven> {
        let socket = &unproven.connection.socket;
        let Some(greeting) = unproven.greeting.read(socket).ok()? else { return Some(unproven) };
        let (peer, address) = (greeting.from, socket.local_addr().ok()?.as_socket()?);
        if greeting.matches(&Greeting::new(Side::Caller, peer, self.id, &self.secret, address)) {
            let answer = Greeting::new(Side::Listener, self.id, peer, &self.secret, address);
            (self.on_connection)(Incoming { peer, connection: unproven.connection, answer });
        }
        None
    }

    fn accept(&self, open: &mut Open) {
        // Half the room at a time, so that each connection gets another look before it is crowded out.
        let mut turn = 0..MAX_UNPROVEN / 2;
        for listening in &open.sockets {
            while turn.next().is_some() {
                let socket = match listening.accept() {
                    Ok((socket, _)) => socket,
                    Err(error) => {
                        let lacks =
                            [libc::EMFILE, libc::ENFILE, libc::ENOBUFS, libc::ENOMEM].map(Some);
                        open.is_paused |= lacks.contains(&error.raw_os_error());
                        break;
                    }
                };
                let connection =
                    Connection::new(socket, self.reactor.clone(), &open.route, READ, self.timeout);
                let deadline = Instant::now() + GREETING_TIME;
                let unproven = |connection| Unproven {
                    connection,
                    greeting: PartialGreeting::default(),
                    deadline,
                };
                open.unproven.extend(
                    connection.ok().and_then(|connection| self.examine(unproven(connection))),
                );
                if open.unproven.len() > MAX_UNPROVEN {
                    open.unproven.pop_front();
                }
            }
        }
        if open.is_paused {
            self.watch(open, false);
        }
    }

    fn watch(&self, open: &Open, read: bool) {
        for socket in &open.sockets {
            // It fails only for a socket that is not in the set.
            let _ =
                self.reactor.change(socket, open.route.token(), Interest { read, write: false });
        }
    }
}

impl Source for Door {
    fn on_event(&self) {
        if let Some(open) = &mut *self.open.lock() {
            open.unproven =
                open.unproven.drain(..).filter_map(|unproven| self.examine(unproven)).collect();
            self.accept(open);
        }
    }

    fn on_tick(&self, now: Instant) -> bool {
        let Some(open) = &mut *self.open.lock() else { return false };
        open.unproven.retain(|unproven| now < unproven.deadline);
        let was_paused = std::mem::take(&mut open.is_paused);
        if was_paused {
            self.watch(open, true);
        }
        was_paused || !open.unproven.is_empty()
    }
}

impl Incoming {
    /// Gives the caller an endpoint of its own, which lives until it ends.
    pub fn accept(self, owner: Arc<dyn Owner>) -> Arc<Endpoint> {
        let routes = self.connection.reactor.routes.clone();
        let route = routes.reserve();
        let (peer, token) = (self.peer, route.token());
        let endpoint =
            Arc::new(Endpoint::callee(peer, Box::new(Accepted { incoming: self, route }), owner));
        routes.lead(token, endpoint.clone());
        endpoint.connect();
        endpoint
    }
}

/// The callee's connection manager.
struct Accepted {
    incoming: Incoming,
    route: Route,
}

impl Manager for Accepted {
    fn connect(&mut self) -> std::result::Result<Option<Box<dyn Lane>>, End> {
        let Incoming { connection, answer, .. } = &self.incoming;
        let watched = connection.reactor.change(&connection.socket, self.route.token(), READ);
        // The caller has given up on this connection, and nothing of it is lost.
        watched.and_then(|()| connection.send_whole(answer.as_bytes())).map_err(|_| End::Closed)?;
        Ok(Some(TcpLane::boxed(connection.clone(), &self.route)))
    }

    fn has_another_lane(&mut self) -> bool {
        false
    }

    fn check(&mut self, _now: Instant) -> std::result::Result<bool, End> {
        self.incoming.connection.check()
    }
}
