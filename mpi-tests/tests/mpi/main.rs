//! Runs programs on the optimised plugin, under the `mpirun` of each supported Open MPI.
//!
//! A test that cannot run here says "skipped" and why. With `CI` set, that fails it.

/// One trial for each function, under its name.
macro_rules! trials {
    ($site:expr; $($test:ident),*) => { vec![$(crate::trial($site, stringify!($test), $test)),*] };
}

mod apps;
mod checks;
mod job;
mod network;
mod open_mpi;
mod plugin;
mod programs;
mod selection;
mod site;
mod verbs;

use libtest_mimic::{Arguments, Completion, Trial};
use open_mpi::OpenMpi;
use site::{Rig, Site, verbs_hosts};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Failures are panics.
fn trial(site: Site, name: &str, test: impl FnOnce(Site) + Send + 'static) -> Trial {
    Trial::ignorable_test(format!("{}::{name}", site.name()), move || match site.check() {
        Ok(()) => match catch_unwind(AssertUnwindSafe(|| test(site))) {
            Err(panic) if !panic.is::<job::Compiled>() => resume_unwind(panic),
            _ => Ok(Completion::Completed),
        },
        Err(why) if std::env::var_os("CI").is_some() => {
            Err(format!("unexpected skip: {why}").into())
        }
        Err(why) => Ok(Completion::ignored_with(format!("skipped: {why}"))),
    })
}

fn main() {
    let mut arguments = Arguments::from_args();
    // Each job already has more ranks than a small machine has cores.
    arguments.test_threads.get_or_insert(1);
    let sites = OpenMpi::ALL
        .into_iter()
        .flat_map(|open_mpi| Rig::all().iter().map(move |&rig| Site { open_mpi, rig }));
    let kinds = [
        programs::trials,
        plugin::trials,
        checks::trials,
        network::trials,
        verbs::trials,
        apps::trials,
    ];
    let mut trials: Vec<_> =
        sites.flat_map(|site| kinds.map(|trials| trials(site))).flatten().collect();
    if verbs_hosts().is_some() {
        selection::choose(&mut trials);
    }
    libtest_mimic::run(&arguments, trials).exit();
}
