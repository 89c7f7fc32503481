//! How ranks wait for each other: barriers, posts and locks. The calls that use these check first.

mod active;
pub mod gating;
mod locks;
mod stall;
mod status;

pub use active::ActiveState;
pub use locks::{HAS_LOCKED_ALL, HAS_LOCKED_ONE, WindowLocks};
pub use stall::{Awaited, Stall};
pub use status::watch_waits;
