//! Listeners and endpoints within one process: over TCP on loopback, or under `scripts/test-verbs`
//! over its host's RDMA device.

/// One trial for each function, under its name.
macro_rules! trials {
    ($way:expr; $($test:ident),*) => { vec![$(crate::trial($way, stringify!($test), $test)),*] };
}

mod every_way;
mod process;
#[path = "../support/mod.rs"]
mod support;
mod verbs;

use ferry_transport::net::Way;
use libtest_mimic::{Arguments, Trial};
use std::alloc::{GlobalAlloc, Layout, System};

/// No allocation of exactly this size succeeds.
const UNOBTAINABLE: usize = 54_321;

struct Stingy;

// SAFETY: it passes everything on, or fails as an allocator may.
unsafe impl GlobalAlloc for Stingy {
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
static ALLOCATOR: Stingy = Stingy;

/// Failures are panics.
fn trial(way: Way, name: &str, test: fn(Way)) -> Trial {
    Trial::test(format!("{way:?}::{name}"), move || {
        test(way);
        Ok(())
    })
}

fn main() {
    let trials = match std::env::var_os("FERRY_VERBS_HOSTS") {
        None => every_way::trials(Way::Tcp),
        Some(_) => [Way::VerbsByCm, Way::VerbsBySocket]
            .into_iter()
            .flat_map(|way| every_way::trials(way).into_iter().chain(verbs::trials(way)))
            .collect(),
    };
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
