//! loom fails a test on any access to `Data` that the word under test does not order.

use crate::known_region::KnownRegion;
use crate::memory::ATOMIC_PIECE as PIECE;
use crate::primitives::{AtomicU64, model, race};
use crate::signals::{Signal, SignalWords, Signals};
use crate::split_copy::SplitCopy;
use crate::stripes::Stripes;
use loom::cell::UnsafeCell;
use loom::thread::yield_now;
use std::ops::Range;
use std::rc::Rc;

#[derive(Default)]
struct Data(UnsafeCell<u32>);

impl Data {
    /// Returns the new count.
    fn count(&self) -> u32 {
        // SAFETY: that is what loom checks.
        self.0.with_mut(|count| unsafe {
            *count += 1;
            *count
        })
    }
}

#[test]
fn accumulates_that_share_a_byte_exclude_each_other() {
    let spans: [Range<usize>; 3] = [PIECE..PIECE + 8, PIECE - 8..PIECE + 8, 0..20 * PIECE];
    for (span, tries) in spans.into_iter().flat_map(|span| [(span.clone(), false), (span, true)]) {
        let Range { start, end } = span;
        model(move || {
            let [(), ()] =
                race(&Rc::new(<(Stripes, Data)>::default()), move |(stripes, data), index| {
                    let own = if index == 0 { start..end } else { PIECE..PIECE + 1 };
                    let tried = tries.then(|| stripes.try_lock(own.clone())).flatten();
                    let _held = tried.is_none().then(|| stripes.lock(own));
                    data.count();
                });
        });
    }
}

#[test]
fn a_span_holds_the_stripe_of_each_of_its_bytes_and_no_other() {
    model(|| {
        let stripes = Stripes::default();
        let taken = || (0..8).filter(|it| stripes.try_lock(it * PIECE..it * PIECE + 1).is_none());
        for (span, pieces) in [
            (0..PIECE, &[0][..]),
            (PIECE - 1..PIECE + 1, &[0, 1]),
            (15 * PIECE..17 * PIECE + 1, &[0, 1, 7]),
            (5..usize::MAX, &[0, 1, 2, 3, 4, 5, 6, 7]),
            ((1 << 50) + PIECE..(1 << 50) + PIECE + 8, &[1]),
        ] {
            let _held = stripes.lock(span);
            assert_eq!(Vec::from_iter(taken()), pieces);
        }
    });
}

#[test]
fn each_signal_publishes_what_its_sender_did() {
    type HasCome = fn(Signals) -> bool;
    let cases: [(Signal, HasCome); 3] = [
        (Signal::Arrived { round: 3, barrier: 1, lost: Some(0) }, |it| it.has_arrived(3, 1)),
        (Signal::Posted { rank: 70 }, |it| it.post_parity(70)),
        (Signal::Completed, |it| it.completions() == 1),
    ];
    for (signal, has_come) in cases {
        model(move || {
            let shared = Rc::new(<(SignalWords, [AtomicU64; 2], Data)>::default());
            let [(), ()] = race(&shared, move |(words, posts, data), index| {
                let signals = Signals { words, posts };
                if index == 0 {
                    data.count();
                    return signals.deliver(signal);
                }
                while !has_come(signals) {
                    yield_now();
                }
                assert_eq!(data.count(), 2);
                assert_eq!(
                    signals.lost_rank(),
                    matches!(signal, Signal::Arrived { .. }).then_some(0)
                );
                assert!(!signals.has_arrived(3, 2) && !signals.post_parity(6));
            });
        });
    }
}

#[test]
fn the_bounds_of_two_known_regions_never_mix() {
    model(|| {
        let known = Rc::new(KnownRegion::default());
        known.set(10..20);
        let [(), (), ()] = race(&known, |known, index| match index {
            0 => assert!(!known.holds(&(22..28))),
            1 => known.set(30..40),
            _ => known.set(12..18),
        });
        assert!(known.holds(&(30..40)) != known.holds(&(12..18)));
        assert!(!known.holds(&(29..31)) && !known.holds(&(39..41)) && !known.holds(&(10..12)));
    });
}

#[test]
fn the_half_of_a_split_copy_is_copied_once_and_only_for_its_own_offer() {
    for succeeds in [false, true] {
        model(move || {
            let shared = Rc::new(<(SplitCopy, Data)>::default());
            assert!(shared.0.offer(2) && !shared.0.offer(3));
            let [(), ()] = race(&shared, move |(split, half), index| {
                if index == 0 {
                    split.accept(1, || unreachable!("it was taken back"));
                    return split.accept(2, || succeeds && half.count() == 1);
                }
                let is_copied = loop {
                    match split.try_settle() {
                        Some(is_copied) => break is_copied,
                        None => yield_now(),
                    }
                };
                assert_eq!(half.count(), 1 + u32::from(is_copied));
                assert!(split.offer(3));
            });
        });
    }
}
