//! A dynamic window's regions, as its owner and the other ranks of its host see them.

use super::*;
use crate::memory::layout::Run;
use crate::simulation::{idle_provider, target_window};
use ferry_ffi::Class;
use ferry_transport::api::{Key, Providers};
use proptest::prelude::*;
use std::sync::Arc;

fn attach(window: &TargetWindow, start: usize, size: usize) -> Result {
    // SAFETY: nothing accesses the bytes.
    unsafe { window.attach(start, size, start % 8 == 0) }
}

fn attached(regions: &[(usize, usize)]) -> TargetWindow {
    let window = target_window(&Arc::default(), Providers::new(idle_provider()), 0, None);
    regions.iter().for_each(|&(start, size)| attach(&window, start, size).unwrap());
    window
}

/// As another rank finds it.
fn published(window: &TargetWindow, address: usize) -> Option<crate::shared::Region> {
    let table = &window.control.regions;
    table.find(table.version(), address, |directory| {
        let first = !directory.slots.0[2] as *const crate::shared::Slot;
        // SAFETY: the fake provider's key holds their address.
        Some(unsafe { std::slice::from_raw_parts(first, directory.capacity as usize) })
    })
}

#[test]
fn an_access_may_span_adjacent_regions_but_no_gap() {
    let window = attached(&[(20, 10), (10, 10), (31, 9)]);
    let view = window.bounds.view();
    assert!(view.holds(&(10..30)) && view.holds(&(19..21)) && view.holds(&(31..40)));
    for span in [9..11, 29..31, 30..31, 25..35, 40..41, 50..51] {
        assert!(!view.holds(&span), "{span:?}");
    }
    assert!(view.covers(Run { start: 35, length: 2, count: 3, stride: -10 }));
    assert!(!view.covers(Run { start: 35, length: 2, count: 4, stride: -10 }));
}

#[test]
fn an_access_may_span_thousands_of_regions() {
    let window = attached(&Vec::from_iter((0..12_000).map(|n| (8 + n * 7919 % 12_000 * 32, 32))));
    assert!(
        window.bounds.view().holds(&(8..8 + 12_000 * 32))
            && !window.bounds.view().holds(&(8..9 + 12_000 * 32))
    );
    assert_eq!(window.bounds.view().part_at(100), Some(72..104));
}

#[test]
fn mistakes_are_refused_and_change_nothing() {
    let window = attached(&[(10, 10)]);
    for size in [usize::MAX, 1 << 63] {
        assert_eq!(attach(&window, 50, size).unwrap_err().class(), Class::Size);
    }
    for start in [11, 20, usize::MAX] {
        assert_eq!(window.detach(start).unwrap_err().class(), Class::Base);
    }
    assert!(window.bounds.view().holds(&(10..20)) && !window.bounds.view().holds(&(9..10)));
}

#[test]
fn a_region_that_another_overlaps_is_exported_again() {
    let window = attached(&[(64, 16), (80, 16), (96, 16)]);
    // Its memory cannot be exported, so neither can what it has replaced.
    attach(&window, 81, 15).unwrap();
    let has_key = |address| published(&window, address).unwrap().key != Key::NONE;
    assert_eq!([79, 80, 96].map(has_key), [true, false, true]);
}

proptest! {
    #[test]
    fn a_byte_is_attached_while_any_region_holds_it(
        scale in prop::sample::select(vec![24_usize, 300]),
        steps in prop::collection::vec((0..300_usize, prop::option::weighted(0.6, 0..150_usize)), 1..100)
    ) {
        let (window, mut plain) = (attached(&[]), Vec::<Range<usize>>::new());
        for (start, size) in steps {
            let start = match size {
                None if start % 4 > 0 && !plain.is_empty() => plain[start % plain.len()].start,
                _ => start % scale,
            };
            let shortest = (0..plain.len()).filter(|&i| plain[i].start == start).min_by_key(|&i| plain[i].end);
            match (size.map(|it| it % (scale / 2)), shortest) {
                (Some(size), _) => {
                    attach(&window, start, size).unwrap();
                    plain.push(start..start + size);
                }
                (None, Some(index)) => prop_assert_eq!(window.detach(start).unwrap(), plain.swap_remove(index)),
                (None, None) => prop_assert!(window.detach(start).is_err()),
            }
            let is_attached = |byte: usize| plain.iter().any(|it| it.contains(&byte));
            for first in (start % 5..2 * scale).step_by(scale / 24) {
                let (view, span) = (window.bounds.view(), first..first + 5);
                prop_assert_eq!(view.holds(&span), span.clone().all(is_attached));
                prop_assert_eq!(view.touches(&span), span.clone().any(is_attached));
                let found = published(&window, first);
                prop_assert!(found.is_none_or(|it| it.key == Key::NONE || window.control.regions.has_keys()));
                for found in [view.part_at(first), found.map(|it| it.start..it.end)] {
                    prop_assert!(found.map_or(!is_attached(first), |it| it.contains(&first) && plain.contains(&it)));
                }
            }
        }
        plain.iter().for_each(|region| _ = window.detach(region.start).unwrap());
        prop_assert!(!window.bounds.view().touches(&(0..usize::MAX)) && !window.control.regions.has_keys());
    }
}
