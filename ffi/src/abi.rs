//! Mirrors of Open MPI's private structures, as far as ferry reads them. They are the same in
//! every 4.1 and 5.0 release that is not a debug build.

use std::ffi::{c_char, c_int, c_void};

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
    _class: usize,
    pub references: std::sync::atomic::AtomicI32,
}

/// `opal_list_t`.
#[repr(C)]
pub struct List {
    _object: Object,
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
        Self { _object: Object { _class: 0, references: 1.into() }, next, previous, _is_free: 0 }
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

/// `opal_datatype_t`, with which every `MPI_Datatype` begins.
#[repr(C)]
pub struct Datatype {
    _object: Object,
    pub flags: u16,
    _id: u16,
    _types_used: u32,
    pub size: usize,
    pub true_lb: isize,
    pub true_ub: isize,
    pub lb: isize,
    pub ub: isize,
    _counts: [usize; 2],
    _name: [c_char; 64],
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

pub const VAR_TYPE_STRING: c_int = 5;
pub const VAR_SCOPE_READ_ONLY: c_int = 1;
pub const VAR_LEVEL_USER_DETAIL: c_int = 1;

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
    pub open_close_query: [usize; 3],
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
        open_close_query: [0; 3],
        register: None,
        flags_and_reserved: [0; 32],
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::component::RawComponent;
    use crate::module::ModuleTable;
    use crate::mpool::{PoolComponent, PoolModule};
    use std::mem::offset_of;

