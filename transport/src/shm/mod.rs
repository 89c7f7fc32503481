//! Shared memory between the processes of one host.
//!
//! Each process is a [`Node`] with a pool of memory that its [`Peer`]s map, and a mailbox in that
//! pool through which they call it.

mod extents;
mod helper;
mod mailbox;
mod node;
mod peer;
mod pool;
pub mod ring;
mod segment;
mod single_copy;
mod streaming;

pub use helper::Helper;
pub use node::{Address, Node};
pub use peer::Peer;
pub use pool::{Block, Location};

/// Whether the process with this [`Address::number`] has certainly ended.
pub fn has_ended(number: i32) -> bool {
    segment::creator_has_ended(number)
}

/// Tells this process's registration caches that a peer is about to free these pages.
///
/// # Safety
/// The bytes must lie in a peer's block.
pub unsafe fn forget_pages(address: usize, bytes: usize) {
    let start = address - address % rustix::param::page_size();
    // SAFETY: on shared memory this advice changes no contents.
    unsafe { libc::madvise(start as _, address + bytes - start, libc::MADV_DONTNEED) };
}

/// The host's, however few of them this process is bound to.
pub fn cores() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) as usize }
}

/// The longest request or reply.
pub const MAX_MESSAGE: usize = ring::MAX_PAYLOAD;
