//! Installs ferry in each way that it ships, into a scratch home, outside the checkout.
//!
//! A test that cannot run here says "skipped" and why. With `CI` set, that fails it.

/// One trial for each function, under its name.
macro_rules! trials {
    ($host:expr; $($test:ident),*) => { vec![$(crate::trial($host, stringify!($test), $test)),*] };
}

mod account;
mod checkout;
#[allow(dead_code, reason = "the MPI tests use the rest")]
#[path = "../mpi/host.rs"]
mod host;
mod info;
mod licences;
mod packages;

use host::Host;
use libtest_mimic::{Arguments, Completion, Trial};

/// Failures are panics.
fn trial(host: Host, name: &str, test: fn(Host)) -> Trial {
    Trial::ignorable_test(format!("{}::{name}", host.name()), move || {
        match host.check_installed().map(|()| test(host)) {
            Ok(()) => Ok(Completion::Completed),
            Err(why) if std::env::var_os("CI").is_some() => {
                Err(format!("unexpected skip: {why}").into())
            }
            Err(why) => Ok(Completion::ignored_with(format!("skipped: {why}"))),
        }
    })
}

fn main() {
    let mut arguments = Arguments::from_args();
    // Open MPI's launchers race to create and remove the folder that their sessions share.
    arguments.test_threads.get_or_insert(1);
    let all = |host| {
        [checkout::trials, packages::trials, info::trials, licences::trials].map(|list| list(host))
    };
    libtest_mimic::run(&arguments, Host::ALL.into_iter().flat_map(all).flatten().collect()).exit();
}
