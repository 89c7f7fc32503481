//! A TCP connection, as a data lane and as evidence that the peer's host is there.

use super::drain::Drain;
use super::reactor::{READ, Reactor};
use crate::endpoint::{End, Interest, Lane, Route};
use socket2::{Socket, TcpKeepalive};
use std::io::{self, IoSlice, Read};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

/// A non-blocking socket in the reactor's set. The connection manager and the data lane share it.
pub struct Connection {
    pub socket: Socket,
    pub reactor: Arc<Reactor>,
    pub timeout: Duration,
}

impl Connection {
    pub fn new(
        socket: Socket,
        reactor: Arc<Reactor>,
        route: &Route,
        interest: Interest,
        timeout: Duration,
    ) -> io::Result<Arc<Self>> {
        // Probes are answered by the peer's kernel, so a process that is only slow passes them.
        const PROBES: u32 = 3;
        let interval =
            Duration::from_secs((timeout / (PROBES + 1)).as_secs().clamp(1, i16::MAX as u64));
        socket.set_tcp_keepalive(
            &TcpKeepalive::new().with_time(interval).with_interval(interval).with_retries(PROBES),
        )?;
        socket.set_tcp_nodelay(true)?;
        avoid_pacing(&socket);
        socket.set_nonblocking(true)?;
        reactor.add(&socket, route, interest)?;
        Ok(Arc::new(Self { socket, reactor, timeout }))
    }

    /// For a greeting, which always fits an unused socket.
    pub fn send_whole(&self, bytes: &[u8]) -> io::Result<()> {
        match self.socket.send_with_flags(bytes, libc::MSG_NOSIGNAL)? {
            sent if sent == bytes.len() => Ok(()),
            _ => Err(io::ErrorKind::WriteZero.into()),
        }
    }

    /// Fails if the peer's host has ignored data for too long; keepalive covers only idle sockets.
    /// Returns whether data is outstanding.
    ///
    /// `TCP_USER_TIMEOUT` would also fail a peer that is alive but does not read.
    pub fn check(&self) -> Result<bool, End> {
        let fd = self.socket.as_raw_fd();
        // SAFETY: zeros are a valid `tcp_info`, and each call writes within the room it is given.
        let (info, outstanding) = unsafe {
            let (mut info, mut outstanding): (libc::tcp_info, libc::c_int) =
                (std::mem::zeroed(), 0);
            let mut room = size_of_val(&info) as libc::socklen_t;
            if libc::getsockopt(
                fd,
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut info).cast(),
                &mut room,
            ) != 0
                || libc::ioctl(fd, libc::TIOCOUTQ, &raw mut outstanding) != 0
            {
                return Err(io::Error::last_os_error().into());
            }
            (info, outstanding)
        };
        let silence = Duration::from_millis(info.tcpi_last_ack_recv.into());
        if info.tcpi_retransmits.max(info.tcpi_probes) >= 2 && silence > self.timeout {
            return Err(End::Failed(format!(
                "its host has not answered for {} s",
                self.timeout.as_secs()
            )));
        }
        Ok(outstanding > 0)
    }
}

/// BBR takes the pauses between transfers for a slow path, and spreads the next transfer out to
/// match. Reno is open to every user.
fn avoid_pacing(socket: &Socket) {
    if socket.tcp_congestion().is_ok_and(|name| name.starts_with(b"bbr")) {
        // It fails where the route is locked to BBR, which is for the administrator to say.
        let _ = socket.set_tcp_congestion(b"reno");
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.reactor.remove(&self.socket);
        // A forked child would keep the connection open. It fails only if that is gone anyway.
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}

pub struct TcpLane {
    connection: Arc<Connection>,
    token: u64,
    interest: Interest,
}

impl TcpLane {
    /// The connection must be watched for reading, under `route`.
    pub fn boxed(connection: Arc<Connection>, route: &Route) -> Box<dyn Lane> {
        Box::new(Self { connection, token: route.token(), interest: READ })
    }
}

impl Lane for TcpLane {
    fn write(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        self.connection.reactor.stir();
        self.connection.socket.send_vectored_with_flags(parts, libc::MSG_NOSIGNAL)
    }

    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let bytes = (&self.connection.socket).read(room)?;
        self.connection.reactor.favourite.note_read(self.token);
        Ok(bytes)
    }

    fn watch(&mut self, interest: Interest) -> io::Result<()> {
        if std::mem::replace(&mut self.interest, interest) == interest {
            return Ok(());
        }
        self.connection.reactor.change(&self.connection.socket, self.token, interest)
    }

    fn discard(self: Box<Self>) {
        Drain::start(self.connection);
    }
}
