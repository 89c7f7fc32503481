//! Shared memory between the processes of one host.
//!
//! Each process is a [`Node`] with a [`Heap`] that its [`Peer`]s map, and a mailbox in that heap
//! through which they call it.

mod deferred;
mod doorbell;
mod helper;
mod link;
mod mailbox;
mod node;
mod records;
pub mod ring;
mod single_copy;
mod streaming;

pub use helper::start_helper;
pub use link::{Address, Peer};
pub use node::Node;
pub use records::{MAX_MESSAGE, SharedRing};

/// The host's, however few of them this process is bound to.
pub fn cores() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) as usize }
}
