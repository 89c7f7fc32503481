//! Memory that other processes of the host can map, and how much of it there can be.

pub(crate) mod heap;
pub mod huge_pages;
mod intact;
mod limits;
mod location;
mod own_arenas;
pub mod pool;
pub mod registration;
mod segment;

pub use heap::arena::SMALL;
pub use heap::{Block, Fit, Heap, PRIVATE_FROM, Purpose};
pub use limits::{Limits, available, find_resident, is_commit_strict, is_readable, page_size};
pub(crate) use location::Location;
pub use segment::file::Files;
pub(crate) use segment::mapping::Pages;
pub use segment::mapping::announce_freed;
pub use segment::{creator_has_ended as has_ended, ipc_namespace};
