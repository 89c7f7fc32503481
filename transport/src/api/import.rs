//! What exporting a range gives its owner, and what importing it gives another process.

use serde::{Deserialize, Serialize};
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Names exported memory. Only its provider can read it. Zeros stand for memory that it cannot export.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
)]
#[repr(transparent)]
pub struct Key(pub [u64; 4]);

impl Key {
    pub const NONE: Self = Self([0; 4]);
}

/// How this process can reach a range that another has exported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Import {
    /// By loads and stores, from that address.
    Mapped(usize),
    /// By [`Link::single_copy`].
    Copy,
    /// By [`Link::open_rma`].
    Rma(Key),
    /// Only by messages.
    #[default]
    Nothing,
}

/// Why a key is imported.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// The memory may never be accessed, so a mapping that is dear is left for later.
    Perhaps,
    Access,
    /// Failing to map it is an error, and the address space may be used up for it.
    Mapping,
}

/// Keeps memory mapped. Boxed, so that it takes one word in a record for each rank.
pub type Mapping = Arc<Box<dyn Send + Sync>>;
