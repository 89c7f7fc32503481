//! The bytes of one rank that operations access, and which of those accesses conflict.

use crate::limit::{self, Charge, RANGE_BYTES};
use crate::note::{Access, Epoch};
use crate::ranges::{intersection, overlap};
use ferry_stacks::Site;
use rangemap::RangeSet;
use std::ops::Range;

/// What the operations of a [`Group`] have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Accessor {
    pub origin: usize,
    pub site: Site,
    pub access: Access,
    /// See `Order::start_of`.
    pub start: u64,
    /// Where their elements begin, modulo their size, if that is known.
    pub(super) phase: Option<usize>,
    /// Whether the origin has completed them. In an active epoch, they still conflict with others'.
    pub(super) is_complete: bool,
}

pub type Completed = Vec<(Accessor, RangeSet<usize>)>;

struct Group {
    source: Accessor,
    bytes: RangeSet<usize>,
    /// Whether another origin may have written some of the bytes meanwhile.
    is_disturbed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    Plain,
    ElementTypes,
    ElementBoundaries,
}

/// A loop makes one group, so there are few however many operations are in flight.
#[derive(Default)]
pub struct Accesses {
    groups: Vec<Group>,
    charge: Charge,
}

impl Accessor {
    pub fn new(origin: usize, site: Site, access: Access, block: &Range<usize>) -> Self {
        // The members of a pair may lie apart, so that a block need not begin with one.
        let size = access.element().filter(|it| !it.is_pair()).map(|it| it.size());
        let phase = size.map(|size| block.start % size);
        Self { origin, site, access, start: 0, phase, is_complete: false }
    }

    pub fn at_any_time(self) -> Self {
        Self { start: 0, is_complete: false, ..self }
    }

    /// If the two touch the same bytes.
    fn conflict_with(&self, later: &Self) -> Option<Conflict> {
        let is_ordered = self.access.epoch != later.access.epoch
            || (self.is_complete && self.origin == later.origin);
        self.clash(later).filter(|_| !is_ordered)
    }

    /// The same, if nothing orders them.
    pub fn clash(&self, later: &Self) -> Option<Conflict> {
        let (first, second) = (self.access, later.access);
        if !(first.writes || second.writes) {
            None
        } else if !(first.is_atomic && second.is_atomic) {
            Some(Conflict::Plain)
        } else if self.origin == later.origin && (first.moves_bytes || second.moves_bytes) {
            // One origin's accumulates keep their order. ARMCI-MPI makes its puts and gets so.
            None
        } else if first.element()? != second.element()? {
            Some(Conflict::ElementTypes)
        } else {
            (self.phase != later.phase).then_some(Conflict::ElementBoundaries)
        }
    }
}

impl Accesses {
    /// Calls `on_conflict` with each earlier source that the block conflicts with. Returns false if there
    /// is no memory to record it. `is_disturbed`: whether another origin is writing there now.
    pub fn add(
        &mut self,
        source: Accessor,
        block: Range<usize>,
        mut is_disturbed: bool,
        mut on_conflict: impl FnMut(&Accessor, Conflict, Range<usize>),
    ) -> bool {
        for group in &mut self.groups {
            let (earlier, conflict) = (&group.source, group.source.conflict_with(&source));
            let may_disturb = earlier.origin != source.origin && earlier.access.is_passive();
            let matters = conflict.is_some() || may_disturb;
            if let Some(shared) = matters.then(|| overlap(&group.bytes, &block)).flatten() {
                if let Some(conflict) = conflict {
                    on_conflict(earlier, conflict, shared);
                }
                is_disturbed |= may_disturb && earlier.access.writes;
                group.is_disturbed |= may_disturb && source.access.writes;
            }
        }
        let fits = self.charge.try_grow(RANGE_BYTES, &limit::LEDGER);
        if fits {
            let group = self.group(source);
            group.bytes.insert(block);
            group.is_disturbed |= is_disturbed;
        }
        fits
    }

    fn group(&mut self, source: Accessor) -> &mut Group {
        let index = self.groups.iter().position(|it| it.source == source).unwrap_or_else(|| {
            self.groups.push(Group { source, bytes: RangeSet::new(), is_disturbed: false });
            self.groups.len() - 1
        });
        &mut self.groups[index]
    }

    /// Notes that `origin` writes the block now.
    pub fn disturb(&mut self, origin: usize, block: &Range<usize>) {
        for group in self.groups.iter_mut().filter(|it| it.source.origin != origin) {
            group.is_disturbed |= group.bytes.overlaps(block);
        }
    }

    /// Completes a fetch from the block. An atomic one completes the origin's other atomic operations on
    /// those bytes too, since they are carried out in order.
    pub fn complete_fetch(
        &mut self,
        origin: usize,
        fetch: Access,
        block: &Range<usize>,
    ) -> Completed {
        let is_ended = |&Accessor { origin: theirs, access, is_complete, .. }: &Accessor| {
            theirs == origin
                && !is_complete
                && access.is_atomic == fetch.is_atomic
                && (access.is_atomic || !access.writes)
        };
        let mut completed = Completed::new();
        for group in
            self.groups.iter_mut().filter(|it| is_ended(&it.source) && it.bytes.overlaps(block))
        {
            let parts = group.bytes.overlapping(block);
            let parts = parts.map(|it| intersection(it, block));
            completed.push((group.source, parts.collect()));
            group.bytes.remove(block.clone());
        }
        for (source, bytes) in completed.iter().filter(|it| !it.0.access.is_passive()) {
            self.group(Accessor { is_complete: true, ..*source })
                .bytes
                .extend(bytes.iter().cloned());
        }
        completed
    }

    /// Completes all operations of `origin`.
    pub fn complete(&mut self, origin: usize) -> Completed {
        let mut completed = Completed::new();
        self.groups.retain_mut(|Group { source, bytes, .. }| {
            if source.origin != origin || source.is_complete {
                return true;
            }
            let is_kept = !source.access.is_passive();
            completed.push((*source, if is_kept { bytes.clone() } else { std::mem::take(bytes) }));
            source.is_complete = true;
            is_kept
        });
        completed
    }

    pub fn end_exposure(&mut self) {
        self.groups.retain(|it| it.source.access.is_passive());
    }

    /// Gives back the memory that is no longer needed.
    pub fn tidy(&mut self) {
        self.groups.retain(|it| !it.bytes.is_empty());
        self.charge.shrink_to(self.groups.iter().map(|it| it.bytes.len() * RANGE_BYTES).sum());
    }

    /// The accesses of the present fence or exposure epoch.
    pub fn active(&self) -> impl Iterator<Item = (&Accessor, &RangeSet<usize>)> {
        let all = self.groups.iter().map(|it| (&it.source, &it.bytes));
        all.filter(|(source, _)| source.access.epoch != Epoch::Lock)
    }

    /// Whether the site's operations have had these bytes to themselves, so that only a store can have
    /// changed them.
    pub fn is_undisturbed(&self, origin: usize, site: Site, bytes: &Range<usize>) -> bool {
        let is_meant = |it: &&Group| {
            (it.source.origin, it.source.site) == (origin, site) && it.bytes.overlaps(bytes)
        };
        let mut groups = self.groups.iter().filter(is_meant).peekable();
        groups.peek().is_some() && groups.all(|it| !it.is_disturbed)
    }
}
