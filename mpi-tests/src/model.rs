//! Random operations, and what they must do to memory. It makes no MPI call.

use fastrand::Rng;

/// A window is a row of lanes of this many words: one that every rank adds to, and two for each
/// origin. An epoch uses each of those for one put, one get, or a series of ordered atomics.
const LANE: usize = 40_000;
const MAX_RANKS: usize = 4;
pub const WORDS: usize = LANE * (1 + 2 * MAX_RANKS);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Sum,
    Max,
    Replace,
    Read,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Put,
    Get,
    Accumulate(Op),
    GetAccumulate(Op),
    FetchAndOp(Op),
    /// Whether the comparison is to succeed.
    Swap(bool),
}

pub struct Operation {
    pub origin: i32,
    pub target: i32,
    pub call: Call,
    pub first: usize,
    pub stride: usize,
    pub by_request: bool,
    pub operand: Vec<i64>,
    /// What the target holds before it, by the model.
    pub old: Vec<i64>,
}

fn random_calls(rng: &mut Rng) -> Vec<Call> {
    let atomic = |rng: &mut Rng| {
        let op = [Op::Sum, Op::Max, Op::Replace, Op::Read][rng.usize(..4)];
        match rng.u8(..4) {
            0 if op != Op::Read => Call::Accumulate(op),
            1 => Call::FetchAndOp(op),
            2 => Call::Swap(rng.bool()),
            _ => Call::GetAccumulate(op),
        }
    };
    match rng.u8(..4) {
        0 => vec![Call::Put],
        1 => vec![Call::Get],
        _ => (0..rng.usize(..6)).map(|_| atomic(rng)).collect(),
    }
}

/// A put that conflicts with just one of `operations`: another rank's put or get, on one word.
pub fn conflicting_put(
    rng: &mut Rng,
    operations: &[Operation],
    ranks: i32,
) -> Option<(usize, Operation)> {
    let is_plain = |&index: &usize| matches!(operations[index].call, Call::Put | Call::Get);
    let index = rng.choice(Vec::from_iter((0..operations.len()).filter(is_plain)))?;
    let victim = &operations[index];
    let word = rng.usize(..victim.operand.len());
    // It writes what the word holds afterwards anyway, so the model still applies.
    let value = if victim.call == Call::Put { victim.operand[word] } else { victim.old[word] };
    let put = Operation {
        origin: (victim.origin + rng.i32(1..ranks)) % ranks,
        target: victim.target,
        call: Call::Put,
        first: victim.first + word * victim.stride,
        stride: 1,
        by_request: false,
        operand: vec![value],
        old: vec![value],
    };
    Some((index, put))
}

/// Every rank's operations in one epoch, applied to the model of every rank's memory.
pub fn plan(rng: &mut Rng, model: &mut [Vec<i64>]) -> Vec<Operation> {
    let (mut operations, ranks) = (Vec::new(), model.len());
    assert!(ranks <= MAX_RANKS, "the window has lanes for {MAX_RANKS} ranks, not {ranks}");
    for (origin, target) in (0..ranks * ranks).map(|pair| (pair / ranks, pair % ranks)) {
        let lanes = [
            (0, vec![Call::Accumulate(Op::Sum)]),
            (1 + 2 * origin, random_calls(rng)),
            (2 + 2 * origin, random_calls(rng)),
        ];
        for (lane, call) in lanes
            .into_iter()
            .flat_map(|(lane, calls)| calls.into_iter().map(move |call| (lane, call)))
        {
            let stride = if rng.bool() { 1 } else { rng.usize(2..5) };
            let most = if matches!(call, Call::FetchAndOp(_) | Call::Swap(_)) {
                1
            } else {
                1 << rng.u32(..17)
            };
            let count = rng.usize(1..=most.min((LANE - 8) / stride));
            let first = lane * LANE + rng.usize(..8);
            let operand: Vec<i64> = (0..count).map(|_| rng.i32(..).into()).collect();
            let words = model[target][first..].iter_mut().step_by(stride).zip(&operand);
            let apply = |(word, &new): (&mut i64, &i64)| {
                let old = *word;
                *word = match call {
                    Call::Put | Call::Swap(true) => new,
                    Call::Get | Call::Swap(false) => old,
                    Call::Accumulate(op) | Call::GetAccumulate(op) | Call::FetchAndOp(op) => {
                        match op {
                            Op::Sum => old + new,
                            Op::Max => old.max(new),
                            Op::Replace => new,
                            Op::Read => old,
                        }
                    }
                };
                old
            };
            let old = words.map(apply).collect();
            let (origin, target, by_request) = (origin as i32, target as i32, rng.bool());
            operations.push(Operation {
                origin,
                target,
                call,
                first,
                stride,
                by_request,
                operand,
                old,
            });
        }
    }
    operations
}
