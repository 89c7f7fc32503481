//! The start and the end of `MPI_COMM_WORLD`.

use super::Component;
use crate::error::{catch_panic, checked};
use crate::library::abi::{BaseComponent, Handle};
use crate::library::{ompi, symbols};
use crate::two_sided::CommHandle;
use crate::{Comm, Error, Result, error};
use ferry_cabi::thread_sanitizer;
use std::ffi::c_int;

/// `ompi_hook_base_component_1_0_0_t`.
#[repr(C)]
pub(crate) struct HookComponent {
    base: BaseComponent,
    metadata: [u32; 9],
    earlier: [usize; 8],
    pub init_bottom: extern "C" fn(),
    later: [usize; 3],
}

ferry_cabi::symbols! {
    Hooks {
        ompi_hook_base_register_callbacks(&'static HookComponent) -> c_int;
    }
}

ferry_cabi::symbols! {
    Attributes {
        PMPI_Comm_create_keyval(Handle, extern "C" fn() -> c_int, *mut c_int, usize) -> c_int;
        PMPI_Comm_free_keyval(*mut c_int) -> c_int;
        PMPI_Comm_set_attr(Handle, c_int, usize) -> c_int;
    }
    data {
        OMPI_C_MPI_COMM_NULL_COPY_FN: Handle,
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
            later: [0; 3],
        }
    };
    let hooks = Hooks::resolve(symbols::find).map_err(missing)?;
    // SAFETY: Open MPI only reads the table, whose callbacks may ignore their arguments.
    unsafe { (hooks.ompi_hook_base_register_callbacks)(table) };
    Ok(())
}

extern "C" fn init_bottom<C: Component>() {
    with_world(|world| {
        ask_for_end::<C>()?;
        C::on_job_start(world)
    });
}

/// `MPI_Finalize` deletes the attributes of `MPI_COMM_SELF`, the first last. Its own hook would come before
/// the program's callbacks, for which another rank may be waiting.
fn ask_for_end<C: Component>() -> Result {
    let calls = Attributes::resolve(symbols::find).map_err(missing)?;
    let mut key = 0;
    // SAFETY: MPI has started, the key is an output, and the callback may ignore its arguments.
    unsafe {
        let code = (calls.PMPI_Comm_create_keyval)(
            calls.OMPI_C_MPI_COMM_NULL_COPY_FN,
            on_delete::<C>,
            &mut key,
            0,
        );
        checked("MPI_Comm_create_keyval", code)?;
        let [_, own] = CommHandle::predefined();
        checked("MPI_Comm_set_attr", (calls.PMPI_Comm_set_attr)(own.raw(), key, 0))?;
        // The key then goes with the attribute. On 5.0 a live one keeps MPI from finalizing.
        checked("MPI_Comm_free_keyval", (calls.PMPI_Comm_free_keyval)(&mut key))
    }
}

extern "C" fn on_delete<C: Component>() -> c_int {
    with_world(C::on_job_end);
    0
}

fn missing(name: &str) -> Error {
    error!(Intern, "this Open MPI has no symbol {name}")
}

fn with_world(work: fn(&Comm) -> Result) {
    let _ignored = thread_sanitizer::ignore();
    // SAFETY: the world exists from the hook until the attribute is gone.
    let work = || work(&unsafe { Comm::new(ompi().symbols.ompi_mpi_comm_world) });
    catch_panic(work).unwrap_or_else(|error| error.print());
}
