//! The parts of the C ABI of libibverbs and librdmacm that ferry uses, under their C names.
//!
//! A test checks every offset and constant against the headers, which building does not need.
#![allow(non_camel_case_types, dead_code)]

pub use ferry_cabi::zeroed;
use ferry_cabi::{Zeroable, constants, structs};
use std::ffi::{c_char, c_int, c_void};

pub type ibv_pd = c_void;
pub type ibv_srq = c_void;
pub type ibv_cq = c_void;
pub type Gid = [u64; 2];

/// The `wr` of a send request.
#[derive(Clone, Copy)]
#[repr(C)]
pub union RemoteTarget {
    pub rdma: RdmaTarget,
    pub atomic: AtomicTarget,
}

// SAFETY: both members hold only numbers.
unsafe impl Zeroable for RemoteTarget {}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RdmaTarget {
    pub remote_addr: u64,
    pub rkey: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct AtomicTarget {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
}

pub type Post<Q, R> = Option<unsafe extern "C" fn(*mut Q, *mut R, *mut *mut R) -> c_int>;

structs! {
    prefix ibv_device {
        _ops: [usize; 2], node_type: c_int, transport_type: c_int, name: [c_char; 64],
        _a: [c_char; 320], ibdev_path: [c_char; 256],
    }
    whole ibv_context_ops {
        _a: [usize; 11],
        poll_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>,
        req_notify_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>,
        _b: [usize; 7],
        post_srq_recv: Post<ibv_srq, ibv_recv_wr>,
        _c: [usize; 4],
        post_send: Post<ibv_qp, ibv_send_wr>,
        post_recv: Post<ibv_qp, ibv_recv_wr>,
        _d: [usize; 5],
    }
    whole ibv_context {
        device: *mut ibv_device, ops: ibv_context_ops, cmd_fd: c_int, async_fd: c_int,
        num_comp_vectors: c_int, mutex: libc::pthread_mutex_t, abi_compat: usize,
    }
    // It grows at the front, and `sz` says how far.
    suffix verbs_context {
        advise_mr: Option<unsafe extern "C" fn(*mut ibv_pd, c_int, u32, *mut ibv_sge, u32) -> c_int>,
        _a: [usize; 5],
        reg_dm_mr: Option<unsafe extern "C" fn(*mut ibv_pd, *mut ibv_dm, u64, usize, u32) -> *mut ibv_mr>,
        alloc_dm: Option<unsafe extern "C" fn(*mut ibv_context, *mut ibv_alloc_dm_attr) -> *mut ibv_dm>,
        free_dm: Option<unsafe extern "C" fn(*mut ibv_dm) -> c_int>,
        _b: [usize; 17],
        query_device_ex:
            Option<unsafe extern "C" fn(*mut ibv_context, usize, *mut ibv_device_attr_ex, usize) -> c_int>,
        _c: [usize; 11], sz: usize, context: ibv_context,
    }
    whole ibv_device_attr {
        _a: [u64; 12], vendor_id: u32, _b: [u32; 3], max_qp_wr: c_int, _c: [c_int; 4],
        max_cqe: c_int, _d: [c_int; 2], max_qp_rd_atom: c_int, _e: [c_int; 2],
        max_qp_init_rd_atom: c_int, _f: c_int, atomic_cap: c_int, _g: [c_int; 11],
        max_srq: c_int, max_srq_wr: c_int, _h: [u8; 7], phys_port_cnt: u8,
    }
    whole ibv_odp_caps { general_caps: u64, per_transport_caps: [u32; 3] }
    // Providers fill as much as the caller says that it has.
    prefix ibv_device_attr_ex { orig_attr: ibv_device_attr, comp_mask: u32, odp_caps: ibv_odp_caps }
    // The exported `ibv_query_port` writes no further than this, however the structure grows.
    prefix ibv_port_attr {
        state: c_int, max_mtu: u32, active_mtu: u32, gid_tbl_len: c_int, port_cap_flags: u32,
        max_msg_sz: u32, _a: [u32; 2], pkey_tbl_len: u16, lid: u16, sm_lid: u16, _b: [u8; 5],
        active_width: u8, active_speed: u8, phys_state: u8, link_layer: u8, flags: u8, port_cap_flags2: u16,
    }
    whole ibv_gid_entry { gid: Gid, gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32 }
    whole ibv_mr { _a: [usize; 2], addr: usize, length: usize, handle: u32, lkey: u32, rkey: u32 }
    prefix ibv_dm {
        context: *mut ibv_context,
        memcpy_to_dm: Option<unsafe extern "C" fn(*mut ibv_dm, u64, *const u8, usize) -> c_int>,
    }
    whole ibv_alloc_dm_attr { length: usize, log_align_req: u32, comp_mask: u32 }
    prefix ibv_comp_channel { context: *mut ibv_context, fd: c_int }
    whole ibv_srq_attr { max_wr: u32, max_sge: u32, srq_limit: u32 }
    whole ibv_srq_init_attr { srq_context: usize, attr: ibv_srq_attr }
    whole ibv_qp_cap {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32,
    }
    whole ibv_qp_init_attr {
        qp_context: usize, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: *mut ibv_srq,
        cap: ibv_qp_cap, qp_type: c_int, sq_sig_all: c_int,
    }
    prefix ibv_qp { _a: [usize; 6], handle: u32, qp_num: u32 }
    whole ibv_global_route { dgid: Gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8 }
    whole ibv_ah_attr {
        grh: ibv_global_route, dlid: u16, sl: u8, _a: [u8; 2], is_global: u8, port_num: u8,
    }
    whole ibv_qp_attr {
        qp_state: c_int, cur_qp_state: c_int, path_mtu: u32, _a: [u32; 2], rq_psn: u32, sq_psn: u32,
        dest_qp_num: u32, qp_access_flags: u32, cap: ibv_qp_cap, ah_attr: ibv_ah_attr,
        alt_ah_attr: ibv_ah_attr, pkey_index: u16, _b: [u8; 4], max_rd_atomic: u8,
        max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8,
        rnr_retry: u8, _c: [u8; 2], rate_limit: u32,
    }
    whole ibv_sge { addr: u64, length: u32, lkey: u32 }
    whole ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *mut ibv_sge, num_sge: c_int }
    whole ibv_send_wr {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *mut ibv_sge, num_sge: c_int, opcode: u32,
        send_flags: u32, imm_data: u32, wr: RemoteTarget, _a: [u64; 7],
    }
    whole ibv_wc {
        wr_id: u64, status: c_int, opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32,
        qp_num: u32, _a: [u32; 4],
    }
    whole ibv_async_event { element: *mut ibv_qp, event_type: c_int }

