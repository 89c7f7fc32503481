//! Finds the host's functions and globals by name.

use crate::abi::{BaseComponent, Datatype, Handle, ObjectClass};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::NonNull;

/// The address of one of the host's symbols.
///
/// The global scope comes first, since an executable holds its own copies of the handles it names.
/// Interpreters load libmpi privately, and then only its own scope has them.
pub fn find(name: &str) -> Option<NonNull<c_void>> {
    const LIBMPI: &CStr = c"libmpi.so.40";
    let name = CString::new(name).ok()?;
    // SAFETY: both strings are terminated. NOLOAD only takes another reference to a library that
    // is loaded already, so it stays loaded after that reference is dropped.
    unsafe {
        NonNull::new(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())).or_else(|| {
            let libmpi = libc::dlopen(LIBMPI.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let address = libc::dlsym(NonNull::new(libmpi)?.as_ptr(), name.as_ptr());
            libc::dlclose(libmpi);
            NonNull::new(address)
        })
    }
}

macro_rules! symbols {
    ($(#[$doc:meta])* $table:ident { $($name:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $name: $type,)*
        }

        impl $table {
            pub fn resolve() -> Result<Self, String> {
                Ok(Self {$($name: {
                    let name = stringify!($name);
                    let address = find(name).ok_or_else(|| format!("it has no symbol {name}"))?;
                    // SAFETY: the table gives each symbol the pointer type of its C declaration.
                    unsafe { std::mem::transmute::<NonNull<c_void>, $type>(address) }
                },)*})
            }
        }

        // SAFETY: the fields are addresses of the host's statics, the same on every thread.
        unsafe impl Send for $table {}
        // SAFETY: as for `Send`; the table is never changed.
        unsafe impl Sync for $table {}
    };
}

pub type InfoCallback = unsafe extern "C" fn(Handle, *const c_char, *const c_char) -> *const c_char;
pub type ProgressCallback = extern "C" fn() -> c_int;

symbols! {
    /// What every version has, and enough to tell which one this is.
    Identification {
        PMPI_Get_library_version: unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int,
    }
}

symbols! {
    /// What ferry uses of a version that it knows.
    Symbols {
        PMPI_Allgather:
            unsafe extern "C" fn(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle) -> c_int,
        PMPI_Comm_group: unsafe extern "C" fn(Handle, *mut Handle) -> c_int,
        PMPI_Comm_rank: unsafe extern "C" fn(Handle, *mut c_int) -> c_int,
        PMPI_Comm_size: unsafe extern "C" fn(Handle, *mut c_int) -> c_int,
        PMPI_Error_string: unsafe extern "C" fn(c_int, *mut c_char, *mut c_int) -> c_int,
        PMPI_Finalized: unsafe extern "C" fn(*mut c_int) -> c_int,
        PMPI_Grequest_complete: unsafe extern "C" fn(Handle) -> c_int,
        PMPI_Grequest_start: unsafe extern "C" fn(
            unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
            unsafe extern "C" fn(*mut c_void) -> c_int,
            extern "C" fn(*mut c_void, c_int) -> c_int,
            *mut c_void,
            *mut Handle,
        ) -> c_int,
        PMPI_Group_free: unsafe extern "C" fn(*mut Handle) -> c_int,
        PMPI_Group_incl: unsafe extern "C" fn(Handle, c_int, *const c_int, *mut Handle) -> c_int,
        PMPI_Group_size: unsafe extern "C" fn(Handle, *mut c_int) -> c_int,
        PMPI_Group_translate_ranks:
            unsafe extern "C" fn(Handle, c_int, *const c_int, Handle, *mut c_int) -> c_int,
        PMPI_Type_get_envelope:
            unsafe extern "C" fn(Handle, *mut c_int, *mut c_int, *mut c_int, *mut c_int) -> c_int,
        PMPI_Win_get_group: unsafe extern "C" fn(Handle, *mut Handle) -> c_int,
        mca_base_component_var_register: unsafe extern "C" fn(
            *const BaseComponent, *const c_char, *const c_char,
            c_int, *mut c_void, c_int, c_int, c_int, c_int, *mut c_void,
        ) -> c_int,
        ompi_datatype_get_single_predefined_type_from_args: unsafe extern "C" fn(Handle) -> Handle,
        ompi_group_count_local_peers: unsafe extern "C" fn(Handle) -> c_int,
        ompi_group_have_remote_peers: unsafe extern "C" fn(Handle) -> bool,
        ompi_mpi_errnum_add_string: unsafe extern "C" fn(c_int, *const c_char, c_int) -> c_int,
        opal_info_delete: unsafe extern "C" fn(Handle, *const c_char) -> c_int,
        // As 4.1 declares it.
        opal_info_get: unsafe extern "C" fn(Handle, *const c_char, c_int, *mut c_char, *mut c_int) -> c_int,
        opal_info_set: unsafe extern "C" fn(Handle, *const c_char, *const c_char) -> c_int,
        opal_infosubscribe_subscribe:
            unsafe extern "C" fn(Handle, *const c_char, *const c_char, InfoCallback) -> c_int,
        opal_progress: unsafe extern "C" fn(),
        opal_progress_register: unsafe extern "C" fn(ProgressCallback) -> c_int,
        opal_progress_unregister: unsafe extern "C" fn(ProgressCallback) -> c_int,

        ompi_mpi_byte: Handle,
        ompi_mpi_datatype_null: Handle,
        ompi_mpi_errors_are_fatal: Handle,
        ompi_mpi_group_null: Handle,
        ompi_request_empty: Handle,
        opal_progress_yield_when_idle: *const bool,
        opal_uses_threads: *const bool,
        opal_datatype_basicDatatypes: *const *const Datatype,

        ompi_request_t_class: *const ObjectClass,
        ompi_win_t_class: *const ObjectClass,
        opal_datatype_t_class: *const ObjectClass,
        opal_free_list_item_t_class: *const ObjectClass,
        opal_infosubscriber_t_class: *const ObjectClass,
        opal_object_t_class: *const ObjectClass,
    }
}
