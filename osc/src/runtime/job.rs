//! A duplicate of `MPI_COMM_WORLD`, for the messages of tools that every rank has on.

use super::presence::Tools;
use ferry_ffi::two_sided::CommHandle;
use ferry_ffi::{Comm, Result};
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};

/// Open MPI frees it as it finalizes.
static COMM: Mutex<Option<CommHandle>> = Mutex::new(None);

/// `MPI_Init` is about to return, so no attribute's callback can run. Returns the tools of all ranks.
pub fn start(world: &Comm) -> Result<Tools> {
    let tools = Tools::of_all(world)?;
    *COMM.lock() = (!tools.is_empty()).then(|| world.handle().duplicate()).transpose()?;
    Ok(tools)
}

pub(super) fn stop() {
    *COMM.lock() = None;
}

pub fn comm() -> Option<CommHandle> {
    *COMM.lock()
}

/// What the messages with a tag are for.
#[derive(Clone, Copy)]
pub enum Topic {
    Job,
    Creation,
    Window,
}

impl Topic {
    /// Threads may be busy with several subjects at once, so those seldom get the same tag.
    pub fn tag(self, subject: impl Hash) -> i32 {
        /// MPI has tags up to 32,767 at least.
        const TAGS: u64 = 8192;
        (self as u64 * TAGS + FxBuildHasher.hash_one(subject) % TAGS) as i32
    }
}
