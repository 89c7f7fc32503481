//! Accepts connections, and keeps strangers from the connection handler.

use super::driver::Driver;
use super::handshake::{ConnectMethod, Contact, Greeting, MAX_ADDRESSES, Partial};
use super::incoming::{Authenticator, Incoming};
use super::reactor::READ;
use super::socket::{WatchedSocket, new_socket, with_descriptor};
use super::tcp;
use super::worker::Worker;
use crate::stream::{EventSource, EventToken, Interest};
use crate::{Error, Result};
use parking_lot::Mutex;
use socket2::Socket;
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

/// Listens until it is dropped, on sockets and by a driver's own connection manager. The
/// endpoints that it has made live on.
pub struct Listener {
    pub contact: Contact,
    acceptor: Arc<Acceptor>,
    _cm_acceptor: Option<EventToken>,
}

struct Acceptor {
    authenticator: Arc<Authenticator>,
    driver: Option<Arc<Driver>>,
    open: Mutex<Option<Open>>,
}

/// The listening sockets and the unproven connections share one token.
struct Open {
    token: EventToken,
    sockets: Vec<Socket>,
    /// Oldest first.
    unproven: VecDeque<Unproven>,
    /// Out of descriptors, until the next tick.
    is_paused: bool,
    /// Since when no caller could be accepted, and why.
    shortage: Option<(Instant, io::Error)>,
}

struct Unproven {
    connection: Arc<WatchedSocket>,
    greeting: Partial<Greeting>,
    deadline: Instant,
}

impl Listener {
    /// Listens at each of `addresses` that it can, on the first free one of `ports`; port zero is
    /// any. The handler runs wherever events are delivered. It gets an error if no socket could be
    /// accepted for as long as the timeout, after which none will be.
    pub fn start(
        worker: &Worker,
        addresses: impl IntoIterator<Item = IpAddr>,
        ports: RangeInclusive<u16>,
        on_connection: impl Fn(io::Result<Incoming>) + Send + Sync + 'static,
    ) -> Result<Self> {
        let ips: Vec<_> = addresses.into_iter().collect();
        let (listening, refused): (Vec<_>, Vec<_>) =
            ips.iter().map(|&ip| listen_in(ip, ports.clone())).partition(io::Result::is_ok);
        // An address may be unusable in itself. But one that is dropped for want of descriptors or
        // memory may be the only one that leads here.
        let is_fatal = |error: &io::Error| listening.is_empty() || is_shortage(error);
        if let Some(source) = refused.into_iter().filter_map(io::Result::err).find(is_fatal) {
            return Err(Error::Listen { ports, source });
        }
        let (sockets, addresses): (Vec<_>, Vec<_>) =
            listening.into_iter().flatten().take(MAX_ADDRESSES).unzip();
        let (reactor, driver) = (&worker.reactor, worker.driver.clone());
        let (secret, on_connection) = (crate::random()?, Box::new(on_connection));
        let authenticator =
            Arc::new(Authenticator { secret, reactor: reactor.clone(), on_connection });
        let token = reactor.events.reserve();
        let number = token.number();
        let watched = sockets.iter().try_for_each(|socket| reactor.add(socket, number, READ));
        watched.map_err(Error::system("watch a socket"))?;
        let (unproven, is_paused, shortage) = Default::default();
        let open = Mutex::new(Some(Open { token, sockets, unproven, is_paused, shortage }));
        let (cm_address, _cm_acceptor) =
            driver.as_ref().and_then(|it| it.connector.listen(&authenticator, &ips)).unzip();
        let contact = Contact::new(reactor.process, secret, addresses.into_iter(), cm_address);
        let acceptor = Arc::new(Acceptor { authenticator, driver, open });
        reactor.events.register(number, acceptor.clone());
        Ok(Self { contact, acceptor, _cm_acceptor })
    }
}

fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}

fn listen_in(ip: IpAddr, ports: RangeInclusive<u16>) -> io::Result<(Socket, SocketAddr)> {
    let mut attempts = ports.map(|port| listen_at(SocketAddr::new(ip, port)));
    let settled = attempts
        .find(|attempt| !matches!(attempt, Err(error) if error.kind() == io::ErrorKind::AddrInUse));
    settled.unwrap_or_else(|| Err(io::Error::from_raw_os_error(libc::EADDRINUSE)))
}

