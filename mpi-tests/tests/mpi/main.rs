//! Runs programs on the optimised plugin, under the `mpirun` of each supported Open MPI.
//!
//! A test that cannot run here says "skipped" and why. With `CI` set, that fails it.

/// One trial for each function, under its name.
macro_rules! trials {
    ($site:expr; $($test:ident),*) => { vec![$(crate::trial($site, stringify!($test), $test)),*] };
}

mod alloc_mem;
mod apps;
mod checks;
mod devices;
mod gpu;
mod job;
mod mixed;
mod network;
mod ofi;
mod open_mpi;
mod plugin;
mod profile;
mod programs;
mod races;
mod selection;
mod site;
mod step_aside;
mod verbs;
mod xpmem;

use libtest_mimic::{Arguments, Completion, Trial};
use open_mpi::OpenMpi;
use site::{Rig, Site, verbs_hosts};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Failures are panics.
fn trial(site: Site, name: &str, test: impl FnOnce(Site) + Send + 'static) -> Trial {
    trial_if(site, name, Ok(()), test)
}

/// The same for a test that needs more of the machine. The error says what it lacks.
fn trial_if(
    site: Site,
    name: &str,
    can_run: Result<(), String>,
    test: impl FnOnce(Site) + Send + 'static,
) -> Trial {
    Trial::ignorable_test(format!("{}::{name}", site.name()), move || {
        match site.check().and(can_run) {
            Ok(()) => match catch_unwind(AssertUnwindSafe(|| test(site))) {
                Err(panic) if !panic.is::<job::Compiled>() => resume_unwind(panic),
                _ => Ok(Completion::Completed),
            },
            Err(why) if std::env::var_os("CI").is_some() => {
                Err(format!("unexpected skip: {why}").into())
            }
            Err(why) => Ok(Completion::ignored_with(format!("skipped: {why}"))),
        }
    })
}

fn main() {
    let mut arguments = Arguments::from_args();
    // A job spends much of its time asleep, starting and ending, so two share the machine. Over verbs
    // they would share a link, whose delay some tests change.
    arguments.test_threads.get_or_insert(if verbs_hosts().is_some() { 1 } else { 2 });
    let sites = OpenMpi::under_test()
        .flat_map(|open_mpi| Rig::all().iter().map(move |&rig| Site { open_mpi, rig }));
    let kinds = [
        programs::trials,
        plugin::trials,
        checks::trials,
        profile::trials,
        races::trials,
        gpu::trials,
        step_aside::trials,
        mixed::trials,
        alloc_mem::trials,
        xpmem::trials,
        network::trials,
        verbs::trials,
        devices::trials,
        ofi::trials,
        apps::trials,
    ];
    let mut trials: Vec<_> =
        sites.flat_map(|site| kinds.map(|trials| trials(site))).flatten().collect();
    selection::choose(&mut trials);
    libtest_mimic::run(&arguments, trials).exit();
}
