//! A queue pair, and the queues of its sends, receives and completions.

pub mod completions;
pub mod pair;
pub mod receives;
pub mod sends;
