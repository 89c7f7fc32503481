//! Mirrors of Open MPI's private structures, as far as ferry reads them. They are the same in
//! every 4.1 and 5.0 release that is not a debug build, and on the branch of 6.0.

pub mod launcher;

pub use launcher::*;

use std::ffi::{c_int, c_void};

/// Any MPI handle: Open MPI's are pointers.
pub type Handle = *mut c_void;

pub const SUCCESS: c_int = 0;
pub const ERR_NOT_AVAILABLE: c_int = -16;

/// `opal_class_t`.
#[repr(C)]
pub struct ObjectClass {
    _name_and_parent: [usize; 2],
    /// The class's own, without its parents'. Only classes that have them may be asked.
    pub construct: unsafe extern "C" fn(Handle),
    pub destruct: unsafe extern "C" fn(Handle),
    _lineage: [usize; 3],
    pub size: usize,
}

/// `opal_object_t`.
#[repr(C)]
pub struct Object {
    pub class: *const ObjectClass,
    pub references: std::sync::atomic::AtomicI32,
}

/// `opal_list_t`.
#[repr(C)]
pub struct List {
    pub object: Object,
    pub sentinel: ListItem,
    pub length: usize,
}

/// `opal_list_item_t`.
#[repr(C)]
pub struct ListItem {
    _object: Object,
    pub next: *mut Self,
    pub previous: *mut Self,
    _is_free: i32,
}

impl ListItem {
    /// It has no class, so Open MPI must never release it.
    pub fn between(previous: *mut Self, next: *mut Self) -> Self {
        let object = Object { class: std::ptr::null(), references: 1.into() };
        Self { _object: object, next, previous, _is_free: 0 }
    }
}

/// `mca_base_component_list_item_t`.
#[repr(C)]
pub struct ComponentListItem {
    pub item: ListItem,
    pub component: *mut BaseComponent,
}

/// The beginning of `mca_base_framework_t`.
#[repr(C)]
pub struct Framework {
    _settings: [usize; 10],
    pub components: List,
}

/// The beginning of `ompi_group_t`.
#[repr(C)]
pub struct Group {
    _object: Object,
    pub size: c_int,
    _rank_and_index: [c_int; 2],
    /// Each is the address of a [`Process`], or an odd number that packs its name.
    pub members: *const usize,
    pub flags: u32,
}

/// Other groups, which need a configure option, have no list of members.
pub const GROUP_DENSE: u32 = 4;

/// `opal_datatype_t`, with which every `MPI_Datatype` begins.
#[repr(C)]
pub struct Datatype {
    _object: Object,
    /// 6.0 has 32 bits of them, and these are the low ones.
    pub flags: u16,
    _more_flags_or_id: u16,
    _types_used: u32,
    pub size: usize,
    pub true_lb: isize,
    pub true_ub: isize,
    pub lb: isize,
    pub ub: isize,
    _counts: [usize; 2],
    _name: [u8; 64],
    _description: Description,
    pub optimised: Description,
    _element_counts: usize,
}

pub const DATATYPE_COMMITTED: u16 = 0x0004;
pub const DATATYPE_CONTIGUOUS: u16 = 0x0010;
pub const DATATYPE_NO_GAPS: u16 = 0x0020;

/// `dt_type_desc_t`.
#[repr(C)]
pub struct Description {
    _capacity: usize,
    pub used: usize,
    pub entries: *const Entry,
}

/// `dt_elem_desc_t`, a union, under the names of its `elem` member.
#[repr(C)]
pub struct Entry {
    _flags: u16,
    pub kind: u16,
    pub count: u32,
    /// A loop keeps its number of turns in the first four bytes.
    pub block_length: [u32; 2],
    pub extent: isize,
    /// A loop keeps its extent here.
    pub displacement: isize,
}

pub const ENTRY_LOOP: u16 = 0;
pub const ENTRY_END_LOOP: u16 = 1;
/// The length of `opal_datatype_basicDatatypes`.
pub const ENTRY_KINDS_IN_6: u16 = 29;

/// `opal_cstring_t`, of 5.0 and later.
#[repr(C)]
pub struct CountedString {
    pub object: Object,
    _length: usize,
    _padding: u8,
    pub text: [u8; 0],
}

/// The last fields of `ompi_win_t`, whose beginning differs between releases.
#[repr(C)]
pub struct WinTail {
    pub errhandler: Handle,
    pub errhandler_type: c_int,
    pub module: *mut c_void,
    _accumulate_order: i32,
}

pub const COMBINER_F90_REAL: c_int = 14;
pub const COMBINER_F90_COMPLEX: c_int = 15;
pub const COMBINER_F90_INTEGER: c_int = 16;

pub const ERRHANDLER_TYPE_WIN: c_int = 2;
pub const REQUEST_GENERALISED: c_int = 2;
pub const REQUEST_WIN: c_int = 3;
/// What `ompi_request_t` adds to its parent class.
pub const REQUEST_OWN_BYTES: usize = 104;

pub const VAR_TYPE_UNSIGNED_LONG_LONG: c_int = 3;
pub const VAR_TYPE_STRING: c_int = 5;
pub const VAR_TYPE_DOUBLE: c_int = 8;
pub const VAR_SCOPE_READ_ONLY: c_int = 1;
pub const VAR_LEVEL_USER_DETAIL: c_int = 1;

pub const PVAR_CLASS_COUNTER: c_int = 6;
pub const PVAR_CLASS_AGGREGATE: c_int = 7;
pub const PVAR_CLASS_TIMER: c_int = 8;
pub const PVAR_BOUND_TO_NO_OBJECT: c_int = 0;
pub const PVAR_READ_ONLY: c_int = 0x80;
pub const PVAR_CONTINUOUS: c_int = 0x100;
pub const PVAR_HANDLE_BIND: c_int = 0;
pub const PVAR_HANDLE_UNBIND: c_int = 3;

/// `mca_base_component_2_1_0_t`.
#[repr(C)]
pub struct BaseComponent {
    pub mca_version: [c_int; 3],
    pub project: [u8; 16],
    pub project_version: [c_int; 3],
    pub framework: [u8; 32],
    pub framework_version: [c_int; 3],
    pub name: [u8; 64],
    pub version: [c_int; 3],
    pub open: Option<extern "C" fn() -> c_int>,
    pub close_and_query: [usize; 2],
    pub register: Option<extern "C" fn() -> c_int>,
    pub flags_and_reserved: [u8; 32],
}

impl BaseComponent {
    pub const BLANK: Self = Self {
        mca_version: [2, 1, 0],
        project: [0; 16],
        project_version: [0; 3],
        framework: [0; 32],
        framework_version: [0; 3],
        name: [0; 64],
        version: [0; 3],
        open: None,
        close_and_query: [0; 2],
        register: None,
        flags_and_reserved: [0; 32],
    };
}

pub const OSC_INTERFACE_OF_6: [c_int; 3] = [4, 0, 0];

#[cfg(test)]
#[path = "../../../tests/unit/abi.rs"]
mod tests;
