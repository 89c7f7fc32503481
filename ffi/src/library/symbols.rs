//! Finds Open MPI's functions and globals by name.

use super::abi::{BaseComponent, CountedString, Datatype, Framework, Handle, ObjectClass, Process};
use ferry_cabi::{Library, RTLD_LAZY, loader, symbols};
use std::ffi::{c_char, c_int, c_void};
use std::ptr::NonNull;

/// The global scope comes first, since an executable holds its own copies of the handles it names.
/// Interpreters load libmpi privately, and then only its own scope has them.
pub fn find(name: &str) -> Option<NonNull<c_void>> {
    ferry_cabi::find(&Library::this(), name).or_else(|| {
        // The number that ends its name depends on the release.
        let path = ["libmpi.so", "libmpi_abi.so"].into_iter().flat_map(loader::paths_of).next()?;
        // SAFETY: NOLOAD runs no initialiser. It only takes another reference to a library that is
        // loaded already, so that stays loaded after the reference is dropped.
        let libmpi = unsafe { Library::open(Some(path), RTLD_LAZY | libc::RTLD_NOLOAD) };
        ferry_cabi::find(&libmpi.ok()?, name)
    })
}

/// The address of an `opal_class_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ClassSymbol(*const ObjectClass);

impl ClassSymbol {
    pub fn raw(self) -> *const ObjectClass {
        self.0
    }

    /// Of the class's objects.
    pub fn size(self) -> usize {
        // SAFETY: a class is a static, whose size never changes.
        unsafe { (*self.0).size }
    }
}

pub type InfoCallback = unsafe extern "C" fn(Handle, *const c_char, *const c_char) -> *const c_char;
pub type CounterCallback = unsafe extern "C" fn(Handle, c_int, Handle, *mut c_int) -> c_int;
pub type ProgressCallback = extern "C" fn() -> c_int;

symbols! {
    /// What every version has, and enough to tell which one this is.
    Identification {
        PMPI_Get_library_version(*mut c_char, *mut c_int) -> c_int;
    }
}

symbols! {
    /// MPI 5.0's way to tell its standard ABI from a library's own.
    AbiQuery {
        PMPI_Abi_get_version(*mut c_int, *mut c_int) -> c_int;
    }
}

symbols! {
    /// What it takes to declare parameters and counters.
    Registry {
        mca_base_component_pvar_register(
            *const BaseComponent, *const c_char, *const c_char, c_int, c_int, c_int, *mut c_void,
            c_int, c_int, *const c_void, *const c_void, CounterCallback, *mut c_void
        ) -> c_int;
        mca_base_component_var_register(
            *const BaseComponent, *const c_char, *const c_char,
            c_int, *mut c_void, c_int, c_int, c_int, c_int, *mut c_void
        ) -> c_int;
    }
}

symbols! {
    /// What ferry uses of a version that it knows.
    Symbols {
        PMPI_Allgather(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle) -> c_int;
        PMPI_Comm_group(Handle, *mut Handle) -> c_int;
        PMPI_Comm_rank(Handle, *mut c_int) -> c_int;
        PMPI_Comm_size(Handle, *mut c_int) -> c_int;
        PMPI_Error_string(c_int, *mut c_char, *mut c_int) -> c_int;
        PMPI_Finalized(*mut c_int) -> c_int;
        PMPI_Grequest_complete(Handle) -> c_int;
        PMPI_Grequest_start(
            unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
            unsafe extern "C" fn(*mut c_void) -> c_int,
            extern "C" fn(*mut c_void, c_int) -> c_int,
            *mut c_void,
            *mut Handle
        ) -> c_int;
        PMPI_Group_free(*mut Handle) -> c_int;
        PMPI_Group_incl(Handle, c_int, *const c_int, *mut Handle) -> c_int;
        PMPI_Group_size(Handle, *mut c_int) -> c_int;
        PMPI_Group_translate_ranks(Handle, c_int, *const c_int, Handle, *mut c_int) -> c_int;
        PMPI_Initialized(*mut c_int) -> c_int;
        PMPI_Type_get_envelope(Handle, *mut c_int, *mut c_int, *mut c_int, *mut c_int) -> c_int;
        PMPI_Win_get_group(Handle, *mut Handle) -> c_int;
        PMPI_Win_get_name(Handle, *mut c_char, *mut c_int) -> c_int;
        mca_mpool_base_alloc(usize, Handle, *const c_char) -> *mut c_void;
        ompi_datatype_get_single_predefined_type_from_args(Handle) -> Handle;
        ompi_group_count_local_peers(Handle) -> c_int;
        ompi_group_have_remote_peers(Handle) -> bool;
        ompi_mpi_errnum_add_string(c_int, *const c_char, c_int) -> c_int;
        opal_info_delete(Handle, *const c_char) -> c_int;
        // As 4.1 declares it.
        opal_info_get(Handle, *const c_char, c_int, *mut c_char, *mut c_int) -> c_int;
        opal_info_set(Handle, *const c_char, *const c_char) -> c_int;
        opal_infosubscribe_subscribe(Handle, *const c_char, *const c_char, InfoCallback) -> c_int;
        opal_proc_local_get() -> *const Process;
        opal_progress();
        opal_progress_register(ProgressCallback) -> c_int;
        opal_progress_unregister(ProgressCallback) -> c_int;
    }
    data {
        ompi_mpi_byte: Handle,
        ompi_mpi_comm_world: Handle,
        ompi_mpi_datatype_null: Handle,
        ompi_mpi_errors_are_fatal: Handle,
        ompi_mpi_group_null: Handle,
        ompi_osc_base_framework: *mut Framework,
        ompi_request_empty: Handle,
        opal_mpool_base_framework: *mut Framework,
        opal_pmix_collect_all_data: *const bool,
        opal_progress_yield_when_idle: *const bool,
        opal_uses_threads: *const bool,
        opal_datatype_basicDatatypes: *const *const Datatype,

        ompi_request_t_class: ClassSymbol,
        ompi_win_t_class: ClassSymbol,
        opal_datatype_t_class: ClassSymbol,
        opal_free_list_item_t_class: ClassSymbol,
        opal_infosubscriber_t_class: ClassSymbol,
        opal_object_t_class: ClassSymbol,
    }
}

symbols! {
    /// What ferry uses of 6.0 alone.
    SymbolsOf6 {
        PMPI_Type_commit(*mut Handle) -> c_int;
        PMPI_Type_create_hindexed(c_int, *const c_int, *const isize, Handle, *mut Handle) -> c_int;
        PMPI_Type_create_hvector(c_int, c_int, isize, Handle, *mut Handle) -> c_int;
        PMPI_Type_free(*mut Handle) -> c_int;
        PMPI_Type_get_envelope_c(Handle, *mut i64, *mut i64, *mut i64, *mut i64, *mut c_int) -> c_int;
        opal_info_get(Handle, *const c_char, *mut *const CountedString, *mut c_int) -> c_int;
    }
    data {
        ompi_mpi_int: Handle,
        opal_hash_table_t_class: ClassSymbol,
        opal_list_t_class: ClassSymbol,
    }
}
