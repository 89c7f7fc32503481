//! The start and the end of `MPI_COMM_WORLD`, of which Open MPI's hook framework tells.

use super::Component;
use crate::error::catch_panic;
use crate::library::abi::BaseComponent;
use crate::library::{ompi, symbols};
use crate::{Comm, Result, error};
use ferry_cabi::thread_sanitizer;
use std::ffi::c_int;

/// `ompi_hook_base_component_1_0_0_t`.
#[repr(C)]
pub(crate) struct HookComponent {
    base: BaseComponent,
    metadata: [u32; 9],
    earlier: [usize; 8],
    pub init_bottom: extern "C" fn(),
    init_error: usize,
    pub finalize_top: extern "C" fn(),
    finalize_bottom: usize,
}

ferry_cabi::symbols! {
    Hooks {
        ompi_hook_base_register_callbacks(&'static HookComponent) -> c_int;
    }
}

/// # Safety
/// MPI must be starting, with its frameworks open.
pub(super) unsafe fn follow<C: Component>() -> Result {
    let table = const {
        &HookComponent {
            base: BaseComponent::BLANK,
            metadata: [0; 9],
            earlier: [0; 8],
            init_bottom: init_bottom::<C>,
            init_error: 0,
            finalize_top: finalize_top::<C>,
            finalize_bottom: 0,
        }
    };
    let hooks = Hooks::resolve(symbols::find)
        .map_err(|name| error!(Intern, "this Open MPI has no symbol {name}"))?;
    // SAFETY: Open MPI only reads the table, whose callbacks may ignore their arguments.
    unsafe { (hooks.ompi_hook_base_register_callbacks)(table) };
    Ok(())
}

extern "C" fn init_bottom<C: Component>() {
    with_world(C::on_job_start);
}

extern "C" fn finalize_top<C: Component>() {
    // A second `MPI_Finalize` gets here before it fails.
    if ompi().has_world() {
        with_world(C::on_job_end);
    }
}

fn with_world(work: fn(&Comm) -> Result) {
    let _ignored = thread_sanitizer::ignore();
    // SAFETY: the world exists between those two hooks.
    let work = || work(&unsafe { Comm::new(ompi().symbols.ompi_mpi_comm_world) });
    catch_panic(work).unwrap_or_else(|error| error.print());
}
