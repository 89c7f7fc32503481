//! The ways in which an operation says where some bytes are: one address, a datatype's
//! [`Layout`], a list of runs, or those in a request.

use super::cursor::Cursor;
use super::datatype::{Layout, Walk};
use super::encoded::EncodedRuns;
use super::{Run, RunList, Runs};
use std::iter::{Once, once};
use std::ops::Range;

pub trait Place: Copy {
    type Runs: Runs;
    const IS_ONE_ADDRESS: bool = false;

    /// Where its bytes begin, if they are known to lie together and in order.
    fn contiguous(self) -> Option<usize>;

    /// Encloses its bytes, if MPI has them lie in one variable or array.
    fn object(self) -> Option<Range<usize>> {
        None
    }

    /// Its runs, moved by `base`. They hold `bytes` or more.
    fn runs(self, base: usize, bytes: usize) -> Self::Runs;

    #[inline]
    fn cursor(self, base: usize, bytes: usize) -> Cursor<Self::Runs> {
        Cursor::new(self.runs(base, bytes))
    }
}

impl Place for usize {
    type Runs = Once<Run>;
    const IS_ONE_ADDRESS: bool = true;

    #[inline(always)]
    fn contiguous(self) -> Option<usize> {
        Some(self)
    }

    #[inline(always)]
    fn runs(self, base: usize, bytes: usize) -> Once<Run> {
        once(Run::contiguous(base.wrapping_add(self), bytes))
    }
}

impl<'call> Place for Layout<'call> {
    type Runs = Walk<'call>;

    fn contiguous(self) -> Option<usize> {
        self.first_byte()
    }

    /// Not at `MPI_BOTTOM`.
    fn object(self) -> Option<Range<usize>> {
        self.span().filter(|_| self.address != 0)
    }

    #[inline]
    fn runs(self, base: usize, _bytes: usize) -> Walk<'call> {
        self.at(base.wrapping_add(self.address)).walk()
    }
}

impl Place for EncodedRuns<'_> {
    type Runs = Self;

    fn contiguous(self) -> Option<usize> {
        None
    }

    #[inline]
    fn runs(self, base: usize, _bytes: usize) -> Self {
        self.at(base)
    }
}

impl Place for &[Run] {
    type Runs = smallvec::IntoIter<[Run; 1]>;

    fn contiguous(self) -> Option<usize> {
        if let [Run { start, count: 1, .. }] = self { Some(*start) } else { None }
    }

    fn runs(self, base: usize, _bytes: usize) -> Self::Runs {
        RunList::from_iter(
            self.iter().map(|run| Run { start: base.wrapping_add(run.start), ..*run }),
        )
        .into_iter()
    }
}
