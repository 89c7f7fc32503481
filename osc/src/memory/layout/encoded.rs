//! Runs as they travel in a request.
//!
//! An irregular layout has a run for every few elements, so most take a short form. Any other follows
//! a short one of zeros.

use super::Run;

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ShortRun {
    start: usize,
    length: u16,
    count: u16,
    stride: i32,
}

#[derive(Default)]
pub struct RunEncoder {
    /// Until there is a second, since most layouts have none.
    first: Option<ShortRun>,
    all: Vec<ShortRun>,
}

impl RunEncoder {
    /// The most bytes that a run takes.
    pub const LONGEST: usize = size_of::<ShortRun>() + size_of::<Run>();
    /// A list with a second run is likely to be long.
    const ROOM: usize = 128;

    #[inline(always)]
    pub fn push(&mut self, run @ Run { start, length, count, stride }: Run) {
        match (length.try_into(), count.try_into(), stride.try_into()) {
            (Ok(length @ 1..), Ok(count), Ok(stride)) => {
                self.push_short(ShortRun { start, length, count, stride })
            }
            _ => self.push_long(run),
        }
    }

    #[inline(never)]
    fn push_long(&mut self, run: Run) {
        let [first, second]: [ShortRun; 2] = transmute!(run);
        [ShortRun::default(), first, second].into_iter().for_each(|it| self.push_short(it));
    }

    #[inline(always)]
    fn push_short(&mut self, run: ShortRun) {
        if self.all.len() < self.all.capacity() {
            self.all.push(run);
        } else if self.all.is_empty() && self.first.is_none() {
            self.first = Some(run);
        } else {
            self.grow();
            self.all.push(run);
        }
    }

    #[cold]
    fn grow(&mut self) {
        self.all.reserve(Self::ROOM);
        self.all.extend(self.first.take());
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.first.as_ref().map_or(self.all.as_bytes(), ShortRun::as_bytes)
    }
}

impl FromIterator<Run> for RunEncoder {
    fn from_iter<T: IntoIterator<Item = Run>>(runs: T) -> Self {
        let mut encoder = Self::default();
        runs.into_iter().for_each(|run| encoder.push(run));
        encoder
    }
}

/// Any bytes make a list. It ends before a run that is cut short.
#[derive(Clone, Copy)]
pub struct EncodedRuns<'a> {
    bytes: &'a [u8],
    base: usize,
}

impl<'a> EncodedRuns<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, base: 0 }
    }

    pub(super) fn at(self, base: usize) -> Self {
        Self { base, ..self }
    }

    #[inline(always)]
    fn read<T: FromBytes>(&mut self) -> Option<T> {
        let value;
        (value, self.bytes) = T::read_from_prefix(self.bytes).ok()?;
        Some(value)
    }
}

impl Iterator for EncodedRuns<'_> {
    type Item = Run;

    /// Keeps its place in registers.
    #[inline(always)]
    fn find<P: FnMut(&Run) -> bool>(&mut self, mut is_wanted: P) -> Option<Run> {
        let mut rest = *self;
        loop {
            let run = rest.next();
            if run.as_ref().is_none_or(&mut is_wanted) {
                *self = rest;
                return run;
            }
        }
    }

    #[inline(always)]
    fn next(&mut self) -> Option<Run> {
        let run = match self.read()? {
            ShortRun { length: 0, .. } => self.read()?,
            ShortRun { start, length, count, stride } => {
                Run { start, length: length.into(), count: count.into(), stride: stride as isize }
            }
        };
        Some(Run { start: self.base.wrapping_add(run.start), ..run })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// Just below, at and above a power of two.
    fn number() -> impl Strategy<Value = usize> {
        (0..63_u32, 0..3_usize).prop_map(|(bits, step)| (1 << bits) + step - 1)
    }

    proptest! {
        #[test]
        fn runs_of_any_size_come_back(all in prop::collection::vec((number(), number(), number(), number(), any::<bool>()), 0..200)) {
            let runs = Vec::from_iter(all.into_iter().map(|(start, length, count, stride, falls)| {
                Run { start, length, count, stride: stride as isize * if falls { -1 } else { 1 } }
            }));
            let encoder = RunEncoder::from_iter(runs.iter().copied());
            prop_assert!(encoder.as_bytes().len() <= runs.len() * RunEncoder::LONGEST);
            prop_assert_eq!(Vec::from_iter(EncodedRuns::new(encoder.as_bytes())), runs);
        }
    }

    #[test]
    fn a_pair_of_elements_takes_no_more_room_than_its_data() {
        let run = Run { start: 1 << 46, length: 8, count: 2, stride: -(1 << 30) };
        assert_eq!(RunEncoder::from_iter([run]).as_bytes().len(), run.bytes());
    }
}
