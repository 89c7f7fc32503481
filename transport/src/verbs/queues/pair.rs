//! A reliable-connected queue pair, and its way from reset to ready.

use super::completions::{CompletionQueue, Completions};
use super::receives::{SharedReceives, Slots};
use crate::Error;
use crate::verbs::library::abi::*;
use crate::verbs::library::{Owned, checked};
use crate::verbs::memory::Domain;
use crate::verbs::port::Port;
use crate::verbs::port::sizes::Sizes;
use crate::verbs::port::topology::LinkLayer;
use std::ffi::c_int;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use zerocopy::{FromBytes, Immutable, IntoBytes};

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
    /// Work requests that may be outstanding.
    pub depth: u64,
    /// The longest payload that a request can hold.
    pub inline: usize,
    receives: Receives,
    _completions: Arc<CompletionQueue>,
    pub domain: Arc<Domain>,
}

enum Receives {
    Shared(Arc<SharedReceives>),
    Own(Slots),
}

/// What the other end needs to connect without rdma_cm.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PairAddress {
    gid: Gid,
    number: u32,
    first_packet: u32,
    mtu: u32,
    lid: u16,
    reads: u16,
}

impl Port {
    /// How many reads and atomics may be under way on a queue pair, in each direction.
    pub fn reads(&self) -> u8 {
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
    /// `inline` is a wish. Some devices fail if they cannot meet it, and others grant less.
    pub fn new(
        domain: &Arc<Domain>,
        completions: &Completions,
        shared: Option<&Arc<SharedReceives>>,
        inline: usize,
    ) -> crate::Result<Self> {
        let Sizes { depth, own_slots, .. } = domain.sizes;
        let (shared_slots, own_slots) = shared.map_or((0, own_slots), |it| (it.slots.count, 0));
        let failure = || Error::pinning("make a queue pair");
        let completions = completions.share(shared_slots, depth + own_slots).map_err(failure())?;
        let mut request = ibv_qp_init_attr {
            send_cq: completions.raw.raw,
            recv_cq: completions.raw.raw,
            srq: shared.map_or(std::ptr::null_mut(), |shared| shared.raw.raw),
            cap: ibv_qp_cap {
                max_send_wr: depth as u32,
                max_recv_wr: own_slots as u32,
                max_send_sge: 1,
                max_recv_sge: shared.is_none().into(),
                max_inline_data: inline as u32,
            },
            qp_type: IBV_QPT_RC,
            ..zeroed()
        };
        // SAFETY: the domain and the queues are live, and are dropped after the pair.
        let raw = unsafe {
            let raw = (domain.verbs.ibv_create_qp)(domain.raw.raw, &mut request);
            Owned::new(raw, domain.verbs.ibv_destroy_qp).map_err(failure())?
        };
        let granted = |asked: usize, granted: u32| asked.min(granted as usize);
        let receives = match shared {
            Some(shared) => Receives::Shared(shared.clone()),
            None => Receives::Own(Slots::new(domain, granted(own_slots, request.cap.max_recv_wr))?),
        };
        Ok(Self {
            raw,
            depth: granted(depth, request.cap.max_send_wr) as u64,
            inline: granted(MAX_INLINE, request.cap.max_inline_data),
            receives,
            _completions: completions,
            domain: domain.clone(),
        })
    }

    pub fn slots(&self) -> &Slots {
        match &self.receives {
            Receives::Shared(shared) => &shared.slots,
            Receives::Own(slots) => slots,
        }
    }

    /// Hands the slot of a receive's id back to the device, unless the slots are shared.
    pub fn post_own_receive(&self, id: u64) -> io::Result<()> {
        let Receives::Own(slots) = &self.receives else { return Ok(()) };
        // SAFETY: the pair is dropped first. A slot is read only between its completion and this.
        unsafe { slots.post(id, self.raw.raw, self.domain.port.context.ops.post_recv) }
    }

    pub fn number(&self) -> u32 {
        self.raw.qp_num
    }

    pub fn address(&self, random: u32) -> PairAddress {
        let port = &self.domain.port;
        PairAddress {
            gid: port.gid.gid,
            number: self.number(),
            first_packet: random % (1 << 24),
            mtu: port.attributes.active_mtu,
            lid: port.attributes.lid,
            reads: port.reads().into(),
        }
    }

    /// Makes it ready to talk to the pair at `theirs`, which has been told `own`.
    pub fn connect(
        &self,
        own: &PairAddress,
        theirs: &PairAddress,
        timeout: Duration,
    ) -> io::Result<()> {
        let port = &self.domain.port;
        let is_global = port.fabric() == LinkLayer::Roce
            || port.attributes.flags & IBV_QPF_GRH_REQUIRED != 0
            || own.gid[0] != theirs.gid[0];
        let grh = ibv_global_route {
            dgid: theirs.gid,
            sgid_index: port.gid.gid_index as u8,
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
            let (mut path, mask) = path(qp_state)?;
            self.domain.port.policy.apply(&mut path);
            let attributes = ibv_qp_attr {
                qp_state,
                qp_access_flags: self.domain.remote_access(),
                min_rnr_timer: NOT_READY_PAUSE,
                timeout: acknowledgement_timeout(timeout),
                retry_cnt: RETRIES,
                rnr_retry: NOT_READY_RETRIES,
                ..path
            };
            self.modify(attributes, mask | policy)?;
            if let (IBV_QPS_INIT, Receives::Own(slots)) = (qp_state, &self.receives) {
                slots.ids().try_for_each(|id| self.post_own_receive(id))?;
            }
        }
        Ok(())
    }

    /// After this the device starts no further work for it.
    pub fn halt(&self) {
        // It fails only for a device that has stopped altogether.
        let _ = self.modify(ibv_qp_attr { qp_state: IBV_QPS_ERR, ..zeroed() }, 0);
    }

    fn modify(&self, mut attributes: ibv_qp_attr, mask: c_int) -> io::Result<()> {
        let modify = self.domain.verbs.ibv_modify_qp;
        // SAFETY: the pair is live.
        checked(unsafe { modify(self.raw.raw, &mut attributes, mask | IBV_QP_STATE) })
    }

    /// # Safety
    /// The chain must be well formed, and its memory stay registered until it completes.
    pub unsafe fn post(&self, first: *mut ibv_send_wr) -> io::Result<()> {
        let post = self.domain.port.context.ops.post_send.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the pair is live, and the chain is well formed.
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
