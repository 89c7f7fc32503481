//! A reliable-connected queue pair, and its way from reset to ready.

use super::abi::*;
use super::library::{Owned, checked};
use super::port::{Fabric, Port};
use super::queues::Queues;
use std::ffi::c_int;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Work requests that may be outstanding.
pub const DEPTH: usize = 256;
/// With its headers, such a write fills four of a ConnectX's 64-byte blocks.
pub const MAX_INLINE: usize = 220;
/// Soft-RoCE takes 7 for "for ever".
pub const RETRIES: u8 = 6;
/// "For ever": a peer with no receive slot left is slow, not lost.
pub const NOT_READY_RETRIES: u8 = 7;
/// 0.64 ms.
const NOT_READY_PAUSE: u8 = 12;

pub struct QueuePair {
    raw: Owned<ibv_qp>,
    /// The longest payload that a request can hold.
    pub inline: usize,
    pub can_fence: bool,
    queues: Arc<Queues>,
}

/// What the other end needs to connect without rdma_cm.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Address {
    gid: Gid,
    number: u32,
    first_packet: u32,
    mtu: u32,
    lid: u16,
    reads: u16,
}

impl Port {
    /// How many reads and atomics may be under way on a queue pair, in each direction.
    pub(super) fn reads(&self) -> u8 {
        self.limits.max_qp_rd_atom.min(self.limits.max_qp_init_rd_atom).min(16) as u8
    }
}

/// The exponent of the wait for an acknowledgement, in units of 4.096 µs. All tries fit `timeout`,
/// and none takes much over a second, since that is what a lost last packet costs.
fn acknowledgement_timeout(timeout: Duration) -> u8 {
    let units = timeout.as_nanos() / u128::from(RETRIES + 1) / 4096;
    units.max(1).ilog2().min(18) as u8
}

impl QueuePair {
    /// `inline` is a wish, and fails if the device cannot meet it.
    pub fn new(queues: &Arc<Queues>, inline: usize) -> io::Result<Self> {
        let (completions, domain) = (queues.completions.raw, &queues.domain);
        let mut request = ibv_qp_init_attr {
            send_cq: completions,
            recv_cq: completions,
            srq: queues.receives.raw,
            cap: ibv_qp_cap {
                max_send_wr: DEPTH as u32,
                max_send_sge: 1,
                max_inline_data: inline as u32,
                ..zeroed()
            },
            qp_type: IBV_QPT_RC,
            ..zeroed()
        };
        // SAFETY: the domain and the queues are live, and are dropped after the pair.
        let raw = unsafe {
            let raw = (domain.verbs.ibv_create_qp)(domain.raw.raw, &mut request);
            Owned::new(raw, domain.verbs.ibv_destroy_qp)?
        };
        Ok(Self { raw, inline, can_fence: domain.port.can_fence(), queues: queues.clone() })
    }

    pub fn number(&self) -> u32 {
        self.raw.qp_num
    }

    pub fn address(&self, random: u32) -> Address {
        let port = &self.queues.domain.port;
        Address {
            gid: port.gid.gid,
            number: self.number(),
            first_packet: random % (1 << 24),
            mtu: port.attributes.active_mtu,
            lid: port.attributes.lid,
            reads: port.reads().into(),
        }
    }

    /// Makes it ready to talk to the pair at `theirs`, which has been told `own`.
    pub fn connect(&self, own: &Address, theirs: &Address, timeout: Duration) -> io::Result<()> {
        let port = &self.queues.domain.port;
        let is_global = port.fabric() == Fabric::Roce
            || port.attributes.flags & IBV_QPF_GRH_REQUIRED != 0
            || own.gid[0] != theirs.gid[0];
        let grh = ibv_global_route {
            dgid: theirs.gid,
            sgid_index: port.gid_index(),
            hop_limit: 64,
            ..zeroed()
        };
        let (dlid, port_num, reads) = (theirs.lid, port.number, own.reads.min(theirs.reads) as u8);
        let path = ibv_qp_attr {
            path_mtu: own.mtu.min(theirs.mtu),
            rq_psn: theirs.first_packet,
            sq_psn: own.first_packet,
            dest_qp_num: theirs.number,
            ah_attr: ibv_ah_attr { grh, dlid, is_global: is_global.into(), port_num, ..zeroed() },
            max_rd_atomic: reads,
            max_dest_rd_atomic: reads,
            port_num,
            ..zeroed()
        };
        self.make_ready(timeout, |state| {
            let mask = match state {
                IBV_QPS_INIT => IBV_QP_PKEY_INDEX | IBV_QP_PORT,
                IBV_QPS_RTR => {
                    IBV_QP_AV
                        | IBV_QP_PATH_MTU
                        | IBV_QP_DEST_QPN
                        | IBV_QP_RQ_PSN
                        | IBV_QP_MAX_DEST_RD_ATOMIC
                }
                _ => IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
            };
            Ok((path, mask))
        })
    }

    /// Goes through the three states, with the attributes of the `path` for each and ferry's timers.
    pub fn make_ready(
        &self,
        timeout: Duration,
        path: impl Fn(c_int) -> io::Result<(ibv_qp_attr, c_int)>,
    ) -> io::Result<()> {
        for (qp_state, policy) in [
            (IBV_QPS_INIT, IBV_QP_ACCESS_FLAGS),
            (IBV_QPS_RTR, IBV_QP_MIN_RNR_TIMER),
            (IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY),
        ] {
            let (path, mask) = path(qp_state)?;
            let attributes = ibv_qp_attr {
                qp_state,
                qp_access_flags: self.queues.domain.remote_access(),
                min_rnr_timer: NOT_READY_PAUSE,
                timeout: acknowledgement_timeout(timeout),
                retry_cnt: RETRIES,
                rnr_retry: NOT_READY_RETRIES,
                ..path
            };
            self.modify(attributes, mask | policy)?;
        }
        Ok(())
    }

    /// After this the device starts no further work for it.
    pub fn halt(&self) {
        // It fails only for a device that has stopped altogether.
        let _ = self.modify(ibv_qp_attr { qp_state: IBV_QPS_ERR, ..zeroed() }, 0);
    }

    fn modify(&self, mut attributes: ibv_qp_attr, mask: c_int) -> io::Result<()> {
        let modify = self.queues.domain.verbs.ibv_modify_qp;
        // SAFETY: the pair is live.
        checked(unsafe { modify(self.raw.raw, &mut attributes, mask | IBV_QP_STATE) })
    }

    /// # Safety
    /// The chain must be well formed, and its memory stay registered until it completes.
    pub unsafe fn post(&self, first: *mut ibv_send_wr) -> io::Result<()> {
        let post =
            self.queues.domain.port.context.ops.post_send.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: passed on.
        checked(unsafe { post(self.raw.raw, first, &mut std::ptr::null_mut()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_tries_fit_the_timeout_and_one_takes_about_a_second_at_most() {
        let timeouts = [1, 2, 60, 86_400].map(Duration::from_secs).map(acknowledgement_timeout);
        assert_eq!(timeouts, [15, 16, 18, 18]);
    }
}
