//! The runs of an MPI buffer: a count and a datatype.

use super::Run;
use ferry_ffi::{Buffer, Datatype, Result, Step, Steps, error};
use smallvec::SmallVec;
use std::ops::Range;

/// A checked count and datatype, at an address or a window offset.
#[derive(Clone, Copy)]
pub struct Layout<'call> {
    pub datatype: Datatype<'call>,
    pub address: usize,
    count: usize,
    pub bytes: usize,
}

impl<'call> Layout<'call> {
    /// At zero. `role` names the buffer in errors.
    #[inline]
    pub fn new(count: isize, datatype: Datatype<'call>, role: &str) -> Result<Self> {
        if !datatype.is_usable() {
            return Err(error!(Type, "the {role} datatype is null or not committed"));
        }
        let count =
            usize::try_from(count).map_err(|_| error!(Count, "the {role} count is {count}"))?;
        let bytes =
            count.checked_mul(datatype.size()).filter(|&bytes| bytes <= isize::MAX as usize);
        let bytes = bytes.ok_or_else(|| error!(Count, "the {role} buffer has over 2^63 bytes"))?;
        Ok(Self { datatype, address: 0, count, bytes })
    }

    #[inline]
    pub fn of(buffer: Buffer<'call>, role: &str) -> Result<Self> {
        Ok(Self::new(buffer.count, buffer.datatype, role)?.at(buffer.address))
    }

    pub fn at(self, address: usize) -> Self {
        Self { address, ..self }
    }

    /// If its bytes lie together and in order.
    pub(super) fn first_byte(&self) -> Option<usize> {
        let first = self.address.wrapping_add_signed(self.datatype.true_bounds().0);
        self.datatype.is_dense().then_some(first)
    }

    /// Encloses its bytes, of which it must have some. `None` if it wraps.
    #[inline]
    pub fn span(&self) -> Option<Range<usize>> {
        let (low, high) = self.datatype.true_bounds();
        let (start, length) =
            (self.address.wrapping_add_signed(low), high.wrapping_sub(low) as usize);
        Run { start, length, count: self.count, stride: self.datatype.extent() }.span()
    }

    #[inline]
    pub(super) fn walk(&self) -> Walk<'call> {
        let (steps, address) = (self.datatype.steps(), self.address);
        let mut walk = Walk { only: None, steps, next: 0, base: address, loops: SmallVec::new() };
        walk.only = self.as_one_run(&steps);
        if walk.only.is_some() || self.bytes == 0 {
            walk.next = steps.len();
        } else {
            let stride = self.datatype.extent();
            walk.loops.push(Loop { first: 0, turns: self.count, stride, base: address });
        }
        walk
    }

    /// Spares the walk a turn for each instance, where the instances continue one pattern.
    #[inline]
    fn as_one_run(&self, steps: &Steps) -> Option<Run> {
        if self.bytes == 0 {
            return None;
        }
        if let Some(start) = self.first_byte() {
            return Some(Run::contiguous(start, self.bytes));
        }
        let (1, Step::Blocks { offset, length, count, stride }) = (steps.len(), steps.get(0)?)
        else {
            return None;
        };
        let extent = self.datatype.extent();
        let stride = if count == 1 { extent } else { stride };
        let start = self.address.wrapping_add_signed(offset);
        (self.count == 1 || stride.checked_mul(count as isize) == Some(extent))
            .then(|| joined(Run { start, length, count: count * self.count, stride }))
    }
}

fn joined(run: Run) -> Run {
    if run.stride == run.length as isize { Run::contiguous(run.start, run.bytes()) } else { run }
}

/// Runs a datatype's description.
#[derive(Clone)]
pub struct Walk<'call> {
    only: Option<Run>,
    steps: Steps<'call>,
    next: usize,
    base: usize,
    /// The outermost is the buffer's count.
    loops: SmallVec<[Loop; 4]>,
}

#[derive(Clone, Copy)]
struct Loop {
    first: usize,
    turns: usize,
    stride: isize,
    base: usize,
}

impl Iterator for Walk<'_> {
    type Item = Run;

    /// Keeps its place in registers while the steps are blocks.
    #[inline(always)]
    fn find<P: FnMut(&Run) -> bool>(&mut self, mut is_wanted: P) -> Option<Run> {
        loop {
            let Self { steps, mut next, base, .. } = *self;
            while let Some(Step::Blocks {
                offset,
                length: length @ 1..,
                count: count @ 1..,
                stride,
            }) = steps.get(next)
            {
                next += 1;
                let run =
                    joined(Run { start: base.wrapping_add_signed(offset), length, count, stride });
                if is_wanted(&run) {
                    self.next = next;
                    return Some(run);
                }
            }
            self.next = next;
            let run = self.next()?;
            if is_wanted(&run) {
                return Some(run);
            }
        }
    }

    #[inline]
    fn next(&mut self) -> Option<Run> {
        if self.only.is_some() {
            return self.only.take();
        }
        loop {
            let step = self.steps.get(self.next).unwrap_or(Step::End);
            self.next += 1;
            match step {
                Step::Blocks { length: 0, .. } | Step::Blocks { count: 0, .. } => {}
                Step::Blocks { offset, length, count, stride } => {
                    let start = self.base.wrapping_add_signed(offset);
                    return Some(joined(Run { start, length, count, stride }));
                }
                Step::Repeat { count, stride } => {
                    self.loops.push(Loop {
                        first: self.next,
                        turns: count,
                        stride,
                        base: self.base,
                    });
                }
                Step::End => {
                    let innermost = self.loops.last_mut()?;
                    if innermost.turns > 1 {
                        innermost.turns -= 1;
                        self.base = self.base.wrapping_add_signed(innermost.stride);
                        self.next = innermost.first;
                    } else {
                        self.base = innermost.base;
                        self.loops.pop();
                    }
                }
            }
        }
    }
}