fn listen_at(address: SocketAddr) -> io::Result<(Socket, SocketAddr)> {
    let socket = new_socket(address)?;
    // Or the last job's closed connections would hold a small range of ports for a minute.
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(i32::MAX)?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, bound))
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.acceptor.close();
    }
}

impl Acceptor {
    fn close(&self) {
        for socket in self.open.lock().take().into_iter().flat_map(|open| open.sockets) {
            self.authenticator.reactor.remove(&socket);
            // A forked child would go on listening.
            let _ = socket.shutdown(std::net::Shutdown::Both);
        }
    }

    /// Keeps the connection only if its greeting is still to come.
    fn examine(&self, mut unproven: Unproven) -> Option<Unproven> {
        let socket = &unproven.connection.socket;
        let Some(greeting) = unproven.greeting.read(socket).ok()? else { return Some(unproven) };
        let address = socket.local_addr().ok()?.as_socket()?;
        let check = |by| self.authenticator.check(&greeting, by, address);
        let driver = self.driver.clone().filter(|_| check(ConnectMethod::Socket).is_some());
        let answer =
            check(if driver.is_some() { ConnectMethod::Socket } else { ConnectMethod::Tcp })?;
        let connection = unproven.connection;
        let accept = move |token| {
            connection.reactor.change(&connection.socket, token, READ)?;
            connection.send_whole(answer.as_bytes())?;
            Ok(match driver {
                Some(driver) => driver.connector.answer(greeting.from, connection, token),
                None => tcp::manager(connection, token),
            })
        };
        self.authenticator.admit(greeting.from, Box::new(accept));
        None
    }

    fn accept(&self, open: &mut Open) {
        // Half the room at a time, so that each connection gets another look before it is crowded out.
        let mut turn = 0..MAX_UNPROVEN / 2;
        for listening in &open.sockets {
            while turn.next().is_some() {
                let socket = match with_descriptor(|| listening.accept()) {
                    Ok((socket, _)) => socket,
                    Err(error) => {
                        if is_shortage(&error) {
                            open.is_paused = true;
                            open.shortage.get_or_insert((Instant::now(), error));
                        }
                        break;
                    }
                };
                open.shortage = None;
                let reactor = self.authenticator.reactor.clone();
                let connection = WatchedSocket::new(socket, reactor, open.token.number(), READ);
                let (greeting, deadline) = (Partial::default(), Instant::now() + GREETING_TIME);
                let unproven =
                    connection.map(|connection| Unproven { connection, greeting, deadline });
                open.unproven.extend(unproven.ok().and_then(|it| self.examine(it)));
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
        let (reactor, interest) = (&self.authenticator.reactor, Interest { read, write: false });
        // It fails only for a socket that is not in the set.
        open.sockets
            .iter()
            .for_each(|socket| _ = reactor.change(socket, open.token.number(), interest));
    }
}

impl EventSource for Acceptor {
    fn on_event(&self) {
        if let Some(open) = &mut *self.open.lock() {
            open.unproven =
                open.unproven.drain(..).filter_map(|unproven| self.examine(unproven)).collect();
            self.accept(open);
        }
    }

    fn on_tick(&self, now: Instant) -> bool {
        let mut state = self.open.lock();
        let Some(open) = &mut *state else { return false };
        if !open.is_paused {
            open.shortage = None;
        }
        // The kernel has accepted the callers, so they would wait for ever.
        if let Some((_, cause)) =
            open.shortage.take_if(|(since, _)| now - *since > self.authenticator.reactor.timeout)
        {
            drop(state);
            (self.authenticator.on_connection)(Err(cause));
            self.close();
            return false;
        }
        open.unproven.retain(|unproven| now < unproven.deadline);
        let was_paused = std::mem::take(&mut open.is_paused);
        if was_paused {
            self.watch(open, true);
        }
        was_paused || !open.unproven.is_empty()
    }
}