    /// Debian ships the private headers, so its compiler can confirm each number.
    #[test]
    fn mirrors_match_debians_private_headers() {
        let win_tail = |field| format!("offsetof(ompi_win_t, {field}) - (sizeof(ompi_win_t) - 32)");
        let field = |of, field| format!("offsetof({of}, {field})");
        let size = |of| format!("sizeof({of})");
        let facts = [
            (field("opal_class_t", "cls_sizeof"), offset_of!(ObjectClass, size)),
            (field("opal_class_t", "cls_construct"), offset_of!(ObjectClass, construct)),
            (field("opal_class_t", "cls_destruct"), offset_of!(ObjectClass, destruct)),
            (field("opal_info_t", "super.opal_list_length"), offset_of!(List, length)),
            (
                field("opal_list_t", "opal_list_sentinel.opal_list_prev"),
                offset_of!(List, sentinel.previous),
            ),
            (
                field("opal_list_t", "opal_list_sentinel.opal_list_next"),
                offset_of!(List, sentinel.next),
            ),
            (
                field("mca_base_component_list_item_t", "cli_component"),
                offset_of!(ComponentListItem, component),
            ),
            (
                field("mca_base_framework_t", "framework_components"),
                offset_of!(Framework, components),
            ),
            (field("mca_mpool_base_component_t", "mpool_query"), offset_of!(PoolComponent, query)),
            (field("mca_mpool_base_module_t", "mpool_alloc"), offset_of!(PoolModule, allocate)),
            (field("mca_mpool_base_module_t", "mpool_free"), offset_of!(PoolModule, free)),
            (size("mca_mpool_base_module_t"), size_of::<PoolModule>()),
            (size("opal_object_t"), size_of::<Object>()),
            (field("opal_object_t", "obj_reference_count"), offset_of!(Object, references)),
            (size("opal_datatype_t"), size_of::<Datatype>()),
            (field("opal_datatype_t", "flags"), offset_of!(Datatype, flags)),
            (field("opal_datatype_t", "size"), offset_of!(Datatype, size)),
            (field("opal_datatype_t", "true_lb"), offset_of!(Datatype, true_lb)),
            (field("opal_datatype_t", "true_ub"), offset_of!(Datatype, true_ub)),
            (field("opal_datatype_t", "lb"), offset_of!(Datatype, lb)),
            (field("opal_datatype_t", "ub"), offset_of!(Datatype, ub)),
            (field("opal_datatype_t", "opt_desc"), offset_of!(Datatype, optimised)),
            (field("dt_type_desc_t", "used"), offset_of!(Description, used)),
            (field("dt_type_desc_t", "desc"), offset_of!(Description, entries)),
            (size("dt_elem_desc_t"), size_of::<Entry>()),
            (field("ddt_elem_desc_t", "common.type"), offset_of!(Entry, kind)),
            (field("ddt_elem_desc_t", "count"), offset_of!(Entry, count)),
            (field("ddt_elem_desc_t", "blocklen"), offset_of!(Entry, block_length)),
            (field("ddt_elem_desc_t", "extent"), offset_of!(Entry, extent)),
            (field("ddt_elem_desc_t", "disp"), offset_of!(Entry, displacement)),
            (field("ddt_loop_desc_t", "loops"), offset_of!(Entry, block_length)),
            (field("ddt_loop_desc_t", "extent"), offset_of!(Entry, displacement)),
            ("32".into(), size_of::<WinTail>()),
            (win_tail("error_handler"), offset_of!(WinTail, errhandler)),
            (win_tail("errhandler_type"), offset_of!(WinTail, errhandler_type)),
            (win_tail("w_osc_module"), offset_of!(WinTail, module)),
            (size("opal_infosubscriber_t") + "-" + &field("opal_infosubscriber_t", "s_info"), 8),
            (size("ompi_request_t") + "-" + &field("ompi_request_t", "req_mpi_object"), 8),
            (size("opal_free_list_item_t") + "-" + &field("ompi_request_t", "req_type"), 0),
            (size("mca_base_component_t"), size_of::<BaseComponent>()),
            (
                field("mca_base_component_t", "mca_register_component_params"),
                offset_of!(BaseComponent, register),
            ),
            (size("ompi_osc_base_component_t"), size_of::<RawComponent>()),
            (field("ompi_osc_base_component_t", "osc_init"), offset_of!(RawComponent, init)),
            (size("ompi_osc_base_module_t"), size_of::<ModuleTable>()),
            ("OPAL_DATATYPE_FLAG_COMMITTED".into(), DATATYPE_COMMITTED.into()),
            ("OPAL_DATATYPE_FLAG_CONTIGUOUS".into(), DATATYPE_CONTIGUOUS.into()),
            ("OPAL_DATATYPE_FLAG_NO_GAPS".into(), DATATYPE_NO_GAPS.into()),
            ("OPAL_DATATYPE_LOOP".into(), ENTRY_LOOP.into()),
            ("OPAL_DATATYPE_END_LOOP".into(), ENTRY_END_LOOP.into()),
            ("OMPI_ERRHANDLER_TYPE_WIN".into(), ERRHANDLER_TYPE_WIN as usize),
            ("MPI_COMBINER_F90_REAL".into(), COMBINER_F90_REAL as usize),
            ("MPI_COMBINER_F90_COMPLEX".into(), COMBINER_F90_COMPLEX as usize),
            ("MPI_COMBINER_F90_INTEGER".into(), COMBINER_F90_INTEGER as usize),
            ("OMPI_REQUEST_GEN".into(), REQUEST_GENERALISED as usize),
            ("OMPI_REQUEST_WIN".into(), REQUEST_WIN as usize),
            ("-OPAL_ERR_NOT_AVAILABLE".into(), -ERR_NOT_AVAILABLE as usize),
            ("MCA_BASE_VAR_TYPE_STRING".into(), VAR_TYPE_STRING as usize),
            ("MCA_BASE_VAR_SCOPE_READONLY".into(), VAR_SCOPE_READ_ONLY as usize),
            ("OPAL_INFO_LVL_2".into(), VAR_LEVEL_USER_DETAIL as usize),
        ];
        let headers = [
            "ompi_config.h",
            "ompi/win/win.h",
            "ompi/request/request.h",
            "opal/mca/base/base.h",
            "opal/mca/mpool/mpool.h",
            "opal/datatype/opal_datatype.h",
            "opal/datatype/opal_datatype_internal.h",
        ];
        let claims = facts.iter().map(|(expression, value)| format!("{expression} == {value}"));
        ferry_cabi::assert_in_c("mpicc.openmpi", &headers, claims);
    }
}
