//! An rdma_cm identifier, with an event channel of its own.
//!
//! rdma_cm only finds the path and carries the handshake. The queue pair is ferry's, on ferry's
//! device context, so that both connection managers share one protection domain.

use super::abi::*;
use super::connection::Connection;
use super::library::{Owned, RdmaCm, checked, describe};
use super::port::{Port, name_of};
use super::queue_pair::{NOT_READY_RETRIES, RETRIES};
use socket2::SockAddr;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::time::Duration;

const RESOLVE_MILLISECONDS: i32 = 2000;

pub struct Id {
    raw: Owned<rdma_cm_id>,
    channel: Owned<rdma_event_channel, ()>,
    cm: &'static RdmaCm,
}

pub enum Event {
    AddressResolved,
    RouteResolved,
    /// For a listener: a new identifier, and the caller's private data.
    Request(Id, Vec<u8>),
    /// The listener's private data.
    Response(Vec<u8>),
}

impl Id {
    pub fn new() -> io::Result<Self> {
        let cm = RdmaCm::load().map_err(io::Error::other)?;
        let (channel, mut raw) = (Self::channel(cm)?, ptr::null_mut());
        // SAFETY: the channel is live, and is dropped after the identifier.
        unsafe {
            checked((cm.rdma_create_id)(channel.raw, &mut raw, 0, RDMA_PS_TCP))?;
            Ok(Self { raw: Owned::new(raw, cm.rdma_destroy_id)?, channel, cm })
        }
    }

    fn channel(cm: &RdmaCm) -> io::Result<Owned<rdma_event_channel, ()>> {
        // SAFETY: the channel is new, and keeps its descriptor open.
        unsafe {
            let channel =
                Owned::new((cm.rdma_create_event_channel)(), cm.rdma_destroy_event_channel)?;
            rustix::io::ioctl_fionbio(BorrowedFd::borrow_raw(channel.fd), true)?;
            Ok(channel)
        }
    }

    /// Listens on a free port, if `ip` belongs to `port`.
    pub fn listen(ip: IpAddr, port: &Port) -> io::Result<(Self, SocketAddr)> {
        let (id, address) = (Self::new()?, SockAddr::from(SocketAddr::new(ip, 0)));
        // SAFETY: the identifier is live, and the address is whole.
        unsafe {
            checked((id.cm.rdma_bind_addr)(id.raw.raw, address.as_ptr().cast()))?;
            id.check_port(port)?;
            checked((id.cm.rdma_listen)(id.raw.raw, 0))?;
            let number = u16::from_be((id.cm.rdma_get_src_port)(id.raw.raw));
            Ok((id, SocketAddr::new(ip, number)))
        }
    }

    /// Fails unless the address or the route has led to `port`.
    pub fn check_port(&self, port: &Port) -> io::Result<()> {
        // SAFETY: the context is null or one that the library keeps open, with its device.
        let name = unsafe { self.raw.verbs.as_ref().map(|context| name_of(&*context.device)) };
        match name.as_ref() == Some(&port.device_name) && self.raw.port_num == port.number {
            true => Ok(()),
            false => {
                Err(io::Error::other(format!("the route is not through {}", port.device_name)))
            }
        }
    }

    pub fn resolve_address(&self, from: Option<IpAddr>, to: SocketAddr) -> io::Result<()> {
        let (from, to) =
            (from.map(|ip| SockAddr::from(SocketAddr::new(ip, 0))), SockAddr::from(to));
        let from = from.as_ref().map_or(ptr::null(), |from| from.as_ptr().cast());
        // SAFETY: the identifier is live, and the addresses are whole.
        checked(unsafe {
            (self.cm.rdma_resolve_addr)(
                self.raw.raw,
                from,
                to.as_ptr().cast(),
                RESOLVE_MILLISECONDS,
            )
        })
    }

    pub fn resolve_route(&self) -> io::Result<()> {
        // SAFETY: the identifier is live.
        checked(unsafe { (self.cm.rdma_resolve_route)(self.raw.raw, RESOLVE_MILLISECONDS) })
    }

    /// `data` may be up to 56 bytes.
    pub fn connect(&self, connection: &Connection, data: &[u8]) -> io::Result<()> {
        // SAFETY: the identifier is live, and the call copies the data.
        checked(unsafe { (self.cm.rdma_connect)(self.raw.raw, &mut parameters(connection, data)) })
    }

    /// Follows [`Event::Response`].
    pub fn establish(&self, connection: &Connection, timeout: Duration) -> io::Result<()> {
        self.make_ready(connection, timeout)?;
        // SAFETY: the identifier is live.
        checked(unsafe { (self.cm.rdma_establish)(self.raw.raw) })
    }

