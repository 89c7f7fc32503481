//! Which offsets of one rank's part of a window are in range.

use crate::gpu;
use crate::memory::layout::{Run, Runs};
use crate::shared::Regions;
use parking_lot::{RwLock, RwLockReadGuard};
use std::cell::Cell;
use std::ops::Range;

pub enum Bounds {
    Fixed {
        base: usize,
        size: usize,
    },
    /// A dynamic window, whose offsets are addresses.
    Attached(Box<RwLock<Regions>>),
}

/// The bounds at one moment. Nothing is detached while it lives.
pub enum View<'a> {
    Fixed {
        base: usize,
        size: usize,
    },
    /// With the region of the last access, where the next mostly is too.
    Attached(RwLockReadGuard<'a, Regions>, Cell<(usize, usize)>),
}

impl Bounds {
    pub fn view(&self) -> View<'_> {
        match self {
            &Self::Fixed { base, size } => View::Fixed { base, size },
            Self::Attached(regions) => View::Attached(regions.read(), Cell::default()),
        }
    }
}

impl View<'_> {
    /// The address of offset zero.
    pub fn base(&self) -> usize {
        match self {
            Self::Fixed { base, .. } => *base,
            Self::Attached(..) => 0,
        }
    }

    /// The offsets around `offset` that one remote key may cover. Memory on a GPU gets none.
    pub fn part_at(&self, offset: usize) -> Option<Range<usize>> {
        match self {
            _ if gpu::holds(self.base().wrapping_add(offset)) => None,
            Self::Fixed { size, .. } => (offset < *size).then_some(0..*size),
            Self::Attached(regions, _) => regions.find(offset),
        }
    }

    /// Whether any byte of `span` is attached.
    pub fn touches(&self, span: &Range<usize>) -> bool {
        matches!(self, Self::Attached(regions, _) if regions.touches(span))
    }

    /// Whether the window holds all of `span`.
    #[inline(always)]
    pub fn holds(&self, span: &Range<usize>) -> bool {
        match self {
            Self::Fixed { size, .. } => span.end <= *size,
            Self::Attached(regions, last) => {
                let mut next = span.start;
                while next < span.end {
                    if !(last.get().0..last.get().1).contains(&next) {
                        let Some(region) = regions.find(next) else { return false };
                        last.set((region.start, region.end));
                    }
                    next = last.get().1;
                }
                true
            }
        }
    }

    /// The gaps between its blocks need not be in range.
    #[inline(always)]
    pub fn covers(&self, offsets: Run) -> bool {
        offsets.span().is_some_and(|span| {
            self.holds(&span) || offsets.blocks().all(|block| self.holds(&block))
        })
    }

    /// The offsets that enclose the runs, if all are in range.
    #[inline(always)]
    pub fn covered_span(&self, runs: impl Runs) -> Option<Range<usize>> {
        let mut all = Range { start: usize::MAX, end: 0 };
        for run in runs.clone() {
            let span = run.span()?;
            all = all.start.min(span.start)..all.end.max(span.end);
        }
        (self.holds(&all) || { runs }.all(|run| self.covers(run))).then_some(all)
    }
}
