//! Which offsets of one rank's part of a window are in range.

use crate::memory::layout::{Run, Runs};
use crate::shared::Regions;
use parking_lot::{RwLock, RwLockReadGuard};
use std::cell::Cell;
use std::ops::Range;

#[derive(Default)]
pub struct Bounds {
    /// The address of offset zero.
    pub base: usize,
    pub size: usize,
    /// Those of a dynamic window, whose base and size are zero.
    pub regions: Option<Box<RwLock<Regions>>>,
}

/// The bounds at one moment. Nothing is detached while it lives.
pub struct View<'a> {
    pub base: usize,
    regions: Option<RwLockReadGuard<'a, Regions>>,
    /// The whole window, or the region of the last access, where the next mostly is too.
    last: Cell<(usize, usize)>,
}

impl Bounds {
    pub fn attached(regions: Regions) -> Self {
        Self { base: 0, size: 0, regions: Some(Box::new(regions.into())) }
    }

    pub fn view(&self) -> View<'_> {
        let regions = self.regions.as_ref().map(|regions| regions.read());
        View { base: self.base, regions, last: (0, self.size).into() }
    }
}

impl View<'_> {
    /// The window, or a region, that holds `offset`.
    #[inline(always)]
    pub fn part_at(&self, offset: usize) -> Option<Range<usize>> {
        if !(self.last.get().0..self.last.get().1).contains(&offset) {
            let region = self.regions.as_ref()?.find(offset)?;
            self.last.set((region.start, region.end));
        }
        Some(self.last.get().0..self.last.get().1)
    }

    /// Whether any byte of `span` is attached.
    pub fn touches(&self, span: &Range<usize>) -> bool {
        self.regions.as_ref().is_some_and(|regions| regions.touches(span))
    }

    /// Whether the window holds all of `span`.
    #[inline(always)]
    pub fn holds(&self, span: &Range<usize>) -> bool {
        let mut next = span.start;
        while next < span.end {
            let Some(part) = self.part_at(next) else { return false };
            next = part.end;
        }
        true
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
