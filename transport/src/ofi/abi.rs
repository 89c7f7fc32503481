//! The parts of libfabric's C ABI that ferry uses, under their C names. They are the same from 1.17 to 2.x.
//!
//! A test checks every offset and constant against the headers, which building does not need.
#![allow(non_camel_case_types)]

use libc::iovec;
use std::ffi::{c_char, c_int, c_void};

/// The interface whose behaviour ferry asks for.
pub const API_VERSION: u32 = 1 << 16 | 17;

pub type fi_addr_t = u64;
type Context = *mut c_void;
/// `fi_domain` or `fi_endpoint`, and the like with attributes for an info.
type Open<Attributes, Object> =
    unsafe extern "C" fn(*mut fid, *mut Attributes, *mut *mut Object, Context) -> c_int;
type Post<Message> = unsafe extern "C" fn(*mut fid_ep, *const Message, u64) -> isize;

ferry_cabi::structs! {
    whole fid { fclass: usize, context: Context, ops: *const fi_ops }
    prefix fi_ops {
        size: usize,
        close: Option<unsafe extern "C" fn(*mut fid) -> c_int>,
        bind: Option<unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int>,
        control: Option<unsafe extern "C" fn(*mut fid, c_int, *mut c_int) -> c_int>,
    }
    prefix fid_fabric { fid: fid, ops: *const fi_ops_fabric }
    prefix fi_ops_fabric {
        size: usize, domain: Option<Open<fi_info, fid_domain>>, _unused: [usize; 3],
        trywait: Option<unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int>,
    }
    prefix fid_domain { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr }
    prefix fi_ops_domain {
        size: usize, av_open: Option<Open<fi_av_attr, fid_av>>, cq_open: Option<Open<fi_cq_attr, fid_cq>>,
        endpoint: Option<Open<fi_info, fid_ep>>,
    }
    prefix fi_ops_mr {
        size: usize,
        reg: Option<unsafe extern "C" fn(*mut fid, usize, usize, u64, u64, u64, u64, *mut *mut fid_mr, Context) -> c_int>,
    }
    prefix fid_mr { fid: fid, mem_desc: usize, key: u64 }
    prefix fid_ep { fid: fid, _ops: usize, cm: *const fi_ops_cm, msg: *const fi_ops_msg, rma: *const fi_ops_rma }
    prefix fi_ops_cm {
        size: usize, _setname: usize, getname: Option<unsafe extern "C" fn(*mut fid, *mut u8, *mut usize) -> c_int>,
    }
    prefix fi_ops_msg {
        size: usize, _recv: [usize; 2], recvmsg: Option<Post<fi_msg>>, _send: [usize; 2], sendmsg: Option<Post<fi_msg>>,
    }
    prefix fi_ops_rma {
        size: usize, _read: [usize; 2], readmsg: Option<Post<fi_msg_rma>>,
        _write: [usize; 2], writemsg: Option<Post<fi_msg_rma>>,
    }
    prefix fid_cq { fid: fid, ops: *const fi_ops_cq }
    prefix fi_ops_cq {
        size: usize, read: Option<unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_msg_entry, usize) -> isize>,
        _readfrom: usize, readerr: Option<unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize>,
    }
    prefix fid_av { fid: fid, ops: *const fi_ops_av }
    prefix fi_ops_av {
        size: usize,
        insert: Option<unsafe extern "C" fn(*mut fid_av, *const u8, usize, *mut fi_addr_t, u64, Context) -> c_int>,
        _others: [usize; 2], remove: Option<unsafe extern "C" fn(*mut fid_av, *mut fi_addr_t, usize, u64) -> c_int>,
    }
    whole fi_av_attr { r#type: u32, rx_ctx_bits: c_int, count: usize, _unused: [usize; 3], flags: u64 }
    whole fi_cq_attr { size: usize, flags: u64, format: u32, wait_obj: u32, _unused: [u64; 2] }
    whole fi_cq_msg_entry { op_context: usize, flags: u64, len: usize }
    prefix fi_cq_err_entry {
        op_context: usize, _unused: [u64; 6], err: c_int, prov_errno: c_int, err_data: usize, err_data_size: usize,
    }
    prefix fi_info {
        next: *mut fi_info, caps: u64, mode: u64, addr_format: u32, _addresses: [usize; 5],
        tx_attr: *mut fi_tx_attr, _rx_attr: usize, ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr, fabric_attr: *mut fi_fabric_attr, nic: *const fid_nic,
    }
    prefix fi_tx_attr { caps: u64, mode: u64, op_flags: u64, _unused: [u64; 3], size: usize }
    prefix fi_ep_attr { r#type: u32, protocol: u32, protocol_version: u32, max_msg_size: usize }
    prefix fi_domain_attr {
        _domain: usize, name: *const c_char, threading: u32, control_progress: u32, data_progress: u32, resource_mgmt: u32, av_type: u32,
        mr_mode: u32, mr_key_size: usize,
    }
    prefix fi_fabric_attr { _fabric: usize, name: *const c_char, prov_name: *const c_char }
    prefix fid_nic { fid: fid, _device_attr: usize, bus_attr: *const fi_bus_attr }
    prefix fi_bus_attr { bus_type: u32, attr: fi_pci_attr }
    whole fi_pci_attr { domain_id: u16, bus_id: u8, device_id: u8, function_id: u8 }
    whole fi_msg { msg_iov: *const iovec, desc: *mut usize, iov_count: usize, addr: fi_addr_t, context: usize, data: u64 }
    whole fi_msg_rma {
        msg_iov: *const iovec, desc: *mut usize, iov_count: usize, addr: fi_addr_t, rma_iov: *const fi_rma_iov,
        rma_iov_count: usize, context: usize, data: u64,
    }
    whole fi_rma_iov { addr: u64, len: usize, key: u64 }
    whole fi_context2 { internal: [usize; 8] }
}

ferry_cabi::constants! {
    u64 {
        FI_MSG = 1 << 1, FI_RMA = 1 << 2, FI_READ = 1 << 8, FI_WRITE = 1 << 9, FI_RECV = 1 << 10, FI_SEND = 1 << 11,
        FI_REMOTE_READ = 1 << 12, FI_REMOTE_WRITE = 1 << 13, FI_COMPLETION = 1 << 24, FI_DELIVERY_COMPLETE = 1 << 28,
        FI_LOCAL_COMM = 1 << 51, FI_REMOTE_COMM = 1 << 52, FI_CONTEXT = 1 << 59, FI_CONTEXT2 = 1 << 52,
        FI_ADDR_UNSPEC = u64::MAX,
    }
    u32 {
        FI_MR_BASIC = 1, FI_MR_LOCAL = 1 << 2, FI_MR_VIRT_ADDR = 1 << 4, FI_MR_ALLOCATED = 1 << 5,
        FI_MR_PROV_KEY = 1 << 6, FI_MR_ENDPOINT = 1 << 9,
        FI_EP_RDM = 3, FI_THREAD_SAFE = 1, FI_PROGRESS_MANUAL = 2, FI_RM_ENABLED = 2, FI_WAIT_NONE = 0, FI_WAIT_FD = 3, FI_CQ_FORMAT_MSG = 2,
        FI_BUS_PCI = 1,
    }
    c_int { FI_GETWAIT = 5, FI_ENABLE = 6, FI_EAGAIN = libc::EAGAIN, FI_EINTR = libc::EINTR, FI_EAVAIL = 259, FI_ENOKEY = 266 }
}

#[test]
fn offsets_and_constants_match_the_headers() {
    let headers = ["rdma/fi_cm.h", "rdma/fi_rma.h", "rdma/fi_errno.h"];
    ferry_cabi::assert_in_c("cc", &headers, struct_claims().into_iter().chain(constant_claims()));
}
