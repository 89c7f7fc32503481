//! Runs programs on the optimised plugin, under the `mpirun` of each supported Open MPI.
//!
//! A test that cannot run here says "skipped" and why. With `CI` set, that fails it.

/// One trial for each function, under its name.
macro_rules! trials {
    ($site:expr; $($test:ident),*) => { vec![$(crate::trial($site, stringify!($test), $test)),*] };
}

mod apps;
mod host;
mod job;
mod network;
mod plugin;
mod programs;
mod site;

use host::Host;
use libtest_mimic::{Arguments, Completion, Trial};
use site::{Rig, Site};

/// Failures are panics.
fn trial(site: Site, name: &str, test: impl FnOnce(Site) + Send + 'static) -> Trial {
    Trial::ignorable_test(format!("{}::{name}", site.name()), move || match site.check() {
        Ok(()) => {
            test(site);
            Ok(Completion::Completed)
        }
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
    let sites = Host::ALL
        .map(|host| [Rig::OneHost, Rig::Loopback, Rig::TwoHosts].map(|rig| Site { host, rig }));
    let all = |site| {
        [programs::trials, plugin::trials, network::trials, apps::trials].map(|trials| trials(site))
    };
    libtest_mimic::run(&arguments, sites.into_iter().flatten().flat_map(all).flatten().collect())
        .exit();
}
