//! Bytes and messages between processes. Nothing here knows MPI.
//!
//! Every transport carries *calls*: a request, and a reply whose length the caller states. Calls
//! over one link are served, and answered, in order.

mod error;
mod helper;
pub mod memory;
pub mod shm;

pub use error::{Error, Result};

/// Names one run of one process. It is random, so no other run is mistaken for it.
pub type ProcessId = u64;

/// What a process does with the messages that reach it. Neither method may block.
pub trait Handler: Send + Sync + 'static {
    /// Must write all of `reply`, which is empty if the caller wants none.
    fn serve(&self, from: ProcessId, request: &[u8], reply: &mut [u8]);

    fn on_reply(&self, from: ProcessId, reply: &[u8]);
}
