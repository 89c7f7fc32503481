//! What a window knows about one of its ranks.

use super::epoch::Claim;
use crate::control::Control;
use crate::protocol::{Channel, Key};
use crate::runtime::Ticker;
use crate::stats::Path;
use once_cell::sync::OnceCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Chosen once, when the window is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Loads and stores: the memory is this rank's own, or mapped.
    Direct,
    /// The same for this rank's part of a dynamic window, whose bounds change.
    OwnAttached,
    Messages,
}

/// One cache line, so that threads with different targets share none.
#[repr(align(64))]
pub struct Member {
    /// The address of offset zero: here if the route is direct, and in the rank's process if not.
    pub base: usize,
    pub size: usize,
    /// The size if the route is direct and zero if not, so that one comparison checks both.
    /// Zero also closes the shortcuts, while operations are counted.
    pub direct_size: usize,
    pub unit: i32,
    pub route: Route,
    /// Whether its messages go over verbs, so that puts and gets need none.
    pub has_rdma: bool,
    pub claim: Claim,
    pub ticker: Ticker,
    /// The parity of the rank's posts that access epochs have used.
    pub posts_used: AtomicBool,
    /// `None` for a rank that is reached over the network.
    pub control: Option<Control>,
    pub exposure: Key,
    /// Opened by the first message.
    pub channel: OnceCell<Arc<Channel>>,
}

impl Member {
    pub fn usual_path(&self) -> Path {
        match self.route {
            Route::Direct | Route::OwnAttached => Path::Direct,
            Route::Messages if self.control.is_some() => Path::Ring,
            Route::Messages if self.has_rdma => Path::VerbsMessages,
            Route::Messages => Path::Tcp,
        }
    }
}

const _: () = assert!(size_of::<Member>() == 64);
