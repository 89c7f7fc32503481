//! What makes accumulates atomic.
//!
//! Every accumulate on a window, of any size and whoever applies it, holds the stripes of the bytes
//! that it touches. Lock-free atomics for single words would lose updates to the vectorised loops,
//! and would cost the same one locked instruction.

use super::line::Line;
use crate::memory::ATOMIC_PIECE;
use crate::primitives::{AtomicI32, Backoff, Ordering};
use std::ops::Range;
use std::sync::atomic;

/// Spin locks, dealt out in turn to the pieces of a window. Their holders never wait for anything
/// but further stripes, which all take in one order.
#[derive(Default)]
#[repr(C)]
pub struct Stripes([Line<AtomicI32>; u8::BITS as usize]);

/// What a stripe holds while this process has it: the complement of its number, so never zero.
/// Relaxed: set before the first window.
static HOLDER: atomic::AtomicI32 = atomic::AtomicI32::new(i32::MIN);

#[inline(always)]
fn try_take(stripe: &AtomicI32, from: i32) -> bool {
    let holder = HOLDER.load(Ordering::Relaxed);
    // Acquire: pairs with the store that releases it.
    stripe.compare_exchange(from, holder, Ordering::Acquire, Ordering::Relaxed).is_ok()
}

pub struct HeldStripes<'a> {
    stripes: &'a Stripes,
    mask: u8,
}

pub struct HeldStripe<'a>(&'a AtomicI32);

impl Stripes {
    /// Gives this process's number on its host, by which others notice if it dies with a stripe.
    pub fn hold_as(number: i32) {
        HOLDER.store(!number, Ordering::Relaxed);
    }

    /// Locks a span, if that has one stripe and it is free.
    #[inline(always)]
    pub fn try_lock(&self, span: Range<usize>) -> Option<HeldStripe<'_>> {
        let stripe = &self.0[span.start / ATOMIC_PIECE % self.0.len()];
        ((span.start ^ (span.end - 1)) < ATOMIC_PIECE && try_take(stripe, 0))
            .then(|| HeldStripe(stripe))
    }

    /// Locks a range of window offsets, which must not be empty.
    #[inline(always)]
    pub fn lock(&self, span: Range<usize>) -> HeldStripes<'_> {
        let (first, last) = (span.start / ATOMIC_PIECE, (span.end - 1) / ATOMIC_PIECE);
        let pieces = (last - first).min(7) as u32;
        let mask = (u8::MAX >> (7 - pieces)).rotate_left(first as u32);
        let held = HeldStripes { stripes: self, mask };
        held.for_each(|stripe| {
            if !try_take(stripe, 0) {
                contend(stripe);
            }
        });
        held
    }
}

#[cold]
fn contend(stripe: &AtomicI32) {
    const TRIES_PER_LOOK: usize = 1024;
    let backoff = Backoff::new();
    for tries in 1.. {
        // Relaxed: only a hint for the exchange.
        let holder = stripe.load(Ordering::Relaxed);
        let is_free = holder == 0
            || (tries % TRIES_PER_LOOK == 0 && ferry_transport::memory::has_ended(!holder));
        if is_free && try_take(stripe, holder) {
            return;
        }
        backoff.snooze();
    }
}

impl HeldStripes<'_> {
    #[inline(always)]
    fn for_each(&self, each: impl Fn(&AtomicI32)) {
        let mut rest = self.mask;
        while rest != 0 {
            each(&self.stripes.0[rest.trailing_zeros() as usize]);
            rest &= rest - 1;
        }
    }
}

impl Drop for HeldStripes<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.for_each(|stripe| drop(HeldStripe(stripe)));
    }
}

impl Drop for HeldStripe<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Release: pairs with `try_take`.
        self.0.store(0, Ordering::Release);
    }
}
