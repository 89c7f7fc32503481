//! ferry: MPI one-sided communication, as an Open MPI component.
//!
//! From the top down, each module uses only those after it: `component`, `window`, `runtime`,
//! `protocol`, `locking`, `control`, `reduce`, `layout`. `docs/architecture.md` follows one put through them.

mod component;
mod control;
pub mod layout;
mod locking;
mod protocol;
pub mod reduce;
mod runtime;
mod settings;
mod stats;
mod window;

/// What the loom tests replace with loom's versions.
mod sync {
    pub use parking_lot::Mutex;
    pub use std::sync::Arc;
    pub use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
}
