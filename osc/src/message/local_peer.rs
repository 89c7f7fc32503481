//! The ranks of a window on one host, as its locks and its gate see them.

use crate::shared::{Control, Entries, FairLock, GateUser};
use ferry_transport::api::Link;
use std::sync::Arc;

#[derive(Clone)]
pub struct LocalPeer {
    /// `None` for this rank itself.
    pub link: Option<Arc<dyn Link>>,
    pub control: Control,
}

impl LocalPeer {
    /// Whether it has died with a lock of the window, or a place in its queue. Which lock is not
    /// known, so none that is taken can be expected to come free.
    pub fn died_locking(&self) -> bool {
        self.has_died() && self.control.has_locks()
    }
}

impl GateUser for &LocalPeer {
    fn lock(&self) -> &FairLock {
        &self.control.lock
    }

    fn entries(&self) -> &Entries {
        &self.control.own.entries
    }

    fn has_died(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.probe_for_loss())
    }
}
