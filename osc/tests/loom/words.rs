//! loom fails a test on any access to `Data` that the word under test does not order.

use crate::memory::ATOMIC_PIECE as PIECE;
use crate::primitives::{AtomicU64, model, race};
use crate::region_table::{self, Directory, Region, RegionTable, Slot};
use crate::signals::{Signal, SignalWords, Signals};
use crate::split_copy::{SplitCopy, Turn};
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
        (Signal::Completed { rank: 1 }, |it| it.completions() == 1 && it.last_to_complete() == 1),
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
fn the_bounds_of_two_regions_never_mix() {
    const OLD: Range<usize> = 16..20;
    const NEW: Range<usize> = 19..23;
    let region =
        |Range { start, end }| Region { start, end, count: 1, is_on_host: 1, ..Region::default() };
    let directory = Directory { capacity: 2, levels: 1 << 2, ..Directory::default() };
    // Each of the many words may be read stale, and a third preemption makes that take a minute.
    crate::primitives::model_up_to(2, move || {
        let shared = Rc::new(<(RegionTable, [Slot; 2])>::default());
        region_table::insert(&shared.1, region(OLD));
        shared.0.change(|| directory);
        let [(), ()] = race(&shared, move |(table, slots), index| match index {
            0 => table.change(|| {
                assert!(region_table::remove(slots, OLD.start, OLD.end).is_some());
                region_table::insert(slots, region(NEW));
                directory
            }),
            _ => {
                let version = table.version();
                let found = table.find(version, 19, |_| Some(slots));
                assert!(found.is_none_or(|it| it == region(if version == 2 { OLD } else { NEW })));
            }
        });
        assert_eq!(shared.0.find(4, 19, |_| Some(&shared.1)), Some(region(NEW)));
    });
}

#[test]
fn each_chunk_of_a_split_copy_is_copied_once_and_only_for_its_own_offer() {
    for successes in 0..3 {
        model(move || {
            let shared = Rc::new(<(SplitCopy, [Data; 2])>::default());
            assert!(shared.0.offer(2, 2) && !shared.0.offer(3, 2));
            let [(), ()] = race(&shared, move |(split, chunks), index| {
                let copy = |chunk: &Data| chunk.count() == 1;
                if index == 0 {
                    split.accept(1, || unreachable!("it has ended"));
                    let mut chunks = chunks.iter().rev().take(successes);
                    return split.accept(2, || chunks.next().is_some_and(copy));
                }
                let mut own = chunks.iter();
                loop {
                    match split.next_turn() {
                        Turn::Copy => assert!(own.next().is_some_and(copy)),
                        Turn::Wait => yield_now(),
                        Turn::Done => break,
                    }
                }
                assert!(chunks.iter().all(|chunk| chunk.count() == 2) && split.offer(3, 2));
            });
        });
    }
}
