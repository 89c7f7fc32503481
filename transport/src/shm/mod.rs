//! Shared memory between the processes of one host.
//!
//! Each process is a [`Node`] with a [`Heap`] that its [`Peer`]s map, and a mailbox in that heap
//! through which they call it.

mod arena;
mod deferred;
mod doorbell;
mod extents;
mod file;
mod heap;
mod helper;
mod huge_page_policy;
pub mod huge_pages;
mod intact;
mod location;
mod mailbox;
mod mapping;
mod node;
mod own_arenas;
mod peer;
mod peer_heap;
pub mod pool;
mod records;
mod reserve;
pub mod ring;
mod segment;
mod single_copy;
mod streaming;

pub use arena::SMALL;
pub use file::Files;
pub use heap::{Block, Fit, Heap, PRIVATE_FROM, Purpose};
pub use helper::start_helper;
pub use location::{ArenaLocation, Location};
pub use node::Node;
pub use peer::{Address, Peer};
pub use peer_heap::PeerHeap;
pub use records::{MAX_MESSAGE, SharedRing};
pub use segment::ipc_namespace;

/// Whether the process with this [`Address::number`] has certainly ended.
pub fn has_ended(number: i32) -> bool {
    segment::creator_has_ended(number)
}

/// The host's, however few of them this process is bound to.
pub fn cores() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) as usize }
}