    /// Follows [`Event::Request`].
    pub fn accept(
        &self,
        connection: &Connection,
        data: &[u8],
        timeout: Duration,
    ) -> io::Result<()> {
        let mut parameters = parameters(connection, data);
        (parameters.responder_resources, parameters.initiator_depth) =
            self.make_ready(connection, timeout)?;
        // SAFETY: the identifier is live, and the call copies the data.
        checked(unsafe { (self.cm.rdma_accept)(self.raw.raw, &mut parameters) })
    }

    /// Returns how many reads may be under way towards this side, and from it.
    fn make_ready(&self, connection: &Connection, timeout: Duration) -> io::Result<(u8, u8)> {
        let most = connection.domain.port.reads();
        let path = |qp_state| {
            let (mut path, mut mask) = (ibv_qp_attr { qp_state, ..zeroed() }, 0);
            // SAFETY: the identifier is live.
            checked(unsafe { (self.cm.rdma_init_qp_attr)(self.raw.raw, &mut path, &mut mask) })?;
            path.max_dest_rd_atomic = path.max_dest_rd_atomic.min(most);
            path.max_rd_atomic = path.max_rd_atomic.min(most);
            Ok((path, mask))
        };
        connection.make_ready(|pair| pair.make_ready(timeout, path))?;
        Ok((path(IBV_QPS_RTR)?.0.max_dest_rd_atomic, path(IBV_QPS_RTS)?.0.max_rd_atomic))
    }

    /// The next event that calls for something. One that ends the attempt or the connection is an error.
    pub fn next_event(&self) -> io::Result<Option<Event>> {
        loop {
            let mut raw = ptr::null_mut();
            // SAFETY: the channel is live. An event and its data are valid until it is acknowledged.
            let (event, data) = unsafe {
                match checked((self.cm.rdma_get_cm_event)(self.channel.raw, &mut raw)) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                    outcome => outcome?,
                }
                let event = *raw;
                let rdma_conn_param { private_data, private_data_len, .. } = event.param;
                let data = ptr::slice_from_raw_parts(private_data, private_data_len.into());
                let data = data.as_ref().unwrap_or_default().to_vec();
                (self.cm.rdma_ack_cm_event)(raw);
                (event, data)
            };
            return Ok(Some(match event.event {
                RDMA_CM_EVENT_ADDR_RESOLVED => Event::AddressResolved,
                RDMA_CM_EVENT_ROUTE_RESOLVED => Event::RouteResolved,
                RDMA_CM_EVENT_CONNECT_RESPONSE => Event::Response(data),
                // SAFETY: such an event hands over a new identifier. Destroying it refuses the caller.
                RDMA_CM_EVENT_CONNECT_REQUEST => match unsafe { self.adopt(event.id) } {
                    Ok(id) => Event::Request(id, data),
                    Err(_) => continue,
                },
                RDMA_CM_EVENT_ESTABLISHED | RDMA_CM_EVENT_ADDR_CHANGE => continue,
                // Of a caller that gave up before it was adopted.
                _ if event.id != self.raw.raw => continue,
                RDMA_CM_EVENT_DISCONNECTED => {
                    return Err(io::Error::other("the peer closed the connection"));
                }
                other => return Err(io::Error::other(describe(self.cm.rdma_event_str, other))),
            }));
        }
    }

    /// # Safety
    /// `raw` must be a new identifier, with no event unacknowledged.
    unsafe fn adopt(&self, raw: *mut rdma_cm_id) -> io::Result<Self> {
        // SAFETY: passed on.
        unsafe {
            let (raw, channel) =
                (Owned::new(raw, self.cm.rdma_destroy_id)?, Self::channel(self.cm)?);
            checked((self.cm.rdma_migrate_id)(raw.raw, channel.raw))?;
            Ok(Self { raw, channel, cm: self.cm })
        }
    }
}

impl AsFd for Id {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps it open.
        unsafe { BorrowedFd::borrow_raw(self.channel.fd) }
    }
}

fn parameters(connection: &Connection, data: &[u8]) -> rdma_conn_param {
    let reads = connection.domain.port.reads();
    rdma_conn_param {
        private_data: data.as_ptr(),
        private_data_len: data.len() as u8,
        responder_resources: reads,
        initiator_depth: reads,
        flow_control: 0,
        retry_count: RETRIES,
        rnr_retry_count: NOT_READY_RETRIES,
        srq: 1,
        qp_num: connection.number,
    }
}
