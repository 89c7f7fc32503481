//! Runs programs on the optimised plugin, under the `mpirun` of each supported Open MPI.
//!
//! A test that cannot run here says "skipped" and why. With `CI` set, that fails it.

/// One trial for each function, under its name.
macro_rules! trials {
    ($host:expr; $($test:ident),*) => { vec![$(crate::trial($host, stringify!($test), $test)),*] };
}

mod apps;
mod host;
mod job;
mod plugin;
mod programs;

use host::Host;
use libtest_mimic::{Arguments, Completion, Trial};

/// Failures are panics.
fn trial(host: Host, name: &str, test: impl FnOnce(Host) + Send + 'static) -> Trial {
    Trial::ignorable_test(format!("{}::{name}", host.name()), move || {
        match host.check_installed() {
            Ok(()) => {
                test(host);
                Ok(Completion::Completed)
            }
            Err(why) if std::env::var_os("CI").is_some() => {
                Err(format!("unexpected skip: {why}").into())
            }
            Err(why) => Ok(Completion::ignored_with(format!("skipped: {why}"))),
        }
    })
}

fn main() {
    let mut arguments = Arguments::from_args();
    // Each job already has more ranks than a small machine has cores.
    arguments.test_threads.get_or_insert(1);
    let all = |host| [programs::trials(host), plugin::trials(host), apps::trials(host)];
    libtest_mimic::run(&arguments, Host::ALL.into_iter().flat_map(all).flatten().collect()).exit();
}
