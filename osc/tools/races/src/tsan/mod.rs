//! Has ThreadSanitizer compare the program's loads and stores with operations.
//!
//! An operation's accesses are made, for the sanitizer alone, by one of its fibers (`fibers`). That follows
//! all that precedes the operation, and precedes all that follows its completion. The sanitizer's report of
//! a race with a fiber becomes one of ferry's (`reports`).

pub mod fibers;
pub mod history;
mod openmp;
pub mod reports;
mod symbols;

use ferry_cabi::{Library, find, thread_sanitizer};
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

pub use openmp::on_library_loaded;

ferry_cabi::symbols! {
    Runtime {
        __tsan_acquire(usize);
        __tsan_release(usize);
        __tsan_create_fiber(c_uint) -> usize;
        __tsan_destroy_fiber(usize);
        __tsan_func_entry(usize);
        __tsan_func_exit();
        __tsan_get_current_fiber() -> usize;
        __tsan_switch_to_fiber(usize, c_uint);
        __tsan_read_range_pc(usize, usize, usize);
        __tsan_write_range_pc(usize, usize, usize);
    }
}

ferry_cabi::symbols! {
    /// clang's runtime does not export them.
    ReportCalls {
        __tsan_get_report_data(
            *const c_void, *mut *const c_char, *mut c_int, *mut c_int, *mut c_int, *mut c_int,
            *mut c_int, *mut c_int, *mut c_int, *mut usize, usize
        ) -> c_int;
        __tsan_get_report_stack(*const c_void, usize, *mut usize, usize) -> c_int;
        __tsan_get_report_mop(
            *const c_void, usize, *mut c_int, *mut usize, *mut c_int, *mut c_int, *mut c_int, *mut usize, usize
        ) -> c_int;
    }
}

static RUNTIME: LazyLock<Option<Runtime>> =
    LazyLock::new(|| Runtime::resolve(|name| find(&Library::this(), name)).ok());

/// Relaxed: set while MPI starts. A late look after it is cleared only checks a little more.
static IS_ON: AtomicBool = AtomicBool::new(false);
static UNCHECKED: parking_lot::Mutex<Option<&str>> = parking_lot::Mutex::new(None);

pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Why the loads and stores of a program that was built with the sanitizer go unchecked.
pub fn why_off() -> Option<&'static str> {
    *UNCHECKED.lock()
}

/// Takes the sanitizer's reports, of which the first may come before `MPI_Init` returns.
pub fn open() {
    if thread_sanitizer::is_present() {
        let runtime = RUNTIME.as_ref().ok_or("this ThreadSanitizer has no fibers");
        runtime.and_then(reports::start).unwrap_or_else(give_up);
    }
}

pub fn start() {
    if let Some(runtime) = RUNTIME.as_ref().filter(|_| why_off().is_none()) {
        fibers::start(runtime);
        IS_ON.store(true, Relaxed);
        openmp::start();
    }
}

fn give_up(why: &'static str) {
    IS_ON.store(false, Relaxed);
    UNCHECKED.lock().get_or_insert(why);
}

pub fn stop() {
    IS_ON.store(false, Relaxed);
    fibers::stop();
    history::stop();
}

/// Only its address matters: the sanitizer keeps a clock for each that is released.
type Marker = AtomicU64;

fn address<T>(of: &T) -> usize {
    std::ptr::from_ref(of).addr()
}

/// What this thread has done so far precedes a later [`acquire`] of the same address.
fn release(address: usize) {
    if let Some(runtime) = RUNTIME.as_ref() {
        // SAFETY: it changes only the sanitizer's record.
        unsafe { (runtime.__tsan_release)(address) };
    }
}

fn acquire(address: usize) {
    if let Some(runtime) = RUNTIME.as_ref() {
        // SAFETY: likewise.
        unsafe { (runtime.__tsan_acquire)(address) };
    }
}
