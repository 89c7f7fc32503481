//! The parts of one peer's address space that this process maps.
//!
//! An attachment and each page's first touch are dear, so attachments outlive their windows. The kernel keeps
//! them in step with whatever the peer maps and unmaps.

use super::faults::{self, Watched};
use super::{Calls, PERMIT_MODE, Place, READ_WRITE, calls};
use crate::api::Mapping;
use crate::memory::heap::reserve::Reserve;
use parking_lot::Mutex;
use rustix::param::page_size;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// Attachments are rounded out to this, so that a heap of many regions takes few. Untouched pages cost nothing.
const UNIT: usize = 64 << 20;
/// How many stay without a user.
const MOST_IDLE: usize = 16;

pub struct Attachments {
    segment: i64,
    reserve: Arc<Reserve>,
    permit: OnceLock<Option<Arc<Permit>>>,
    /// The peer's addresses, and that of the first here. In the order of their last imports.
    list: Mutex<Vec<(Range<usize>, usize, Mapping)>>,
}

/// The right to attach.
struct Permit {
    calls: &'static Calls,
    id: i64,
    /// Relaxed: a thread that has met replaced pages was interrupted by their replacement, which follows the store.
    has_faulted: Arc<AtomicBool>,
}

struct Attachment {
    pages: Range<usize>,
    _permit: Arc<Permit>,
    reserve: Arc<Reserve>,
}

impl Attachments {
    /// Of the peer's [`Segment`](super::Segment).
    pub fn new(segment: i64, reserve: Arc<Reserve>) -> Self {
        Self { segment, reserve, permit: OnceLock::new(), list: Mutex::default() }
    }

    pub fn has_faulted(&self) -> bool {
        matches!(self.permit.get(), Some(Some(it)) if it.has_faulted.load(Relaxed))
    }

    /// The address here of the first of the peer's `bytes`.
    pub fn map(
        &self,
        bytes: Range<usize>,
        has_ended: impl Fn() -> bool,
    ) -> Option<(usize, Mapping)> {
        // A segment's id is made of its owner's process id, which another process may have by now.
        let permit = self.permit.get_or_init(|| Permit::new(self.segment).filter(|_| !has_ended()));
        let (permit, mut list) =
            (permit.as_ref().filter(|_| !self.has_faulted())?, self.list.lock());
        let found =
            list.iter().rposition(|(it, ..)| it.start <= bytes.start && bytes.end <= it.end);
        let attach = |unit: usize| {
            self.attach(
                permit,
                bytes.start / unit * unit..bytes.end.checked_next_multiple_of(unit)?,
            )
        };
        let entry = found
            .map(|index| list.remove(index))
            .or_else(|| attach(UNIT))
            .or_else(|| attach(page_size()))?;
        let (address, mapping) = (entry.1 + bytes.start - entry.0.start, entry.2.clone());
        // Attaching succeeds for any addresses. Pages that the kernel cannot pin, such as a device's, only fault.
        let last = Some(address + bytes.len() - 1)
            .filter(|last| last / page_size() > address / page_size());
        let is_reached = faults::can_load(address) && last.is_none_or(faults::can_load);
        list.extend((is_reached || found.is_some()).then_some(entry));
        is_reached.then_some((address, mapping))
    }

    fn attach(
        &self,
        permit: &Arc<Permit>,
        theirs: Range<usize>,
    ) -> Option<(Range<usize>, usize, Mapping)> {
        let (Calls { xpmem_attach, xpmem_detach, .. }, length) = (permit.calls, theirs.len());
        self.reserve.can_spare(length).then_some(())?;
        // SAFETY: the kernel chooses addresses that are free.
        let start = unsafe {
            xpmem_attach(Place { permit: permit.id, offset: theirs.start }, length, null_mut())
        };
        let start = usize::try_from(start).ok()?;
        let (pages, has_faulted) = (start..start + length, permit.has_faulted.clone());
        // SAFETY: the pages are an attachment, which only `forget` ends.
        unsafe {
            faults::watch(Watched {
                pages: pages.clone(),
                detach: *xpmem_detach,
                has_faulted,
                is_replaced: false,
            })
        };
        self.reserve.mapped_bytes.fetch_add(length, Relaxed);
        let attachment =
            Attachment { pages, _permit: permit.clone(), reserve: self.reserve.clone() };
        Some((theirs, start, Mapping::new(Box::new(attachment))))
    }

    /// Detaches those without users, but for the latest if it `keeps_reserve`.
    pub fn trim(&self, keeps_reserve: bool) {
        let (mut list, is_idle) =
            (self.list.lock(), |it: &(_, _, Mapping)| Arc::strong_count(&it.2) == 1);
        let kept = if keeps_reserve { MOST_IDLE } else { 0 };
        let mut excess = kept..list.iter().filter(|it| is_idle(it)).count();
        list.retain(|it| !is_idle(it) || excess.next().is_none());
    }
}

impl Permit {
    fn new(segment: i64) -> Option<Arc<Self>> {
        let calls = calls().ok()?;
        // SAFETY: the call takes no pointer to follow.
        let id = unsafe { (calls.xpmem_get)(segment, READ_WRITE, PERMIT_MODE, 0) };
        (id > 0).then(|| Arc::new(Self { calls, id, has_faulted: Arc::default() }))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        // SAFETY: each attachment holds the permit, so none is left.
        unsafe { (self.calls.xpmem_release)(self.id) };
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // SAFETY: whatever points into the pages keeps this alive. The permit goes afterwards.
        unsafe { faults::forget(self.pages.start) };
        self.reserve.mapped_bytes.fetch_sub(self.pages.len(), Relaxed);
    }
}
