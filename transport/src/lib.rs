//! Bytes and messages between processes. Nothing here knows MPI.
//!
//! The layer above sees [`api`], starts the providers through [`registry`], and takes what they can export
//! cheaply from [`memory`]. The other public modules are so only for this crate's tests.

pub mod api;
pub mod connect;
pub mod copy;
mod error;
pub mod fabric;
mod helper;

mod locality;
pub mod memory;
mod ofi;
pub mod registry;
pub mod shm;
pub mod stream;
pub mod tuning;
pub mod verbs;

pub use error::{Error, Result};
pub use helper::{Helper, Task};

/// What the loom tests replace with loom's versions.
mod primitives {
    pub use parking_lot::Mutex;
    use rustix::thread::futex;
    pub use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

    /// It may also return for no reason.
    pub fn futex_wait(word: &AtomicU32, expected: u32) {
        let _ = futex::wait(word, futex::Flags::empty(), expected, None);
    }

    pub fn futex_wake(word: &AtomicU32) {
        // It fails only for an address that is not mapped.
        let _ = futex::wake(word, futex::Flags::empty(), 1);
    }
}

fn random<T: zerocopy::FromBytes + zerocopy::IntoBytes>() -> Result<T> {
    let mut value = T::new_zeroed();
    let filled = getrandom::fill(value.as_mut_bytes());
    filled
        .map_err(|error| std::io::Error::other(error.to_string()))
        .map_err(Error::system("get random numbers"))?;
    Ok(value)
}
