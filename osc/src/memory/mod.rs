//! Operations, and what they do to memory. Nothing here knows where a window is.

pub mod layout;
mod op;
pub mod reduce;

pub use op::{ATOMIC_PIECE, Action, Op};
