//! The ranks of a window on one host, as its locks and its gate see them.

use crate::control::{Control, Entrant, Entries, FairLock};
use ferry_transport::Link;

#[derive(Clone)]
pub struct Neighbour {
    /// `None` for this rank itself.
    pub link: Option<Link>,
    pub control: Control,
}

impl Neighbour {
    /// Whether it has died with a lock of the window, or a place in its queue. Which lock is not
    /// known, so none that is taken can be expected to come free.
    pub fn died_locking(&self) -> bool {
        self.has_died() && self.control.has_locks()
    }
}

impl Entrant for Neighbour {
    fn lock(&self) -> &FairLock {
        self.control.lock()
    }

    fn entries(&self) -> &Entries {
        self.control.entries()
    }

    fn has_died(&self) -> bool {
        self.link.as_ref().is_some_and(Link::probe_for_loss)
    }
}
