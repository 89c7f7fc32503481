//! Requests that are nearly right never reach past the window, and never panic.

use super::*;
use crate::memory::layout::RunEncoder;
use crate::message::wire::{COMMAND, RequestHeader, operand_bytes, padded};
use crate::simulation::{idle_provider, target_window};
use fastrand::Rng;
use ferry_transport::api::Providers;
use std::sync::Arc;

const SIZE: usize = 128;
/// On both sides of the window. No operand holds this value, so a result that does has leaked.
const GUARD: [u8; 256] = [0xa5; 256];

/// Mostly small, so that many operations pass the first checks.
fn number(rng: &mut Rng, below: usize) -> usize {
    match rng.u8(..24) {
        0 => rng.usize(..),
        1 => rng.usize(..16).wrapping_neg(),
        _ => rng.usize(..below),
    }
}

/// Appends one operation near offset `first`, and returns the room that its result would take.
fn add_operation(rng: &mut Rng, first: usize, request: &mut Vec<u8>) -> usize {
    if rng.u8(..6) == 0 {
        let start = request.len();
        request.extend([COMMAND, rng.u8(..13)]);
        request.extend((0..rng.usize(..3) * 8 + 6).map(|_| number(rng, 4) as u8));
        let mut rest = &request[start..];
        let Some(command) = Command::read(&mut rest, 3) else { return 0 };
        let (answer, end) = (command.answer_bytes(), request.len() - rest.len());
        request.truncate(end);
        return if answer > 0 { result_bytes(answer) } else { 0 };
    }
    let kind = rng.u8(..8);
    let action =
        if kind < 3 && rng.bool() { [kind, 0, 0] } else { [kind, rng.u8(..40), rng.u8(..15)] };
    let place = |rng: &mut Rng| first.wrapping_add(number(rng, SIZE + 16)).wrapping_sub(8);
    let run = |rng: &mut Rng| Run {
        start: place(rng),
        length: 1 << rng.u8(..6),
        count: number(rng, 4),
        stride: number(rng, 80).wrapping_sub(40) as isize,
    };
    let runs: Vec<Run> = (0..rng.usize(..3)).map(|_| run(rng)).collect();
    let total = runs
        .iter()
        .fold(0_usize, |total, run| total.wrapping_add(run.length.wrapping_mul(run.count)));
    let bytes = if runs.is_empty() || rng.u8(..10) == 0 { number(rng, 33) } else { total } as u32;
    let mut header = OperationHeader { action, has_runs: 0, bytes, offset: place(rng) };
    let runs = RunEncoder::from_iter(runs);
    if !runs.as_bytes().is_empty() {
        header = header.with_runs(&runs);
        header.offset -= if rng.u8(..20) == 0 { rng.usize(..17) } else { 0 };
    }
    request.extend([header.as_bytes(), runs.as_bytes()].concat());
    let Some(action) = header.action() else { return result_bytes(1) * rng.usize(..2) };
    let bytes = bytes.min(1000) as usize;
    request.resize(request.len() + padded(operand_bytes(action, bytes)), 0);
    reply_bytes(action, bytes)
}

#[test]
fn fuzzed_requests_stay_inside_the_window() {
    let seeds = std::env::var("FERRY_SEEDS").map_or(200_000, |count| count.parse().unwrap());
    let (heap, providers) = (Arc::default(), Providers::new(idle_provider()));
    let (mut outcomes, mut in_place) = ([0_u64; 4], 0);
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let mut memory = [&GUARD[..], &[0; SIZE], &GUARD].concat();
        let base = memory[GUARD.len()..].as_mut_ptr() as usize;
        let first = if rng.bool() { 0 } else { base };
        let window =
            target_window(&heap, providers.clone(), 0, (first == 0).then_some(base..base + SIZE));
        // SAFETY: the memory outlives the window.
        assert_eq!(unsafe { window.attach(base, SIZE, false) }.is_ok(), first != 0);
        window
            .local_peers
            .get_or_init(|| [LocalPeer { link: None, control: window.control.clone() }].into());

        let mut request = RequestHeader::default().as_bytes().to_vec();
        let room: usize =
            (0..rng.usize(1..4)).map(|_| add_operation(rng, first, &mut request)).sum();
        let mut slip = || if rng.u8(..10) == 0 { rng.usize(..9) } else { 0 };
        request.truncate(request.len() - slip());
        let mut results = vec![0; room.saturating_sub(slip()) + slip()];
        let mut outcome =
            ReplyHeader { origin: 0, status: Status::Done as u32, offset: 0, bytes: 0 };
        let operations = &request[size_of::<RequestHeader>()..];
        let send =
            |body: &[u8]| assert!(!body.contains(&GUARD[0]), "seed {seed} sent from outside");
        let bytes = results.len().saturating_sub(8);
        in_place += u64::from(window.get_in_place(operations, bytes, send).is_some());
        window.serve(Sender { id: 1, memory: None }, operations, &mut results, &mut outcome);

        assert!(
            memory.starts_with(&GUARD) && memory.ends_with(&GUARD),
            "seed {seed} wrote outside"
        );
        assert!(!results.contains(&GUARD[0]), "seed {seed} read outside");
        outcomes[outcome.status as usize] += 1;
    }
    assert!(
        outcomes[..3].iter().all(|&count| count > seeds / 50) && in_place > seeds / 10_000,
        "too narrow a test: {outcomes:?}, {in_place}"
    );
}
