//! The symbol that Open MPI looks for.

use crate::alloc_mem::{self, SharedPool};
use crate::{gpu, observe, races, redirect, runtime, settings, window};
use ferry_ffi::{
    Comm, Component, ComponentTable, Counter, Created, Creation, Flavor, Parameter, Result,
};

#[unsafe(export_name = "mca_osc_ferry_component")]
static TABLE: ComponentTable = ComponentTable::new::<Ferry>();

/// The C library gives every shared library an `_init` that calls this weak symbol, if some library in
/// the global scope has it; Open MPI puts its components there. That is how ferry hears of a `dlopen`,
/// at no cost to any operation. A program built with `-pg` has its own.
#[unsafe(export_name = "__gmon_start__")]
extern "C" fn on_library_loaded() {
    gpu::on_library_loaded();
    redirect::on_library_loaded();
}

struct Ferry;

const fn number(digits: &str) -> i32 {
    match i32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("Cargo's version parts are numbers"),
    }
}

impl Component for Ferry {
    type Pool = SharedPool;

    const NAME: &str = "ferry";
    const VERSION: [i32; 3] = [
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
        number(env!("CARGO_PKG_VERSION_PATCH")),
    ];

    fn table() -> &'static ComponentTable {
        &TABLE
    }

    fn parameters() -> &'static [Parameter] {
        &settings::PARAMETERS
    }

    fn counters() -> Vec<Counter> {
        observe::counters()
    }

    fn open() {
        runtime::presence::publish();
    }

    fn priority(comm: &Comm) -> Result<i32> {
        runtime::presence::common_priority(comm)
    }

    fn create(creation: &Creation) -> Result<Created> {
        if matches!(creation.flavor, Flavor::Create | Flavor::Dynamic) {
            alloc_mem::note_window();
        }
        window::create(creation, |window, address| races::install(creation, window, address))
    }

    fn finalize() {
        races::finalize();
        window::ReusableKeys::forget_all();
        runtime::stop(|runtime| {
            if runtime.settings.stats {
                observe::print(runtime.why_no_rma());
            }
        });
    }
}
