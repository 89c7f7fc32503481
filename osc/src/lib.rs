//! ferry: MPI one-sided communication, as an Open MPI component.
//!
//! `docs/architecture.md` gives the order of the modules, and follows one put through them.

mod alloc_mem;
mod component;
mod epoch;
mod gpu;
mod loader;
pub mod memory;
mod message;
mod observe;
mod path;
mod races;
mod redirect;
mod runtime;
mod settings;
mod shared;
#[cfg(test)]
#[path = "../tests/unit/simulation/mod.rs"]
mod simulation;
mod sync;
mod wait;
mod window;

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
