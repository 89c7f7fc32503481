//! How ranks wait for each other: barriers, posts and locks. The calls that use these check first.

mod active;
mod gates;
pub mod gating;
pub mod lock_history;
mod locks;
mod stall;
mod status;

pub use active::ActiveState;
pub use locks::WindowLocks;
pub use stall::{Awaited, Stall};
pub use status::{watch_waits, window_title};
