//! The value that stands for a checked operation on every path, and the one function that applies it.

use super::layout::{Place, Run, copy_bytes, copy_layout};
use super::reduce::{self, Reduction};
use ferry_transport::api::Direction;
use std::ops::Range;

/// A long accumulate is applied in pieces of this length, so that short ones do not wait behind it.
pub const ATOMIC_PIECE: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum Action {
    Put,
    Get,
    Accumulate(&'static Reduction),
    GetAccumulate(&'static Reduction),
    CompareAndSwap,
}

impl Action {
    #[inline(always)]
    pub fn accumulate(reduction: &'static Reduction, fetches: bool) -> Self {
        if fetches { Self::GetAccumulate(reduction) } else { Self::Accumulate(reduction) }
    }

    /// `None` if it is atomic.
    #[inline(always)]
    pub fn direction(self) -> Option<Direction> {
        match self {
            Self::Put => Some(Direction::Put),
            Self::Get => Some(Direction::Get),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn is_atomic(self) -> bool {
        self.direction().is_none()
    }

    #[inline(always)]
    pub fn reduction(self) -> Option<&'static Reduction> {
        match self {
            Self::Accumulate(reduction) | Self::GetAccumulate(reduction) => Some(reduction),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn has_operand(self) -> bool {
        self.reduction().map_or(!matches!(self, Self::Get), |reduction| reduction.has_operand())
    }

    #[inline(always)]
    pub fn fetches(self) -> bool {
        !matches!(self, Self::Put | Self::Accumulate(_))
    }

    /// The unit that must stay whole, in an operation on `bytes`.
    #[inline(always)]
    pub fn element_bytes(self, bytes: usize) -> usize {
        let plain = if self.is_atomic() { bytes } else { 1 };
        self.reduction().map_or(plain, |reduction| reduction.size())
    }
}

/// An action on the first `bytes` of each of its places. Places that it does not use may be anything.
#[derive(Clone)]
pub struct Op<Target, Buffer = Target> {
    pub action: Action,
    /// Never zero, and whole elements.
    pub bytes: usize,
    /// In window offsets.
    pub target: Target,
    /// Encloses the target.
    pub span: Range<usize>,
    /// The size of the target's datatype, if that mixes elements. They must stay whole all the same.
    pub record: Option<usize>,
    pub operand: Buffer,
    /// The address of the value that a compare-and-swap expects. Its places are always `usize`.
    pub compare: usize,
    pub result: Buffer,
}

impl Op<usize> {
    /// With the bytes together on every side. `at + bytes` must not overflow.
    #[inline(always)]
    pub fn dense(action: Action, at: usize, bytes: usize, operand: usize, result: usize) -> Self {
        Self::new(action, bytes, (at, at..at + bytes), operand, result)
    }
}

impl<'a> Op<&'a [Run]> {
    /// On runs that are in range, with the operand and the result in one run each.
    pub fn of_runs(
        action: Action,
        target: &'a [Run],
        [operand, result]: &'a [[Run; 1]; 2],
    ) -> Self {
        let span = target
            .iter()
            .filter_map(Run::span)
            .reduce(|all, it| all.start.min(it.start)..all.end.max(it.end));
        Self::new(action, operand[0].length, (target, span.unwrap_or_default()), operand, result)
    }
}

impl<T: Place, B: Place> Op<T, B> {
    #[inline(always)]
    pub fn new(action: Action, bytes: usize, to: (T, Range<usize>), operand: B, result: B) -> Self {
        Self { action, bytes, target: to.0, span: to.1, record: None, operand, compare: 0, result }
    }

    #[inline(always)]
    pub fn as_dense(&self) -> Option<Op<usize>> {
        let (operand, result) = (self.operand.contiguous()?, self.result.contiguous()?);
        let dense = Op::dense(self.action, self.target.contiguous()?, self.bytes, operand, result);
        Some(Op { record: self.record, compare: self.compare, ..dense })
    }

    /// The buffer of a put or a get.
    pub fn local(&self) -> B {
        if self.action.fetches() { self.result } else { self.operand }
    }

    /// Applies it to a window whose offset zero is at `base`. An atomic action holds what `lock`
    /// gives for the offsets that it touches. If that is `None`, it stops and returns false. An
    /// operation on `usize` places asks once.
    ///
    /// # Safety
    /// The places in use must be valid. A result may be the operand only in a compare-and-swap.
    #[inline(always)]
    pub unsafe fn apply<G>(&self, base: usize, lock: impl Fn(Range<usize>) -> Option<G>) -> bool {
        let is_short = T::IS_ONE_ADDRESS || self.bytes <= ATOMIC_PIECE;
        let Some(op) = self.as_dense().filter(|_| is_short) else {
            // SAFETY: the places in use are valid.
            return unsafe { self.apply_strided(base, lock) };
        };
        let (Op { action, bytes, operand, compare, result, .. }, target) =
            (&op, base.wrapping_add(op.target));
        let _held = match action.is_atomic().then(|| lock(op.span.clone())) {
            Some(None) => return false,
            held => held,
        };
        // SAFETY: the places in use are valid, and hold `bytes` together.
        unsafe {
            match action {
                Action::Put => copy_bytes(target, *operand, *bytes),
                Action::Get => copy_bytes(*result, target, *bytes),
                Action::Accumulate(reduction) | Action::GetAccumulate(reduction) => {
                    if action.fetches() {
                        copy_bytes(*result, target, *bytes);
                    }
                    reduction.apply_contiguous(target, *operand, *bytes);
                }
                Action::CompareAndSwap => {
                    reduce::compare_and_swap(target, *operand, *compare, *result, *bytes)
                }
            }
        }
        true
    }

    #[inline(never)]
    unsafe fn apply_strided<G>(
        &self,
        base: usize,
        lock: impl Fn(Range<usize>) -> Option<G>,
    ) -> bool {
        let Self { action, bytes, .. } = *self;
        let mut target = self.target.cursor(base, bytes);
        let Some(reduction) = action.reduction() else {
            let mut local = self.local().cursor(0, bytes);
            // SAFETY: both layouts hold `bytes`.
            unsafe {
                match action.direction().expect("a compare-and-swap is dense") {
                    Direction::Put => copy_layout(&mut target, &mut local, bytes),
                    Direction::Get => copy_layout(&mut local, &mut target, bytes),
                }
            }
            return true;
        };
        let mut operand = self.operand.cursor(0, bytes);
        let mut fetch = action.fetches().then(|| (self.result.cursor(0, bytes), target.clone()));
        let (first, mut done) = (self.target.contiguous(), 0);
        while done < bytes {
            // Nothing says where the elements of a record end.
            let piece = match bytes - done {
                rest if rest <= ATOMIC_PIECE || self.record.is_some() => rest,
                _ => ATOMIC_PIECE - ATOMIC_PIECE % reduction.size(),
            };
            let span = first.map_or(self.span.clone(), |first| first + done..first + done + piece);
            let Some(_held) = lock(span) else { return false };
            // SAFETY: the piece is whole elements, within every place in use.
            unsafe {
                if let Some((result, old)) = &mut fetch {
                    copy_layout(result, old, piece);
                }
                reduction.apply(&mut target, &mut operand, piece);
            }
            done += piece;
        }
        true
    }
}
