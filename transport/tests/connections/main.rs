//! Listeners and endpoints within one process: over TCP on loopback, or under `scripts/test-verbs`
//! over its host's RDMA device.

/// One trial for each function, under its name.
macro_rules! trials {
    ($method:expr; $($test:ident),*) => { vec![$(crate::trial($method, stringify!($test), $test)),*] };
}

mod every_method;
mod network;
mod process;
mod scale;
#[path = "../support/mod.rs"]
mod support;
mod verbs;

use ferry_transport::connect::ConnectMethod;
use libtest_mimic::{Arguments, Completion, Trial};
use process::Process;
use std::alloc::{GlobalAlloc, Layout, System};

const TCP: ConnectMethod = ConnectMethod::Tcp;
const VERBS_BY_CM: ConnectMethod = ConnectMethod::Cm;
const VERBS_BY_SOCKET: ConnectMethod = ConnectMethod::Socket;

/// An emulated device is slow, so CI runs the tests with one of these in their name.
const IN_PART: [&str; 4] =
    ["mlx5::", "Socket::two_processes_", "Socket::either_direction", "irdma::Cm::more_senders"];

/// No allocation of exactly this size succeeds.
const UNOBTAINABLE: usize = 54_321;

struct FailingAllocator;

// SAFETY: it passes everything on, or fails as an allocator may.
unsafe impl GlobalAlloc for FailingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() == UNOBTAINABLE {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller keeps the contract of `GlobalAlloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the contract of `GlobalAlloc`.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: FailingAllocator = FailingAllocator;

/// The one that `mpi-tests/devices` imitates, if it is preloaded.
fn device() -> Option<String> {
    std::env::var("FERRY_DEVICE").ok()
}

/// Failures are panics.
fn trial(method: ConnectMethod, name: &str, test: fn(ConnectMethod)) -> Trial {
    Trial::test(
        format!("{}{method:?}::{name}", device().map_or(String::new(), |it| it + "::")),
        move || {
            test(method);
            Ok(())
        },
    )
}

fn verbs_trials(method: ConnectMethod) -> Vec<Trial> {
    if method == VERBS_BY_CM && Process::new(method, 1).contact.cm_address().is_none() {
        let why = "rdma_cm does not reach these listeners, which are on loopback";
        // That is so on InfiniBand, which this profile imitates.
        let is_expected =
            device().is_some_and(|it| it == "omni-path") || std::env::var_os("CI").is_none();
        let skip = move || match is_expected {
            true => Ok(Completion::ignored_with(format!("skipped: {why}"))),
            false => Err(format!("unexpected skip: {why}").into()),
        };
        return vec![Trial::ignorable_test(format!("{method:?}::every_test"), skip)];
    }
    let counted = device().map_or(Vec::new(), |_| scale::trials(method));
    [every_method::trials(method), verbs::trials(method), counted].into_iter().flatten().collect()
}

fn main() {
    let mut trials: Vec<Trial> = match std::env::var_os("FERRY_VERBS_HOSTS") {
        None => {
            [every_method::trials, network::trials].into_iter().flat_map(|it| it(TCP)).collect()
        }
        Some(_) => [VERBS_BY_CM, VERBS_BY_SOCKET].into_iter().flat_map(verbs_trials).collect(),
    };
    if std::env::var("FERRY_VERBS_SUITE").is_ok_and(|suite| suite == "part") {
        let all = trials.len();
        let is_in_part = |name: &str| IN_PART.iter().any(|it| name.contains(it));
        trials.retain(|trial| is_in_part(trial.name()) || trial.name().ends_with("every_test"));
        println!("{} tests are skipped, since FERRY_VERBS_SUITE is part", all - trials.len());
    }
    let mut arguments = Arguments::from_args();
    // The device's counts are those of the whole process.
    arguments.test_threads = device().map(|_| 1).or(arguments.test_threads);
    libtest_mimic::run(&arguments, trials).exit();
}
