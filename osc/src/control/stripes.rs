//! What makes accumulates atomic.
//!
//! Every accumulate on a window, of any size and whoever applies it, holds the stripes of the bytes
//! that it touches. Lock-free atomics for single words would lose updates to the vectorised loops,
//! and would cost the same one locked instruction.

use super::Line;
use crossbeam_utils::Backoff;
use ferry_transport::shm;
use std::ops::Range;
use std::sync::atomic::{AtomicI32, Ordering};

/// Spin locks, dealt out in turn to the pieces of a window. Their holders never wait for anything
/// but further stripes, which all take in one order.
#[derive(Default)]
#[repr(C)]
pub struct Stripes([Line<AtomicI32>; u8::BITS as usize]);

/// What a stripe holds while this process has it: the complement of its number, so never zero.
/// Relaxed: set before the first window.
static HOLDER: AtomicI32 = AtomicI32::new(i32::MIN);

#[inline(always)]
fn try_take(stripe: &AtomicI32, from: i32) -> bool {
    // Acquire: pairs with the store that releases it.
    stripe
        .compare_exchange(
            from,
            HOLDER.load(Ordering::Relaxed),
            Ordering::Acquire,
            Ordering::Relaxed,
        )
        .is_ok()
}

pub struct Held<'a> {
    stripes: &'a Stripes,
    mask: u8,
}

impl Stripes {
    pub const PIECE: usize = 64 << 10;

    /// Gives this process's number on its host, by which others notice if it dies with a stripe.
    pub fn hold_as(number: i32) {
        HOLDER.store(!number, Ordering::Relaxed);
    }

    /// Runs `work` under the lock of a span, if that is one stripe and it is free.
    #[inline(always)]
    pub fn try_with(&self, span: Range<usize>, work: impl FnOnce()) -> bool {
        let stripe = &self.0[span.start / Self::PIECE % self.0.len()];
        if (span.start ^ (span.end - 1)) >= Self::PIECE || !try_take(stripe, 0) {
            return false;
        }
        work();
        // Release: pairs with `try_take`.
        stripe.store(0, Ordering::Release);
        true
    }

    /// Locks a range of window offsets, which must not be empty.
    #[inline(always)]
    pub fn lock(&self, span: Range<usize>) -> Held<'_> {
        let (first, last) = (span.start / Self::PIECE, (span.end - 1) / Self::PIECE);
        let pieces = (last - first).min(7) as u32;
        let held =
            Held { stripes: self, mask: (u8::MAX >> (7 - pieces)).rotate_left(first as u32) };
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
        let is_free = holder == 0 || (tries % TRIES_PER_LOOK == 0 && shm::has_ended(!holder));
        if is_free && try_take(stripe, holder) {
            return;
        }
        backoff.snooze();
    }
}

impl Held<'_> {
    #[inline(always)]
    fn for_each(&self, each: impl Fn(&AtomicI32)) {
        let mut rest = self.mask;
        while rest != 0 {
            each(&self.stripes.0[rest.trailing_zeros() as usize]);
            rest &= rest - 1;
        }
    }
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Release: pairs with `try_take`.
        self.for_each(|stripe| stripe.store(0, Ordering::Release));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_holds_the_stripe_of_each_of_its_bytes_and_no_other() {
        const PIECE: usize = Stripes::PIECE;
        let stripes = Stripes::default();
        for (span, mask) in [
            (0..PIECE, 0b0000_0001),
            (PIECE - 1..PIECE + 1, 0b0000_0011),
            (15 * PIECE..17 * PIECE + 1, 0b1000_0011),
            (5..usize::MAX, 0b1111_1111),
            ((1 << 50) + PIECE..(1 << 50) + PIECE + 8, 0b0000_0010),
        ] {
            assert_eq!(stripes.lock(span).mask, mask);
        }
    }
}
