//! What a window knows about one of its ranks.

use crate::epoch::Hold;
use crate::message::{Origin, WindowId};
use crate::runtime::ProgressBudget;
use crate::shared::Control;
use atomic::Atomic;
use ferry_transport::api::Mapping;
use once_cell::race::OnceBox;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8};

/// How an operation reaches its target's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Path {
    /// By loads and stores.
    Mapped,
    /// This rank's own memory, where that needs a look first: it is attached, or on a GPU.
    Own,
    /// By loads and stores if its first access can map it, and otherwise as [`Self::Copy`].
    Deferred,
    /// By the kernel's single copy.
    Copy,
    /// By the NICs.
    Rma,
    #[default]
    Messages,
}

/// One cache line, so that threads with different targets share none.
#[derive(Default)]
#[repr(align(64))]
pub struct Peer {
    /// The best for its part of the window as a whole. Regions of that may be mapped all the same.
    pub path: Path,
    /// The address of offset zero: in this process if it is mapped, and otherwise in the peer.
    pub base: usize,
    pub(super) _mapping: Option<Mapping>,
    /// Whether a flush of it only has to order loads and stores.
    /// Relaxed: the thread that sends a message clears it first, and the user orders that before a flush.
    pub is_flushed_at_once: AtomicBool,
    /// Whether its lock is worked by loads and stores, and one thread at a time is inside MPI.
    pub has_lock_shortcuts: bool,
    /// In a dynamic window only the peer knows its bounds, so this is the most that there could be.
    pub size: usize,
    pub unit: i32,
    /// If this rank maps it.
    pub control: Option<Control>,
    /// How the peer names its part of the window.
    pub window: WindowId,
    pub hold: Atomic<Hold>,
    pub budget: ProgressBudget,
    /// The parity of the peer's posts that access epochs have used. Relaxed: those follow one another.
    pub posts_used: AtomicBool,
    /// Long copies that are not offered to it. Relaxed: it only chooses a path.
    pub offers_to_skip: AtomicU8,
    /// Made by the first message.
    pub origin: OnceBox<Arc<Origin>>,
}

const _: () = assert!(size_of::<Peer>() == 64);
