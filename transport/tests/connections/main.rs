//! Listeners and endpoints within one process: over TCP on loopback, or under `scripts/test-verbs`
//! over its host's RDMA device.

/// One trial for each function, under its name.
macro_rules! trials {
    ($method:expr; $($test:ident),*) => { vec![$(crate::trial($method, stringify!($test), $test)),*] };
}

mod every_method;
mod network;
mod process;
#[path = "../support/mod.rs"]
mod support;
mod verbs;

use ferry_transport::api::Transport;
use ferry_transport::connect::ConnectMethod;
use libtest_mimic::{Arguments, Trial};
use std::alloc::{GlobalAlloc, Layout, System};

const TCP: ConnectMethod = ConnectMethod::Socket(Transport::Tcp);
const VERBS_BY_CM: ConnectMethod = ConnectMethod::Cm(Transport::Verbs);
const VERBS_BY_SOCKET: ConnectMethod = ConnectMethod::Socket(Transport::Verbs);

/// No allocation of exactly this size succeeds.
const UNOBTAINABLE: usize = 54_321;

struct FailingAllocator;

// SAFETY: it passes everything on, or fails as an allocator may.
unsafe impl GlobalAlloc for FailingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() == UNOBTAINABLE {
            return std::ptr::null_mut();
        }
        // SAFETY: passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: passed on.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: FailingAllocator = FailingAllocator;

/// Failures are panics.
fn trial(method: ConnectMethod, name: &str, test: fn(ConnectMethod)) -> Trial {
    Trial::test(format!("{method:?}::{name}"), move || {
        test(method);
        Ok(())
    })
}

fn main() {
    let trials = match std::env::var_os("FERRY_VERBS_HOSTS") {
        None => {
            [every_method::trials, network::trials].into_iter().flat_map(|it| it(TCP)).collect()
        }
        Some(_) => [VERBS_BY_CM, VERBS_BY_SOCKET]
            .into_iter()
            .flat_map(|method| {
                every_method::trials(method).into_iter().chain(verbs::trials(method))
            })
            .collect(),
    };
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