    whole rdma_event_channel { fd: c_int }
    prefix rdma_cm_id { verbs: *mut ibv_context, _a: [u64; 42], ps: c_int, port_num: u8 }
    whole rdma_conn_param {
        private_data: *const u8, private_data_len: u8, responder_resources: u8, initiator_depth: u8,
        flow_control: u8, retry_count: u8, rnr_retry_count: u8, srq: u8, qp_num: u32,
    }
    prefix rdma_cm_event {
        id: *mut rdma_cm_id, listen_id: *mut rdma_cm_id, event: c_int, status: c_int,
        param: rdma_conn_param,
    }
}

constants! {
    c_int {
        IBV_TRANSPORT_IB = 0, IBV_PORT_ACTIVE = 4, IBV_ATOMIC_NONE = 0, IBV_QPT_RC = 2,
        IBV_QPS_INIT = 1, IBV_QPS_RTR = 2, IBV_QPS_RTS = 3, IBV_QPS_ERR = 6,
        IBV_WC_SUCCESS = 0, IBV_WC_RETRY_EXC_ERR = 12,
        IBV_QP_STATE = 1, IBV_QP_ACCESS_FLAGS = 1 << 3, IBV_QP_PKEY_INDEX = 1 << 4,
        IBV_QP_PORT = 1 << 5, IBV_QP_AV = 1 << 7, IBV_QP_PATH_MTU = 1 << 8, IBV_QP_TIMEOUT = 1 << 9,
        IBV_QP_RETRY_CNT = 1 << 10, IBV_QP_RNR_RETRY = 1 << 11, IBV_QP_RQ_PSN = 1 << 12,
        IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13, IBV_QP_MIN_RNR_TIMER = 1 << 15, IBV_QP_SQ_PSN = 1 << 16,
        IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17, IBV_QP_DEST_QPN = 1 << 20,
        IBV_EVENT_CQ_ERR = 0, IBV_EVENT_QP_FATAL = 1, IBV_EVENT_QP_REQ_ERR = 2,
        IBV_EVENT_QP_ACCESS_ERR = 3, IBV_EVENT_DEVICE_FATAL = 8, IBV_EVENT_SRQ_ERR = 14,
        IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT = 2,
        RDMA_PS_TCP = 0x106, RDMA_OPTION_ID = 0, RDMA_OPTION_ID_TOS = 0,
        RDMA_CM_EVENT_ADDR_RESOLVED = 0, RDMA_CM_EVENT_ROUTE_RESOLVED = 2,
        RDMA_CM_EVENT_CONNECT_REQUEST = 4, RDMA_CM_EVENT_CONNECT_RESPONSE = 5,
        RDMA_CM_EVENT_ESTABLISHED = 9, RDMA_CM_EVENT_DISCONNECTED = 10, RDMA_CM_EVENT_ADDR_CHANGE = 14,
    }
    u32 {
        IBV_ACCESS_LOCAL_WRITE = 1, IBV_ACCESS_REMOTE_WRITE = 2, IBV_ACCESS_REMOTE_READ = 4,
        IBV_ACCESS_REMOTE_ATOMIC = 8, IBV_ACCESS_ZERO_BASED = 32, IBV_ACCESS_ON_DEMAND = 64,
        IBV_ACCESS_RELAXED_ORDERING = 1 << 20,
        IBV_ODP_SUPPORT = 1, IBV_ODP_SUPPORT_WRITE = 4, IBV_ODP_SUPPORT_READ = 8,
        IBV_ODP_SUPPORT_ATOMIC = 16,
        IBV_WR_RDMA_WRITE = 0, IBV_WR_SEND_WITH_IMM = 3, IBV_WR_RDMA_READ = 4,
        IBV_WR_ATOMIC_CMP_AND_SWP = 5, IBV_WR_ATOMIC_FETCH_AND_ADD = 6,
        IBV_SEND_FENCE = 1, IBV_SEND_SIGNALED = 2, IBV_SEND_INLINE = 8,
        IBV_GID_TYPE_ROCE_V2 = 2,
    }
    u8 { IBV_LINK_LAYER_ETHERNET = 2, IBV_QPF_GRH_REQUIRED = 1 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::mem::offset_of;

    #[test]
    fn offsets_and_constants_match_the_headers() {
        let mut claims = [struct_claims(), constant_claims()].concat();
        for (field, offset) in [
            ("rdma.rkey", offset_of!(ibv_send_wr, wr.rdma.rkey)),
            ("atomic.compare_add", offset_of!(ibv_send_wr, wr.atomic.compare_add)),
            ("atomic.swap", offset_of!(ibv_send_wr, wr.atomic.swap)),
            ("atomic.rkey", offset_of!(ibv_send_wr, wr.atomic.rkey)),
        ] {
            claims.push(format!("offsetof(struct ibv_send_wr, wr.{field}) == {offset}"));
        }
        ferry_cabi::assert_in_c("cc", &["rdma/rdma_cma.h"], claims.into_iter());
    }
}
