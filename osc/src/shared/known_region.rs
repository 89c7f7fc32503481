//! The region of a dynamic window that its owner has last served. Ranks on its host need not ask
//! whether an access within it is in range.

use crate::primitives::Ordering::{Acquire, Relaxed, Release};
use crate::primitives::{AtomicU64, AtomicUsize};
use std::ops::Range;

/// A sequence lock. Each Release pairs with the Acquire loads: whoever sees a new bound also sees
/// that the version has changed.
#[derive(Default)]
#[repr(C)]
pub struct KnownRegion {
    /// Odd during a change.
    version: AtomicU64,
    start: AtomicUsize,
    end: AtomicUsize,
}

impl KnownRegion {
    /// Gives way to another thread that is doing the same. So a detach must keep those out.
    pub fn set(&self, region: Range<usize>) {
        // Relaxed, three times: the exchange checks the version, and the bounds only spare a write.
        let version = self.version.load(Relaxed) & !1;
        if region != (self.start.load(Relaxed)..self.end.load(Relaxed))
            && self.version.compare_exchange(version, version + 1, Acquire, Relaxed).is_ok()
        {
            self.start.store(region.start, Release);
            self.end.store(region.end, Release);
            self.version.store(version + 2, Release);
        }
    }

    pub fn holds(&self, span: &Range<usize>) -> bool {
        let version = self.version.load(Acquire) & !1;
        let (start, end) = (self.start.load(Acquire), self.end.load(Acquire));
        self.version.load(Acquire) == version && start <= span.start && span.end <= end
    }
}
