//! The symbol that Open MPI looks for.

use ferry_ffi::{Comm, Component, ComponentTable, Counter, Created, Creation, Parameter, Result};
use ferry_osc::tool::Tools;
use ferry_osc::{SharedPool, job, presence};

#[unsafe(export_name = "mca_osc_ferry_component")]
static TABLE: ComponentTable = ComponentTable::new::<Ferry>();

/// The C library gives every shared library an `_init` that calls this weak symbol, if some library in
/// the global scope has it; Open MPI puts its components there. That is how ferry hears of a `dlopen`,
/// at no cost to any operation. A program built with `-pg` has its own.
#[unsafe(export_name = "__gmon_start__")]
extern "C" fn on_library_loaded() {
    ferry_osc::on_library_loaded();
    ferry_profile::on_library_loaded();
    ferry_races::on_library_loaded();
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
        &ferry_osc::PARAMETERS
    }

    fn counters() -> Vec<Counter> {
        ferry_profile::counters()
    }

    fn open() {
        presence::publish();
        ferry_profile::open();
        ferry_races::open();
    }

    fn follows_job() -> bool {
        !Tools::of_this_process().is_empty()
    }

    fn on_job_start(world: &Comm) -> Result {
        match job::start(world)? {
            tools if tools.contains(Tools::RACES) => ferry_races::start(world),
            tools if tools.contains(Tools::PROFILE) => ferry_profile::start(world),
            _ => Ok(()),
        }
    }

    fn on_job_end(world: &Comm) -> Result {
        match Tools::of_all(world)? {
            tools if tools.contains(Tools::RACES) => return ferry_races::finish(world),
            tools if tools.contains(Tools::PROFILE) => ferry_profile::finish(world),
            _ => {}
        }
        Ok(())
    }

    fn priority(comm: &Comm) -> Result<i32> {
        presence::common_priority(comm)
    }

    fn create(creation: &Creation) -> Result<Created> {
        let began = ferry_profile::begin_creation();
        ferry_osc::create(creation, |mut window, address| {
            window.count = ferry_profile::count;
            match began {
                Some(began) => Ok(ferry_profile::install(creation, window, address, began)),
                None => ferry_races::install(creation, window, address),
            }
        })
    }

    fn finalize() {
        ferry_races::finalize();
        ferry_profile::finalize();
        ferry_osc::finalize();
    }
}
