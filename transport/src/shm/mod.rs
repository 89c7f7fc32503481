//! Shared memory between the processes of one host.
//!
//! Each process has a mailbox in its heap, through which the others call it. A key says where in which
//! segment a range lies.

mod deferred;
mod doorbell;
mod link;
mod mailbox;
mod provider;
mod records;
pub mod ring;
mod single_copy;
mod streaming;
pub(crate) mod xpmem;

pub use provider::Shm;
pub use records::{MAX_MESSAGE, SharedRing};
