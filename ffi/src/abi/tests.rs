use super::*;
use crate::module::Entries;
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
        (field("mca_base_framework_t", "framework_components"), offset_of!(Framework, components)),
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
        (size("ompi_osc_base_module_t"), size_of::<Entries>()),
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
        ("MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG".into(), VAR_TYPE_UNSIGNED_LONG_LONG as usize),
        ("MCA_BASE_PVAR_CLASS_COUNTER".into(), PVAR_CLASS_COUNTER as usize),
        ("MCA_BASE_PVAR_CLASS_AGGREGATE".into(), PVAR_CLASS_AGGREGATE as usize),
        ("MCA_BASE_VAR_BIND_NO_OBJECT".into(), PVAR_BOUND_TO_NO_OBJECT as usize),
        ("MCA_BASE_PVAR_FLAG_READONLY".into(), PVAR_READ_ONLY as usize),
        ("MCA_BASE_PVAR_FLAG_CONTINUOUS".into(), PVAR_CONTINUOUS as usize),
        ("MCA_BASE_PVAR_HANDLE_BIND".into(), PVAR_HANDLE_BIND as usize),
        ("MCA_BASE_PVAR_HANDLE_UNBIND".into(), PVAR_HANDLE_UNBIND as usize),
        (size("ompi_request_t") + "-" + &size("opal_free_list_item_t"), REQUEST_OWN_BYTES),
    ];
    let headers = [
        "ompi_config.h",
        "ompi/win/win.h",
        "ompi/request/request.h",
        "opal/mca/base/base.h",
        "opal/mca/base/mca_base_pvar.h",
        "opal/mca/mpool/mpool.h",
        "opal/datatype/opal_datatype.h",
        "opal/datatype/opal_datatype_internal.h",
    ];
    let claims = facts.iter().map(|(expression, value)| format!("{expression} == {value}"));
    ferry_cabi::assert_in_c("mpicc.openmpi", &headers, claims);
}
