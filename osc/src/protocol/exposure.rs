//! What one rank offers through a window.

use super::lock_proxy::LockProxy;
use super::{Keyring, Regions};
use crate::control::Control;
use crate::layout::Run;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

pub struct Exposure {
    pub bounds: Bounds,
    pub control: Control,
    pub ranks: usize,
    pub lock_proxy: Mutex<LockProxy>,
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
    Fixed { base: usize, size: usize },
    Attached(RwLockReadGuard<'a, Regions>),
}

impl Bounds {
    #[inline]
    pub fn view(&self) -> View<'_> {
        match self {
            &Self::Fixed { base, size } => View::Fixed { base, size },
            Self::Attached(regions) => View::Attached(regions.read()),
        }
    }
}

impl View<'_> {
    /// The address of offset zero.
    #[inline]
    pub fn base(&self) -> usize {
        match self {
            Self::Fixed { base, .. } => *base,
            Self::Attached(_) => 0,
        }
    }

    /// The offsets of the whole window, or of the attached region, that holds `offset`.
    pub fn region_at(&self, offset: usize) -> Option<std::ops::Range<usize>> {
        match self {
            Self::Fixed { size, .. } => Some(0..*size),
            Self::Attached(regions) => regions.last_from(offset),
        }
        .filter(|region| offset < region.end)
    }

    #[inline]
    pub fn covers(&self, offsets: Run) -> bool {
        match self {
            Self::Fixed { size, .. } => offsets.span().is_some_and(|span| span.end <= *size),
            Self::Attached(regions) => regions.covers_run(offsets),
        }
    }
}
