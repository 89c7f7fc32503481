//! Runs the locks' own code for several ranks on several hosts, in seeded order and simulated time.

mod reference;
mod world;

use crate::shared::GateCommand;
use fastrand::Rng;
use ferry_ffi::LockKind::{Exclusive, Shared};
use reference::{Action, Action::*};
use std::time::Duration;
use world::{Report, Setup};

const MS: Duration = Duration::from_millis(1);

fn run(seed: u64, hosts: usize, programs: &[Vec<Action>]) -> Report {
    Setup { seed, hosts, dies_after: None }.run(programs)
}

#[test]
fn fuzzed_programs_that_plain_locks_always_finish_never_stall() {
    let seeds = std::env::var("FERRY_SEEDS").map_or(6000, |count| count.parse().unwrap());
    let (mut ran, mut turned, mut reopened) = (0, 0, 0);
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let programs = reference::random_programs(rng);
        if reference::always_finishes(&programs) {
            let report = run(seed, rng.usize(1..=programs.len()), &programs);
            assert!(report.longest_stall < 20 * MS, "seed {seed}: {:?}", report.longest_stall);
            ran += 1;
            turned += u64::from(report.commands > 0);
            reopened += u64::from(report.reopenings > 0);
        }
    }
    assert!(
        ran > seeds / 5 && turned > ran / 2 && reopened > ran / 20,
        "too narrow a test: {ran}, {turned}, {reopened}"
    );
}

#[test]
fn a_blocked_waiter_delays_a_thousand_short_epochs_once() {
    let (shared, exclusive) = ([Lock(Shared, 0), Unlock(0)], [Lock(Exclusive, 0), Unlock(0)]);
    let (elsewhere, all) = ([Lock(Exclusive, 1), Unlock(1)], [LockAll, UnlockAll]);
    for (held, blocked, short) in [
        (shared, exclusive, shared),
        (shared, exclusive, all),
        (all, exclusive, all),
        (exclusive, all, elsewhere),
    ] {
        for hosts in 1..=3 {
            let programs = |waiter: &[Action]| {
                let reader =
                    [&[Receive(0), Compute(5000 * MS)], &short.repeat(1000)[..], &[Send(0)]]
                        .concat();
                let waiter = [&[Receive(0), Compute(4999 * MS)], waiter].concat();
                [vec![held[0], Send(1), Send(2), Receive(2), held[1]], waiter, reader]
            };
            let [alone, behind] =
                [&[][..], &blocked].map(|it| run(1, hosts, &programs(it)).finished_at[2]);
            assert!(behind < alone + 5 * MS, "{short:?} behind {blocked:?}: {behind:?}, {alone:?}");
        }
    }
}

#[test]
fn nobody_starves_behind_holders_that_always_overlap() {
    let cases = [
        (|_| [Lock(Shared, 0), Unlock(0)], [Lock(Exclusive, 0), Unlock(0)]),
        (|_| [LockAll, UnlockAll], [Lock(Exclusive, 0), Unlock(0)]),
        (|rank| [Lock(Exclusive, rank), Unlock(rank)], [LockAll, UnlockAll]),
        (|_| [Lock(Exclusive, 0), Unlock(0)], [Lock(Shared, 0), Unlock(0)]),
        (
            |rank| if rank % 2 == 0 { [LockAll, UnlockAll] } else { [Lock(Shared, 0), Unlock(0)] },
            [Lock(Exclusive, 0), Unlock(0)],
        ),
    ] as [(fn(usize) -> [Action; 2], _); 5];
    for (case, (holder, waiter)) in cases.into_iter().enumerate() {
        for (seed, hold) in (0..).zip([MS / 10, MS, 30 * MS, 300 * MS]) {
            let overlapping = |rank: usize| {
                let [lock, unlock] = holder(rank);
                let round = [lock, Compute(hold + hold / 7 * rank as u32), unlock];
                [vec![Compute(hold / 4 * rank as u32)], round.repeat(150)].concat()
            };
            let mut programs: Vec<_> = (0..4).map(overlapping).collect();
            programs.push([&[Compute(2 * hold)], &waiter[..]].concat());
            let waited = run(seed, 1 + seed as usize % 3, &programs).finished_at[4];
            assert!(waited < 50 * hold, "case {case}, holds of {hold:?}: {waited:?}");
        }
    }
}

#[test]
fn a_program_that_keeps_to_one_side_turns_the_gates_at_most_once() {
    let readers = [LockAll, UnlockAll, Lock(Shared, 1), Unlock(1)].repeat(50);
    assert_eq!(run(0, 2, &vec![readers; 4]).commands, 0);
    let writer =
        |rounds| [Lock(Exclusive, 1), Unlock(1), Lock(Shared, 2), Unlock(2)].repeat(rounds);
    let [few, many] = [1, 100].map(|rounds| run(0, 2, &vec![writer(rounds); 4]).commands);
    assert!(few > 0 && few == many, "{few}, {many}");
}

#[test]
fn the_others_go_on_wherever_the_rank_that_turns_the_gates_dies() {
    let mixed =
        [Compute(MS), LockAll, Compute(MS), UnlockAll, Lock(Exclusive, 1), Compute(MS), Unlock(1)];
    let early = [&[LockAll, Compute(MS / 2), UnlockAll], &mixed[..]].concat();
    let programs =
        [vec![Compute(MS / 10), Lock(Exclusive, 0), Unlock(0)], early, mixed.into(), mixed.into()];
    let steps: [fn(GateCommand) -> bool; 4] = [
        |command| matches!(command, GateCommand::Claim { .. }),
        |command| matches!(command, GateCommand::Close(_)),
        |command| matches!(command, GateCommand::Reopen(_)),
        |command| matches!(command, GateCommand::Turn(_)),
    ];
    for (step, seed) in steps.into_iter().flat_map(|step| (0..30).map(move |seed| (step, seed))) {
        let report =
            Setup { seed, hosts: 2 + seed as usize % 3, dies_after: Some(step) }.run(&programs);
        assert!(report.has_death && report.longest_stall < 200 * MS, "seed {seed}");
    }
}
