//! MPI's one-sided calls. `plugin/` gives these windows to Open MPI, inside the [`tool`]s that are on.
//!
//! `docs/architecture.md` gives the order of the modules, and follows one put through them.

mod alloc_mem;
mod epoch;
mod gpu;
mod intercept;
pub mod memory;
mod message;
mod path;
mod redirect;
mod runtime;
mod settings;
mod shared;
#[cfg(test)]
#[path = "../tests/unit/simulation/mod.rs"]
mod simulation;
mod sync;
pub mod tool;
mod wait;
mod window;

pub use alloc_mem::SharedPool;
pub use runtime::{job, presence};
pub use settings::PARAMETERS;

pub use window::create;

/// To be called after each `dlopen`.
pub fn on_library_loaded() {
    gpu::on_library_loaded();
    redirect::on_library_loaded();
}

/// Every window has been freed.
pub fn finalize() {
    window::ReusableKeys::forget_all();
    runtime::stop();
}

/// What the loom tests and the simulation replace.
mod primitives {
    #[cfg(test)]
    pub use crate::simulation::{AtOnce as Task, run_once, yields_when_idle};
    pub use crossbeam_utils::Backoff;
    #[cfg(not(test))]
    pub use ferry_ffi::progress::{run_once, yields_when_idle};
    #[cfg(not(test))]
    pub use ferry_transport::Task;
    pub use parking_lot::Mutex;
    pub use std::sync::Arc;
    pub use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, Ordering, fence};

    /// Whether an atomic read-modify-write orders all accesses, as `fence(SeqCst)` does.
    pub const EXCHANGE_IS_FENCE: bool = cfg!(target_arch = "x86_64");
}
