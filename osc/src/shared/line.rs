//! Keeps words that different ranks write apart.

/// A cache line of its own. Pairs of lines, as in `CachePadded`, would add a tenth to a small window.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Line<T>(T);

impl<T> std::ops::Deref for Line<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}
