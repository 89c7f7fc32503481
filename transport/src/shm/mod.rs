//! Shared memory between the processes of one host.
//!
//! Each process is a [`Node`] with a [`Heap`] that its [`Peer`]s map, and a mailbox in that heap
//! through which they call it.

mod arena;
mod extents;
mod heap;
mod helper;
mod mailbox;
mod mapping;
mod node;
mod peer;
mod peer_heap;
mod reserve;
pub mod ring;
mod segment;
mod single_copy;
mod streaming;

pub use heap::{Block, Fit, Heap, Location, Purpose};
pub use helper::Helper;
pub use node::{Address, Node};
pub use peer::Peer;
pub use peer_heap::PeerHeap;

/// Whether the process with this [`Address::number`] has certainly ended.
pub fn has_ended(number: i32) -> bool {
    segment::creator_has_ended(number)
}

/// The host's, however few of them this process is bound to.
pub fn cores() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) as usize }
}

/// The longest request or reply.
pub const MAX_MESSAGE: usize = ring::MAX_PAYLOAD;
