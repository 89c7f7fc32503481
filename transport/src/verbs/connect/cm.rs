//! The steps of an rdma_cm identifier, from its address to its connection.
//!
//! rdma_cm only finds the path and carries the handshake. The queue pair is ferry's, on ferry's
//! device context, so that both connection managers share one protection domain.

use super::lane::OpenConnection;
use crate::verbs::cm_channel::Id;
use crate::verbs::device::Device;
use crate::verbs::library::abi::*;
use crate::verbs::library::checked;
use crate::verbs::port::{Port, name_of};
use crate::verbs::queues::pair::{NOT_READY_RETRIES, RETRIES};
use socket2::SockAddr;
use std::net::{IpAddr, SocketAddr};
use std::{io, ptr};

const RESOLVE_MILLISECONDS: i32 = 2000;

impl Id {
    /// Its events carry `token`.
    pub fn new(device: &Device, token: u64) -> io::Result<Self> {
        let channel = &device.cm_channel().ok_or(io::ErrorKind::Unsupported)?;
        let (cm, mut raw, class) =
            (channel.cm, ptr::null_mut(), device.port().policy.traffic_class);
        // SAFETY: the channel is live, and the option is one byte.
        unsafe {
            checked((cm.rdma_create_id)(channel.raw.raw, &mut raw, 0, RDMA_PS_TCP))?;
            let id = Self::adopt(channel, raw)?;
            id.with_inbox(|inbox| inbox.token = Some(token));
            // On RoCE the route's priority follows from it. A listener passes it on to its callers' ids.
            checked((cm.rdma_set_option)(raw, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &class, 1))?;
            Ok(id)
        }
    }

    /// Listens on a free port, if `ip` belongs to `port`.
    pub fn listen(&self, ip: IpAddr, port: &Port) -> io::Result<SocketAddr> {
        let (cm, address) = (self.channel.cm, SockAddr::from(SocketAddr::new(ip, 0)));
        // SAFETY: the identifier is live, and the address is whole.
        unsafe {
            checked((cm.rdma_bind_addr)(self.raw.raw, address.as_ptr().cast()))?;
            self.check_port(port)?;
            checked((cm.rdma_listen)(self.raw.raw, 0))?;
            Ok(SocketAddr::new(ip, u16::from_be((cm.rdma_get_src_port)(self.raw.raw))))
        }
    }

    /// Fails unless the address or the route has led to `port`.
    pub fn check_port(&self, port: &Port) -> io::Result<()> {
        // SAFETY: the context is null or one that the library keeps open, with its device.
        let name = unsafe { self.raw.verbs.as_ref().map(|context| name_of(&*context.device)) };
        let is_right = name.as_ref() == Some(&port.device_name) && self.raw.port_num == port.number;
        let why = || io::Error::other(format!("the route is not through {}", port.device_name));
        is_right.then_some(()).ok_or_else(why)
    }

    pub fn resolve_address(&self, from: Option<IpAddr>, to: SocketAddr) -> io::Result<()> {
        let (from, to) =
            (from.map(|ip| SockAddr::from(SocketAddr::new(ip, 0))), SockAddr::from(to));
        let from = from.as_ref().map_or(ptr::null(), |from| from.as_ptr().cast());
        let resolve = self.channel.cm.rdma_resolve_addr;
        // SAFETY: the identifier is live, and the addresses are whole.
        checked(unsafe { resolve(self.raw.raw, from, to.as_ptr().cast(), RESOLVE_MILLISECONDS) })
    }

    pub fn resolve_route(&self) -> io::Result<()> {
        // SAFETY: the identifier is live.
        checked(unsafe { (self.channel.cm.rdma_resolve_route)(self.raw.raw, RESOLVE_MILLISECONDS) })
    }

    /// `data` may be up to 56 bytes.
    pub fn connect(&self, open: &OpenConnection, data: &[u8]) -> io::Result<()> {
        // SAFETY: the identifier is live, and the call copies the data.
        checked(unsafe {
            (self.channel.cm.rdma_connect)(self.raw.raw, &mut parameters(open, data))
        })
    }

    /// Follows the response.
    pub fn establish(&self, open: &OpenConnection) -> io::Result<()> {
        self.make_ready(open)?;
        // SAFETY: the identifier is live.
        checked(unsafe { (self.channel.cm.rdma_establish)(self.raw.raw) })
    }

    /// Follows the request.
    pub fn accept(&self, open: &OpenConnection, data: &[u8]) -> io::Result<()> {
        let mut parameters = parameters(open, data);
        (parameters.responder_resources, parameters.initiator_depth) = self.make_ready(open)?;
        // SAFETY: the identifier is live, and the call copies the data.
        checked(unsafe { (self.channel.cm.rdma_accept)(self.raw.raw, &mut parameters) })
    }

    /// Returns how many reads may be under way towards this side, and from it.
    fn make_ready(&self, open: &OpenConnection) -> io::Result<(u8, u8)> {
        let most = open.device.port().reads();
        let path = |qp_state| {
            let (mut path, mut mask) = (ibv_qp_attr { qp_state, ..zeroed() }, 0);
            // SAFETY: the identifier is live.
            checked(unsafe {
                (self.channel.cm.rdma_init_qp_attr)(self.raw.raw, &mut path, &mut mask)
            })?;
            path.max_dest_rd_atomic = path.max_dest_rd_atomic.min(most);
            path.max_rd_atomic = path.max_rd_atomic.min(most);
            Ok((path, mask))
        };
        open.connection.make_ready(|pair| pair.make_ready(open.reactor.timeout, path))?;
        Ok((path(IBV_QPS_RTR)?.0.max_dest_rd_atomic, path(IBV_QPS_RTS)?.0.max_rd_atomic))
    }
}

fn parameters(open: &OpenConnection, data: &[u8]) -> rdma_conn_param {
    let reads = open.device.port().reads();
    rdma_conn_param {
        private_data: data.as_ptr(),
        private_data_len: data.len() as u8,
        responder_resources: reads,
        initiator_depth: reads,
        flow_control: 0,
        retry_count: RETRIES,
        rnr_retry_count: NOT_READY_RETRIES,
        srq: open.device.receives.is_some().into(),
        qp_num: open.connection.number,
    }
}
