//! Where the bytes of a buffer lie, and moving them between two such layouts.
//!
//! Every layout is a sequence of strided [`Run`]s. That is also what travels to a target, which
//! therefore needs no datatypes.

mod copy;
mod cursor;
mod datatype;
mod encoded;
mod place;

pub use copy::{copy_bytes, copy_layout, pack, unpack};
pub use cursor::{Cursor, RunList, Strided, zip};
pub use datatype::Layout;
pub use encoded::{EncodedRuns, RunEncoder};
pub use place::Place;

use std::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `count` blocks of `length` bytes, `stride` apart. `start` is an address or a window offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Run {
    pub start: usize,
    pub length: usize,
    pub count: usize,
    pub stride: isize,
}

/// A source of runs, none of them empty.
pub trait Runs: Iterator<Item = Run> + Clone {}

impl<T: Iterator<Item = Run> + Clone> Runs for T {}

impl Run {
    pub fn contiguous(start: usize, length: usize) -> Self {
        Self { start, length, count: 1, stride: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.length * self.count
    }

    /// From its lowest byte to past its highest. `None` if it has no blocks or wraps around.
    #[inline]
    pub fn span(&self) -> Option<Range<usize>> {
        let reach = self.stride.checked_mul(self.count.checked_sub(1)?.try_into().ok()?)?;
        let last = self.start.checked_add_signed(reach)?;
        Some(self.start.min(last)..self.start.max(last).checked_add(self.length)?)
    }

    /// The run must have a [`Self::span`].
    pub fn blocks(self) -> impl Iterator<Item = Range<usize>> {
        let start = move |index| self.start.wrapping_add_signed(self.stride * index as isize);
        (0..self.count).map(move |index| start(index)..start(index) + self.length)
    }
}
