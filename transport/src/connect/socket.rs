//! A TCP connection, which is also the evidence that the peer's host is there.

use super::reactor::Reactor;
use crate::stream::{End, Interest};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, TcpKeepalive, Type};
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

pub fn new_socket(address: SocketAddr) -> io::Result<Socket> {
    with_descriptor(|| Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None))
}

/// If `open` meets the soft limit on descriptors, raises that to the hard one and tries again. Not
/// sooner, since a program that uses `select` needs its descriptors below 1,024.
pub fn with_descriptor<T>(open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    open().or_else(|error| {
        if error.raw_os_error() != Some(libc::EMFILE) {
            return Err(error);
        }
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).or(Err(error))?;
        open()
    })
}

/// A non-blocking socket in the reactor's set. The connection manager and the data lane share it.
pub struct WatchedSocket {
    pub socket: Socket,
    pub reactor: Arc<Reactor>,
}

impl WatchedSocket {
    pub fn new(
        socket: Socket,
        reactor: Arc<Reactor>,
        token: u64,
        interest: Interest,
    ) -> io::Result<Arc<Self>> {
        // Probes are answered by the peer's kernel, so a process that is only slow passes them.
        const PROBES: u32 = 3;
        let interval = Duration::from_secs(
            (reactor.timeout / (PROBES + 1)).as_secs().clamp(1, i16::MAX as u64),
        );
        socket.set_tcp_keepalive(
            &TcpKeepalive::new().with_time(interval).with_interval(interval).with_retries(PROBES),
        )?;
        socket.set_tcp_nodelay(true)?;
        avoid_pacing(&socket);
        socket.set_nonblocking(true)?;
        reactor.add(&socket, token, interest)?;
        Ok(Arc::new(Self { socket, reactor }))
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
            let at = (&raw mut info).cast();
            if libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, at, &mut room) != 0
                || libc::ioctl(fd, libc::TIOCOUTQ, &raw mut outstanding) != 0
            {
                return Err(io::Error::last_os_error().into());
            }
            (info, outstanding)
        };
        let silence = Duration::from_millis(info.tcpi_last_ack_recv.into());
        if info.tcpi_retransmits.max(info.tcpi_probes) >= 2 && silence > self.reactor.timeout {
            return Err(End::Failed(format!(
                "its host has not answered for {} s",
                self.reactor.timeout.as_secs()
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

impl Drop for WatchedSocket {
    fn drop(&mut self) {
        self.reactor.remove(&self.socket);
        // A forked child would keep the connection open. It fails only if that is gone anyway.
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}
