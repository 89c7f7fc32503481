//! The structures by which Open MPI and PMIx name processes, and pass values between them.

use super::{List, ListItem};
use std::ffi::{c_char, c_int};

/// `opal_process_name_t`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct ProcessName {
    pub(crate) job: u32,
    pub(crate) rank: u32,
}

/// The rank under which the launcher keeps what holds for a whole job.
pub const ANY_PROCESS: u32 = u32::MAX - 1;

/// The beginning of `opal_proc_t`.
#[repr(C)]
pub struct Process {
    _item: ListItem,
    pub name: ProcessName,
}

/// The beginning of 4.1's `opal_pmix_base_module_t`.
#[repr(C)]
pub struct LauncherCalls {
    _start_and_fences: [usize; 8],
    pub put: Option<unsafe extern "C" fn(c_int, *const OpalValue) -> c_int>,
    pub get: Option<
        unsafe extern "C" fn(
            *const ProcessName,
            *const c_char,
            *const List,
            *mut *mut OpalValue,
        ) -> c_int,
    >,
    _others: [usize; 20],
    pub register_cleanup: Option<unsafe extern "C" fn(*const c_char, bool, bool, bool) -> c_int>,
}

/// The scope of a value for all processes, and two types. 4.1 has PMIx's numbers for them.
pub const PMIX_GLOBAL: u8 = 3;
pub const PMIX_STRING: u8 = 3;
pub const PMIX_INT: u8 = 6;

/// The beginning of 4.1's `opal_value_t`.
#[repr(C)]
pub struct OpalValue {
    pub item: ListItem,
    pub key: *const c_char,
    pub kind: u8,
    /// The address of a string, or a number in its low bytes.
    pub data: usize,
}

/// `pmix_proc_t`.
#[repr(C)]
pub struct PmixProcess {
    pub namespace: [u8; 256],
    pub rank: u32,
}

/// `pmix_value_t`.
#[repr(C)]
pub struct PmixValue {
    pub kind: u16,
    /// The first is as in [`OpalValue`].
    pub data: [usize; 3],
}

/// `pmix_info_t`.
#[repr(C)]
pub struct PmixInfo {
    pub key: [u8; 512],
    pub flags: u32,
    pub value: PmixValue,
}
