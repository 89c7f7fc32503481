//! Stepping through runs by any number of bytes.

use super::{Run, Runs};
use smallvec::SmallVec;
use std::iter::{Empty, empty};

pub type RunList = SmallVec<[Run; 1]>;

/// A position in a layout. Asking for bytes beyond its end panics.
#[derive(Clone)]
pub struct Cursor<R> {
    rest: R,
    current: Run,
    /// How much of the current run's first block is behind.
    used: usize,
}

/// Equal blocks on two sides, for a kernel to copy or combine.
#[derive(Clone, Copy, Debug)]
pub struct Strided {
    pub to: usize,
    pub from: usize,
    pub length: usize,
    pub count: usize,
    pub to_stride: isize,
    pub from_stride: isize,
}

impl Strided {
    #[inline(always)]
    fn reversed(self) -> Self {
        let Self { to, from, to_stride, from_stride, .. } = self;
        Self { to: from, from: to, to_stride: from_stride, from_stride: to_stride, ..self }
    }

    /// The same as [`Self::for_each`], without a loop, for two to four blocks.
    #[inline(always)]
    pub fn for_each_of_few(&self, mut each: impl FnMut(usize, usize)) {
        for index in (0..4).take_while(|&index| index < 2 || (index as usize) < self.count) {
            each(
                self.to.wrapping_add_signed(self.to_stride * index),
                self.from.wrapping_add_signed(self.from_stride * index),
            );
        }
    }

    /// Calls `each` with the two addresses of every block.
    #[inline(always)]
    pub fn for_each(&self, mut each: impl FnMut(usize, usize)) {
        let Self { mut to, mut from, count, to_stride, from_stride, .. } = *self;
        for _ in 0..count {
            each(to, from);
            (to, from) = (to.wrapping_add_signed(to_stride), from.wrapping_add_signed(from_stride));
        }
    }
}

impl Cursor<Empty<Run>> {
    pub fn contiguous(start: usize, length: usize) -> Self {
        Self { rest: empty(), current: Run::contiguous(start, length), used: 0 }
    }
}

impl<R: Runs> Cursor<R> {
    #[inline]
    pub fn new(runs: R) -> Self {
        Self { rest: runs, current: Run::default(), used: 0 }
    }

    /// Passes the longest run that has at most `limit` bytes, which must not be zero.
    #[inline]
    pub fn take(&mut self, limit: usize) -> Run {
        let mut run = self.peek();
        if run.bytes() > limit {
            run.length = run.length.min(limit);
            run.count = limit / run.length;
        }
        self.advance(run.length, run.count);
        run
    }

    /// If the current run is over, passes whole ones for as long as `accept` does, which must turn down
    /// the last. This is the tight loop for irregular layouts.
    #[inline(always)]
    pub fn pass_while(&mut self, mut accept: impl FnMut(Run) -> bool) {
        if self.current.count == 0 {
            let next = self.rest.find(
                #[inline(always)]
                |run| !accept(*run),
            );
            self.current = next.expect("a layout is as long as its size says");
        }
    }

    /// Passes `bytes`, and returns their runs.
    pub fn take_runs(&mut self, mut bytes: usize) -> RunList {
        let mut runs = RunList::new();
        while bytes > 0 {
            let run = self.take(bytes);
            bytes -= run.bytes();
            runs.push(run);
        }
        runs
    }

    /// Passes `bytes` and returns their start, if they lie together.
    #[inline]
    pub fn take_contiguous(&mut self, bytes: usize) -> Option<usize> {
        let run = Some(self.peek()).filter(|run| run.length >= bytes)?;
        self.advance(bytes, 1);
        Some(run.start)
    }

    /// The rest of the current block if that is begun, and otherwise of the current run.
    #[inline]
    pub fn peek(&mut self) -> Run {
        self.pass_while(|_| false);
        match self.used {
            0 => self.current,
            used => Run::contiguous(self.current.start + used, self.current.length - used),
        }
    }

    /// Passes `count` whole blocks, or `count` pieces of the first block.
    #[inline]
    fn advance(&mut self, length: usize, mut count: usize) {
        let run = &mut self.current;
        if length != run.length {
            self.used += length * count;
            if self.used < run.length {
                return;
            }
            (self.used, count) = (0, 1);
        }
        run.start = run.start.wrapping_add_signed(run.stride.wrapping_mul(count as isize));
        run.count -= count;
    }
}

