//! What a window knows about one of its ranks. The paths are chosen when the window is created.

use crate::epoch::HoldCell;
use crate::message::{Origin, WindowId};
use crate::runtime::ProgressBudget;
use crate::shared::Control;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, OnceLock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataPath {
    /// Loads and stores. Offset zero is at `base` in this process.
    Mapped {
        base: usize,
    },
    /// The same for this rank's own part of a dynamic window, whose offsets are addresses. Whatever
    /// its path, another rank of the host is reached like this in the regions that are shared memory.
    Regions,
    /// Long puts and gets are copied by the kernel, and the rest is messages. Offset zero is at
    /// `remote_base` in the peer's process.
    SingleCopy {
        remote_base: usize,
    },
    /// Most puts and gets are carried out by NICs, and the rest is messages.
    Rma,
    Messages,
}

impl DataPath {
    /// Whether every operation is finished when its call returns.
    #[inline(always)]
    pub fn is_loads_and_stores(self) -> bool {
        matches!(self, Self::Mapped { .. } | Self::Regions)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockPath {
    /// By this rank's own atomic instructions.
    Mapped,
    /// By the peer, on this rank's behalf.
    Proxy,
    Nic,
}

/// Who applies accumulates to aligned elements of eight bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicPath {
    /// Whoever the data path says.
    Cpu,
    Nic,
}

/// One cache line, so that threads with different targets share none.
#[repr(align(64))]
pub struct Peer {
    pub data: DataPath,
    /// Whether a flush of it only has to order loads and stores.
    pub is_flushed_at_once: bool,
    pub lock: LockPath,
    pub atomics: AtomicPath,
    /// In a dynamic window only the peer knows its bounds, so this is the most that there could be.
    pub size: usize,
    pub unit: i32,
    /// If this rank maps it.
    pub control: Option<Control>,
    /// How the peer names its part of the window.
    pub window: WindowId,
    pub hold: HoldCell,
    pub budget: ProgressBudget,
    /// The parity of the peer's posts that access epochs have used. Relaxed: those follow one another.
    pub posts_used: AtomicBool,
    /// Long copies that are not offered to it. Relaxed: it only chooses a path.
    pub offers_to_skip: AtomicU8,
    /// Made by the first message.
    pub origin: OnceLock<Arc<Origin>>,
}

const _: () = assert!(size_of::<Peer>() == 64);
