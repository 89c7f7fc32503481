//! Checks one operation on a window's memory, and applies it.

use super::exposure::{Exposure, View};
use super::wire::{Action, Status};
use crate::layout::{Cursor, Run, Runs, copy, copy_bytes, zip};
use crate::reduce::{self, is_swappable};
use std::ops::Range;

/// One operation of a request, with its parts cut to length.
pub struct Operation<'a> {
    pub action: Action,
    pub bytes: usize,
    pub operand: &'a [u8],
    pub fetched: &'a mut [u8],
}

impl Operation<'_> {
    /// The commonest operations, without cursors. Whatever it turns down takes [`Self::perform`].
    #[inline(always)]
    pub fn try_dense(&mut self, exposure: &Exposure, view: &View, offset: usize) -> bool {
        let span = offset..offset.wrapping_add(self.bytes);
        if span.is_empty() || !view.holds(&span) {
            return false;
        }
        let _held = self.action.is_atomic().then(|| exposure.control.stripes().lock(span));
        // SAFETY: the span is exposed.
        unsafe { self.try_apply_at(view.base() + offset) }
    }

    /// Returns false, having done nothing, if the bytes are no whole elements.
    ///
    /// # Safety
    /// Its bytes at `target` must be writable, and their stripes held if the action is atomic.
    #[inline(always)]
    pub unsafe fn try_apply_at(&mut self, target: usize) -> bool {
        let (bytes, operand, fetched) =
            (self.bytes, self.operand.as_ptr() as usize, self.fetched.as_mut_ptr() as usize);
        // SAFETY: passed on; the operand and the result have the lengths that the action needs.
        unsafe {
            match self.action {
                Action::Put => copy_bytes(target, operand, bytes),
                Action::Get => copy_bytes(fetched, target, bytes),
                Action::Accumulate(with) | Action::GetAccumulate(with)
                    if bytes.is_multiple_of(with.element.size()) =>
                {
                    copy_bytes(fetched, target, self.action.fetched_bytes(bytes));
                    with.apply_contiguous(target, operand, bytes / with.element.size(), bytes);
                }
                Action::CompareAndSwap if is_swappable(bytes) => {
                    reduce::compare_and_swap(target, operand, operand + bytes, fetched, bytes);
                }
                _ => return false,
            }
        }
        true
    }

    /// Returns the status and the offset of the first run, or `None` if the runs are malformed.
    #[inline(never)]
    pub fn perform(
        self,
        exposure: &Exposure,
        view: &View,
        runs: impl Runs,
    ) -> Option<(Status, usize)> {
        let start = runs.clone().next()?.start;
        if let Action::Probe = self.action {
            self.fetched.fill(runs.clone().all(|run| view.covers(run)).into());
            return Some((Status::Done, start));
        }
        self.check_shape(runs.clone())?;
        let Some(span) = covered_span(view, runs.clone()) else {
            self.fetched.fill(0);
            return Some((Status::OutOfRange, start));
        };
        let base = view.base();
        let target = Cursor::new(runs.map(|run| Run { start: base + run.start, ..run }));
        // SAFETY: the runs add up to `bytes`, and lie in memory that the user has exposed.
        unsafe { self.apply(exposure, span, target) };
        Some((Status::Done, start))
    }

    /// The runs must hold exactly the operation's bytes, in pieces that its kernel can take.
    #[inline]
    fn check_shape(&self, runs: impl Runs) -> Option<()> {
        let (whole, block) = match self.action {
            Action::Accumulate(with) | Action::GetAccumulate(with) => {
                let size = with.element.size();
                (size, if with.needs_whole_elements() { size } else { 1 })
            }
            Action::CompareAndSwap if is_swappable(self.bytes) => (1, self.bytes),
            Action::CompareAndSwap => return None,
            _ => (1, 1),
        };
        let divides = |divisor: usize, bytes: usize| {
            divisor == 1 || divisor == bytes || bytes.is_multiple_of(divisor)
        };
        let mut left = self.bytes;
        for run in runs {
            let bytes = run.length.checked_mul(run.count).filter(|&bytes| bytes > 0)?;
            left = left.checked_sub(bytes).filter(|_| divides(block, run.length))?;
        }
        (left == 0 && divides(whole, self.bytes)).then_some(())
    }

    /// # Safety
    /// `target` must hold `self.bytes` of exposed memory, within the window offsets `span`.
    #[inline]
    unsafe fn apply(self, exposure: &Exposure, span: Range<usize>, mut target: Cursor<impl Runs>) {
        let bytes = self.bytes;
        let (operand, fetched) =
            (self.operand.as_ptr() as usize, self.fetched.as_mut_ptr() as usize);
        let (mut origin, mut result) =
            (Cursor::contiguous(operand, bytes), Cursor::contiguous(fetched, bytes));
        // SAFETY: the operand and the result have the lengths that the action needs.
        unsafe {
            match self.action {
                Action::Put => zip(&mut target, &mut origin, bytes, |blocks| copy(blocks)),
                Action::Get => zip(&mut result, &mut target, bytes, |blocks| copy(blocks)),
                Action::Accumulate(with) => {
                    let _held = exposure.control.stripes().lock(span);
                    with.apply(&mut target, &mut origin, bytes);
                }
                Action::GetAccumulate(with) => {
                    let _held = exposure.control.stripes().lock(span);
                    zip(&mut result, &mut target.clone(), bytes, |blocks| copy(blocks));
                    with.apply(&mut target, &mut origin, bytes);
                }
                Action::CompareAndSwap => {
                    let _held = exposure.control.stripes().lock(span);
                    let target = target.take(bytes).start;
                    reduce::compare_and_swap(target, operand, operand + bytes, fetched, bytes);
                }
                Action::Probe => {}
            }
        }
    }
}

/// The offsets that enclose the runs, if all are in range.
#[inline]
fn covered_span(view: &View, runs: impl Runs) -> Option<Range<usize>> {
    let (mut low, mut high) = (usize::MAX, 0);
    for run in runs {
        let span = run.span().filter(|_| view.covers(run))?;
        (low, high) = (low.min(span.start), high.max(span.end));
    }
    Some(low..high)
}
