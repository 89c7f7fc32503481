//! Which memory to register, how much of it at a time, and for how long.

mod cache;
mod chunk;

pub use cache::{KnownMemory, find, release_all};
pub use chunk::{CHUNK, Chunker};

#[cfg(test)]
#[path = "../../../tests/unit/registration.rs"]
mod tests;