/// Passes `bytes` on both sides, and hands them to `kernel` in as few pieces as the layouts allow.
#[inline]
pub fn zip(
    to: &mut Cursor<impl Runs>,
    from: &mut Cursor<impl Runs>,
    mut bytes: usize,
    mut kernel: impl FnMut(&Strided),
) {
    if bytes == 0 {
        return;
    }
    if let Some(start) = to.take_contiguous(bytes) {
        return zip_with_contiguous(
            start,
            from,
            bytes,
            #[inline(always)]
            |blocks| kernel(&blocks),
        );
    }
    if let Some(start) = from.take_contiguous(bytes) {
        return zip_with_contiguous(
            start,
            to,
            bytes,
            #[inline(always)]
            |blocks| kernel(&blocks.reversed()),
        );
    }
    while bytes > 0 {
        let (a, b) = (to.peek(), from.peek());
        let length = a.length.min(b.length).min(bytes);
        // A longer block serves as a run of adjacent shorter ones.
        let side = |run: Run| match run.length == length {
            true => (run.bytes(), run.stride),
            false => (run.length, length as isize),
        };
        let ((to_bytes, to_stride), (from_bytes, from_stride)) = (side(a), side(b));
        let most = to_bytes.min(from_bytes).min(bytes);
        let count = if most == length { 1 } else { most / length };
        kernel(&Strided { to: a.start, from: b.start, length, count, to_stride, from_stride });
        to.advance(length, count);
        from.advance(length, count);
        bytes -= length * count;
    }
}

#[inline(always)]
fn zip_with_contiguous(
    mut to: usize,
    from: &mut Cursor<impl Runs>,
    bytes: usize,
    mut kernel: impl FnMut(Strided),
) {
    let end = to + bytes;
    let blocks = |to, Run { start, length, count, stride }| Strided {
        to,
        from: start,
        length,
        count,
        to_stride: length as isize,
        from_stride: stride,
    };
    while to < end {
        from.pass_while(
            #[inline(always)]
            |run| {
                let is_before_end = run.bytes() < end - to;
                if is_before_end {
                    kernel(blocks(to, run));
                    to += run.bytes();
                }
                is_before_end
            },
        );
        let run = from.take(end - to);
        kernel(blocks(to, run));
        to += run.bytes();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn runs() -> impl Strategy<Value = Vec<Run>> {
        let run = (1000..2000_usize, 1..20_usize, 1..6_usize, -40..40_isize);
        let run =
            run.prop_map(|(start, length, count, stride)| Run { start, length, count, stride });
        prop::collection::vec(run, 1..8)
    }

    fn addresses(runs: impl IntoIterator<Item = Run>) -> Vec<usize> {
        runs.into_iter().flat_map(Run::blocks).flatten().collect()
    }

    proptest! {
        #[test]
        fn zip_pairs_the_bytes_in_order(to in runs(), from in runs(), pause in 0..100_usize) {
            let expected: Vec<_> = addresses(to.clone()).into_iter().zip(addresses(from.clone())).collect();
            let (mut to, mut from) = (Cursor::new(to.into_iter()), Cursor::new(from.into_iter()));
            let mut pairs = Vec::new();
            let first = pause.min(expected.len());
            for bytes in [first, expected.len() - first] {
                zip(&mut to, &mut from, bytes, |blocks| {
                    blocks.for_each(|to, from| pairs.extend((0..blocks.length).map(|i| (to + i, from + i))));
                });
            }
            prop_assert_eq!(pairs, expected);
        }

        #[test]
        fn take_keeps_to_its_limit_and_loses_nothing(all in runs(), limit in 1..50_usize) {
            let expected = addresses(all.clone());
            let (mut cursor, mut taken) = (Cursor::new(all.into_iter()), Vec::new());
            while taken.len() < expected.len() {
                let run = cursor.take(limit);
                prop_assert!((1..=limit).contains(&run.bytes()));
                taken.extend(addresses([run]));
            }
            prop_assert_eq!(taken, expected);
        }
    }
}
