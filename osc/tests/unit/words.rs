//! The shared words, one step at a time. `tests/loom` has their races.

use super::region_table::{self, Directory, RegionTable};
use super::*;
use crate::memory::ATOMIC_PIECE;
use ferry_ffi::LockKind::{Exclusive, Shared};
use std::cell::Cell;
use std::time::{Duration, Instant};

#[test]
fn a_control_block_has_a_bit_for_each_rank() {
    let extra = [1, 64, 65].map(|ranks| Control::bytes(ranks) - size_of::<ControlBlock>());
    assert_eq!(extra, [8, 8, 16]);
}

#[derive(Default)]
struct User(FairLock, Entries);

impl GateUser for &User {
    fn lock(&self) -> &FairLock {
        &self.0
    }

    fn entries(&self) -> &Entries {
        &self.1
    }

    fn has_died(&self) -> bool {
        false
    }
}

#[test]
fn a_gate_stays_as_a_lost_claimant_has_left_it() {
    let (gate, user) = (Gate::default(), User::default());
    let command = |command| gate.handle_command(command, std::iter::once(&user));
    let claim = |by, from| command(GateCommand::Claim { by, from });
    assert_eq!(
        [claim(0, None), claim(1, None)],
        [GateAnswer::Done, GateAnswer::ClaimedBy(Some(0))]
    );
    assert_eq!(
        [claim(1, Some(0)), claim(2, None)],
        [GateAnswer::Done, GateAnswer::ClaimedBy(Some(1))]
    );
    let admitted = |step| (command(step), [false, true].map(|side| gate.state().admits(side))).1;
    for _ in 0..2 {
        assert_eq!(admitted(GateCommand::Close(true)), [false, false]);
    }
    assert_eq!(admitted(GateCommand::Turn(true)), [false, true]);
    assert_eq!(admitted(GateCommand::Close(true)), [false, false]);
    assert_eq!(admitted(GateCommand::Reopen(true)), [false, false]);
}

#[test]
fn an_entry_since_the_last_reopening_stays_a_later_one_when_the_gate_closes() {
    let (gate, user) = (Gate::default(), User::default());
    let command = |command| gate.handle_command(command, std::iter::once(&user));
    user.1.add(false, gate.state(), false);
    assert_eq!(command(GateCommand::Close(true)), GateAnswer::LaterEntries);
    assert_eq!(command(GateCommand::Reopen(true)), GateAnswer::EarlierEntries);
}

#[test]
fn a_stripe_is_taken_from_its_holder_only_once_that_has_ended() {
    let (stripes, is_released) = (Stripes::default(), AtomicBool::new(false));
    // No file in `/dev/shm` has that number.
    Stripes::hold_as(-2);
    std::mem::forget(stripes.lock(0..1));
    Stripes::hold_as(i32::MAX);
    let held = stripes.lock(0..1);
    std::thread::scope(|scope| {
        scope.spawn(|| (stripes.lock(0..1), assert!(is_released.load(Ordering::Relaxed))).1);
        std::thread::sleep(Duration::from_millis(50));
        is_released.store(true, Ordering::Relaxed);
        drop(held);
    });
}

#[test]
fn a_writer_lets_later_readers_in_until_all_earlier_ones_have_left() {
    let (lock, start, elapsed) = (FairLock::default(), Instant::now(), Cell::new(Duration::ZERO));
    let poll = |request: &mut LockRequest| request.poll(&lock, || start + elapsed.get()).unwrap();
    let [mut early, mut writer, mut late, mut last] =
        [Shared, Exclusive, Shared, Shared].map(|kind| LockRequest::new(kind, None));
    let first = poll(&mut early).unwrap();
    assert_eq!([poll(&mut writer), poll(&mut late), poll(&mut writer)], [None; 3]);
    elapsed.set(Duration::from_secs(1));
    assert!(poll(&mut writer).is_none());
    let second = poll(&mut late).unwrap();
    lock.release(first);
    // The later readers have their time, unless they need none of it.
    assert!(poll(&mut writer).is_none());
    [poll(&mut last).unwrap(), second].into_iter().for_each(|held| lock.release(held));
    assert_eq!(poll(&mut writer), Some(Held::Exclusive));
}

#[test]
fn a_target_takes_all_chunks_of_its_own_offer_and_none_of_another() {
    let (split, copies) = (SplitCopy::default(), Cell::new(0));
    let accept = |number| split.accept(number, || copies.replace(copies.get() + 1) < 99);
    assert!(split.offer(6, 3));
    let counts = [7, 6].map(|number| (accept(number), copies.get()).1);
    assert!(counts == [0, 3] && matches!(split.next_turn(), Turn::Done));
}

#[test]
fn the_quick_way_takes_only_a_span_within_one_stripe() {
    let stripes = Stripes::default();
    let is_taken = |span| stripes.try_lock(span).is_some();
    assert_eq!([0..ATOMIC_PIECE, 0..ATOMIC_PIECE + 1].map(is_taken), [true, false]);
}

#[test]
fn a_region_is_found_only_under_a_version_that_has_stayed() {
    let (table, slots) = (RegionTable::default(), <[Slot; 8]>::default());
    let region = Region { start: 64, end: 128, count: 1, is_on_host: 1, ..Region::default() };
    region_table::insert(&slots, region);
    let directory = Directory { levels: 1 << region.level(), ..Directory::default() };
    let find = |version| table.find(version, 100, |_| Some(&slots));
    for _ in 0..3 {
        let before = table.version();
        table.change(|| (assert!(find(table.version()).is_none()), directory).1);
        assert_eq!([before, table.version()].map(find), [None, Some(region)]);
    }
}
