//! Which memory to register, how much of it at a time, and for how long.

mod cache;
mod chunk;

pub use cache::{KnownMemory, find, release_all};
pub use chunk::{CHUNK, Chunker};

use crate::Result;
use crate::api::{Access, Registration, RmaDomain};
use std::ops::Range;

/// Registers memory for other processes. Buffers can be copied at little cost, so their registrations give way.
///
/// # Safety
/// Other processes may read and write the bytes for as long as the result lives.
pub unsafe fn export(domain: &dyn RmaDomain, bytes: Range<usize>) -> Result<Registration> {
    // SAFETY: the caller allows that access.
    let pin = || unsafe { domain.register(bytes.start, bytes.len(), Access::Remote) };
    match pin() {
        Err(error) if error.is_locked_memory() && release_all() => pin(),
        outcome => outcome,
    }
}

#[cfg(test)]
#[path = "../../../tests/unit/registration.rs"]
mod tests;
