//! What one rank offers through a window.

use super::lock_proxy::LockProxy;
use super::{Keyring, Neighbour, Regions};
use crate::control::Control;
use crate::layout::Run;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;

pub struct Exposure {
    pub bounds: Bounds,
    pub control: Control,
    pub ranks: usize,
    pub lock_proxy: Mutex<LockProxy>,
    /// This host's ranks, the one with the gate first. Set once they are mapped, if other hosts have ranks.
    pub neighbours: OnceLock<Box<[Neighbour]>>,
    pub keyring: Keyring,
}

pub enum Bounds {
    Fixed {
        base: usize,
        size: usize,
    },
    /// A dynamic window, whose offsets are addresses.
    Attached(RwLock<Regions>),
}

/// The bounds at one moment. Nothing is detached while it lives.
pub enum View<'a> {
    Fixed {
        base: usize,
        size: usize,
    },
    /// With the stretch of attached bytes of the last access, where the next mostly is too.
    Attached(RwLockReadGuard<'a, Regions>, Cell<(usize, usize)>),
}

impl Bounds {
    #[inline]
    pub fn view(&self) -> View<'_> {
        match self {
            &Self::Fixed { base, size } => View::Fixed { base, size },
            Self::Attached(regions) => View::Attached(regions.read(), Cell::default()),
        }
    }
}

impl View<'_> {
    /// The address of offset zero.
    #[inline]
    pub fn base(&self) -> usize {
        match self {
            Self::Fixed { base, .. } => *base,
            Self::Attached(..) => 0,
        }
    }

    /// The offsets around `offset` that one remote key may cover: see [`Regions::part_at`].
    pub fn part_at(&self, offset: usize) -> Option<Range<usize>> {
        match self {
            Self::Fixed { size, .. } => (offset < *size).then_some(0..*size),
            Self::Attached(regions, _) => regions.part_at(offset),
        }
    }

    /// Whether the window holds all of `span`.
    #[inline(always)]
    pub fn holds(&self, span: &Range<usize>) -> bool {
        match self {
            Self::Fixed { size, .. } => span.end <= *size,
            Self::Attached(regions, last) => {
                if !(last.get().0..last.get().1).contains(&span.start) {
                    last.set(
                        regions
                            .last_from(span.start)
                            .map_or((0, 0), |region| (region.start, region.end)),
                    );
                }
                span.end <= last.get().1
            }
        }
    }

    #[inline]
    pub fn covers(&self, offsets: Run) -> bool {
        match self {
            Self::Fixed { size, .. } => offsets.span().is_some_and(|span| span.end <= *size),
            Self::Attached(regions, _) => {
                offsets.span().is_some_and(|span| self.holds(&span)) || regions.covers_run(offsets)
            }
        }
    }

    /// A stretch of attached bytes that has just been looked up.
    #[inline]
    pub fn last_region(&self) -> Option<Range<usize>> {
        let Self::Attached(_, last) = self else { return None };
        Some(last.get().0..last.get().1).filter(|region| !region.is_empty())
    }
}
