//! Installs ferry in each way that it ships, into a scratch home, outside the checkout.
//!
//! A test that cannot run here says "skipped" and why. With `CI` set, that fails it.

/// One trial for each function, under its name.
macro_rules! trials {
    ($open_mpi:expr; $($test:ident),*) => { vec![$(crate::trial($open_mpi, stringify!($test), $test)),*] };
}

mod account;
mod checkout;
mod clusters;
mod info;
mod licences;
#[allow(dead_code, reason = "the MPI tests use the rest")]
#[path = "../mpi/open_mpi.rs"]
mod open_mpi;
mod packages;

use libtest_mimic::{Arguments, Completion, Trial};
use open_mpi::OpenMpi;

/// Failures are panics.
fn trial(open_mpi: OpenMpi, name: &str, test: fn(OpenMpi)) -> Trial {
    Trial::ignorable_test(format!("{}::{name}", open_mpi.name()), move || {
        match open_mpi.check_installed().map(|()| test(open_mpi)) {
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
    let all = |open_mpi| {
        [checkout::trials, packages::trials, clusters::trials, info::trials, licences::trials]
            .map(|list| list(open_mpi))
    };
    libtest_mimic::run(&arguments, OpenMpi::ALL.into_iter().flat_map(all).flatten().collect())
        .exit();
}
