//! libibverbs and librdmacm, loaded when first needed, so that the plugin loads without them.

pub mod abi;

use crate::{Error, Result};
use abi::*;
use ferry_cabi::{Library, RTLD_GLOBAL, RTLD_LAZY, symbols};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::sync::LazyLock;

/// The symbols are found as the dynamic linker would find them, so that tools which interpose on the
/// library work. It stays loaded.
macro_rules! library {
    ($library:ident = $file:literal $calls:tt) => {
        symbols! { $library $calls }

        impl $library {
            pub fn load() -> Result<&'static Self> {
                static LOADED: LazyLock<Result<$library, String>> = LazyLock::new(|| {
                    // SAFETY: both libraries' initialisers may run at any time.
                    let opened = unsafe { Library::open(Some($file), RTLD_LAZY | RTLD_GLOBAL) };
                    opened.map_err(|error| error.to_string())?.into_raw();
                    $library::resolve(|name| ferry_cabi::find(&Library::this(), name)).map_err(
                        |name| format!("{:?} lacks {name}; rdma-core 32 or later has it", $file),
                    )
                });
                LOADED.as_ref().map_err(|why| Error::NoDevice(why.clone()))
            }
        }
    };
}

library! { Verbs = "libibverbs.so.1" {
    ibv_fork_init() -> c_int;
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr(*mut ibv_pd, usize, usize, u32) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, usize, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut usize) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, u32);
    ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    ibv_destroy_srq(*mut ibv_srq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_event_type_str(c_int) -> *const c_char;
    ibv_wc_status_str(c_int) -> *const c_char;
}}

library! { RdmaCm = "librdmacm.so.1" {
    rdma_create_event_channel() -> *mut rdma_event_channel;
    rdma_destroy_event_channel(*mut rdma_event_channel);
    rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, usize, c_int) -> c_int;
    rdma_set_option(*mut rdma_cm_id, c_int, c_int, *const u8, usize) -> c_int;
    rdma_destroy_id(*mut rdma_cm_id) -> c_int;
    rdma_bind_addr(*mut rdma_cm_id, *const c_void) -> c_int;
    rdma_get_src_port(*mut rdma_cm_id) -> u16;
    rdma_listen(*mut rdma_cm_id, c_int) -> c_int;
    rdma_resolve_addr(*mut rdma_cm_id, *const c_void, *const c_void, c_int) -> c_int;
    rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
    rdma_init_qp_attr(*mut rdma_cm_id, *mut ibv_qp_attr, *mut c_int) -> c_int;
    rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
    rdma_accept(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
    rdma_establish(*mut rdma_cm_id) -> c_int;
    rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
    rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
    rdma_event_str(c_int) -> *const c_char;
}}

impl Verbs {
    /// Where the kernel does not copy pinned pages at `fork`, the parent would get new ones and leave
    /// the NIC on its child's. So libibverbs must keep them from children, from its first registration.
    pub fn protect_from_fork(&self) -> Result {
        const IBV_FORK_UNNEEDED: c_int = 2;
        symbols! {
            /// Since rdma-core 35.
            ForkQuery {
                ibv_is_fork_initialized() -> c_int;
            }
        }
        let query = ForkQuery::resolve(|name| ferry_cabi::find(&Library::this(), name));
        // SAFETY: neither call takes an argument, and both may be repeated.
        let is_safe = unsafe {
            query.is_ok_and(|it| (it.ibv_is_fork_initialized)() == IBV_FORK_UNNEEDED)
                || (self.ibv_fork_init)() == 0
        };
        if is_safe { Ok(()) } else { Err(Error::ForkUnsafe) }
    }
}

/// An object of either library, destroyed on drop. Its owner drops it before what it was made from.
pub struct Owned<T, R = c_int> {
    pub raw: *mut T,
    destroy: unsafe extern "C" fn(*mut T) -> R,
}

// SAFETY: both libraries are thread-safe.
unsafe impl<T, R> Send for Owned<T, R> {}
// SAFETY: likewise.
unsafe impl<T, R> Sync for Owned<T, R> {}

impl<T, R> Owned<T, R> {
    /// # Safety
    /// `raw` must be a new object for `destroy`, or null with `errno` set.
    pub unsafe fn new(raw: *mut T, destroy: unsafe extern "C" fn(*mut T) -> R) -> io::Result<Self> {
        if raw.is_null() { Err(io::Error::last_os_error()) } else { Ok(Self { raw, destroy }) }
    }
}

impl<T, R> std::ops::Deref for Owned<T, R> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the object lives until the drop.
        unsafe { &*self.raw }
    }
}

impl<T, R> Drop for Owned<T, R> {
    fn drop(&mut self) {
        // SAFETY: see `new`. It fails only for a device that is gone, and the object with it.
        unsafe { (self.destroy)(self.raw) };
    }
}

/// Some calls return the error's number, and others leave it in `errno`.
pub fn checked(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(code)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The name that one of the libraries' `*_str` functions has for `code`.
pub fn describe(name_of: unsafe extern "C" fn(c_int) -> *const c_char, code: c_int) -> String {
    // SAFETY: they return a static string for any number.
    unsafe { CStr::from_ptr(name_of(code)) }.to_string_lossy().into()
}
