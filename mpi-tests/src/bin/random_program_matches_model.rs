//! A seeded random program, with every kind of operation and epoch, leaves the memory and fetches
//! the values that a model does. So it gives the same on every route and kind of window.
// ranks: 4
// also: osc_ferry_single_copy=0

use fastrand::Rng;
use ferry_mpi_tests::{Datatype, Window, assert_same, run_seeded};
use mpi::raw::AsRaw;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use mpi_sys::*;

/// A window is a row of lanes of this many words: one that every rank adds to, and two for each
/// origin. An epoch uses each of those for one put, one get, or a series of ordered atomics.
const LANE: usize = 40_000;
const RANKS: usize = 4;
const WORDS: usize = LANE * (1 + 2 * RANKS);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Op {
    Sum,
    Max,
    Replace,
    Read,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Put,
    Get,
    Accumulate(Op),
    GetAccumulate(Op),
    FetchAndOp(Op),
    /// Whether the comparison is to succeed.
    Swap(bool),
}

struct Operation {
    origin: i32,
    target: i32,
    call: Call,
    first: usize,
    stride: usize,
    by_request: bool,
    operand: Vec<i64>,
    /// What the target holds before it, by the model.
    old: Vec<i64>,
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

/// Every rank's operations in one epoch, applied to the model of every rank's memory.
fn plan(rng: &mut Rng, model: &mut [Vec<i64>]) -> Vec<Operation> {
    let mut operations = Vec::new();
    for (origin, target) in (0..RANKS * RANKS).map(|pair| (pair / RANKS, pair % RANKS)) {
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

impl Operation {
    /// # Safety
    /// An epoch must be open, and `result` and `self` must outlive it.
    unsafe fn issue(&self, window: &Window, is_passive: bool, result: &mut [i64]) {
        let (from, to, n) =
            (self.operand.as_ptr().cast(), result.as_mut_ptr().cast(), self.operand.len() as i32);
        let (rank, at, win) =
            (self.target, window.displacement(self.target, 8 * self.first), window.raw);
        // SAFETY: the buffers hold `n` words, and the target's lane as many strides.
        unsafe {
            let (word, mut request) = (RSMPI_INT64_T, RSMPI_REQUEST_NULL);
            let strided = Datatype::new(|new| MPI_Type_vector(n, 1, self.stride as i32, word, new));
            let (tn, tt) = if self.stride == 1 { (n, word) } else { (1, strided.0) };
            let handle = |op| match op {
                Op::Sum => RSMPI_SUM,
                Op::Max => RSMPI_MAX,
                Op::Replace => MPI_Op((&raw mut ompi_mpi_op_replace).cast()),
                Op::Read => MPI_Op((&raw mut ompi_mpi_op_no_op).cast()),
            };
            match (self.call, self.by_request && is_passive) {
                (Call::Put, false) => MPI_Put(from, n, word, rank, at, tn, tt, win),
                (Call::Put, true) => MPI_Rput(from, n, word, rank, at, tn, tt, win, &mut request),
                (Call::Get, false) => MPI_Get(to, n, word, rank, at, tn, tt, win),
                (Call::Get, true) => MPI_Rget(to, n, word, rank, at, tn, tt, win, &mut request),
                (Call::Accumulate(op), false) => {
                    MPI_Accumulate(from, n, word, rank, at, tn, tt, handle(op), win)
                }
                (Call::Accumulate(op), true) => {
                    MPI_Raccumulate(from, n, word, rank, at, tn, tt, handle(op), win, &mut request)
                }
                (Call::GetAccumulate(op), false) => MPI_Get_accumulate(
                    from,
                    n,
                    word,
                    to,
                    n,
                    word,
                    rank,
                    at,
                    tn,
                    tt,
                    handle(op),
                    win,
                ),
                (Call::GetAccumulate(op), true) => MPI_Rget_accumulate(
                    from,
                    n,
                    word,
                    to,
                    n,
                    word,
                    rank,
                    at,
                    tn,
                    tt,
                    handle(op),
                    win,
                    &mut request,
                ),
                (Call::FetchAndOp(op), _) => {
                    MPI_Fetch_and_op(from, to, word, rank, at, handle(op), win)
                }
                (Call::Swap(succeeds), _) => {
                    let compare = if succeeds { &self.old[0] } else { &i64::MIN };
                    MPI_Compare_and_swap(
                        from,
                        std::ptr::from_ref(compare).cast(),
                        to,
                        word,
                        rank,
                        at,
                        win,
                    )
                }
            };
            MPI_Wait(&mut request, RSMPI_STATUS_IGNORE);
        }
    }
}

fn check(world: &SimpleCommunicator, window: &mut Window, seed: u64) {
    let (rng, rank, win) = (&mut Rng::with_seed(seed), world.rank(), window.raw);
    let mut model = vec![vec![0_i64; WORDS]; RANKS];
    window.memory().fill(0);
    for epoch in 0..8 {
        let mut mine = plan(rng, &mut model);
        mine.retain(|operation| operation.origin == rank);
        let mut results: Vec<Vec<i64>> =
            mine.iter().map(|operation| vec![0; operation.old.len()]).collect();
        let mut issue = |is_passive, target: Option<i32>| {
            for (operation, result) in mine.iter().zip(&mut results) {
                if target.is_none_or(|target| target == operation.target) {
                    // SAFETY: it is called inside an epoch, which both lists outlive.
                    unsafe { operation.issue(window, is_passive, result) };
                }
            }
        };
        world.barrier();
        // SAFETY: the window and the group are live.
        unsafe {
            match rng.u8(..4) {
                0 => window.fenced(|| issue(false, None)),
                1 => {
                    let group = world.group();
                    MPI_Win_post(group.as_raw(), 0, win);
                    MPI_Win_start(group.as_raw(), 0, win);
                    issue(false, None);
                    MPI_Win_complete(win);
                    MPI_Win_wait(win);
                }
                2 => {
                    MPI_Win_lock_all(0, win);
                    issue(true, None);
                    MPI_Win_unlock_all(win);
                    world.barrier();
                }
                _ => {
                    for target in 0..RANKS as i32 {
                        let kind = if (rank + target + epoch) % 3 == 0 {
                            MPI_LOCK_EXCLUSIVE
                        } else {
                            MPI_LOCK_SHARED
                        };
                        MPI_Win_lock(kind as i32, target, 0, win);
                        issue(true, Some(target));
                        MPI_Win_unlock(target, win);
                    }
                    world.barrier();
                }
            }
        }
        let what = format!("seed {seed}, {:?}, epoch {epoch}, rank {rank}", window.flavor);
        for (operation, result) in mine.iter().zip(&results) {
            if !matches!(operation.call, Call::Put | Call::Accumulate(_)) {
                assert_same(result, &operation.old, &format!("{what}, {:?}", operation.call));
            }
        }
        let words = window.memory().as_chunks().0.iter().map(|&word| i64::from_ne_bytes(word));
        assert_same(&words.collect::<Vec<_>>(), &model[rank as usize], &format!("{what}, window"));
    }
}

fn main() {
    run_seeded(8 * WORDS, 0..10, check);
}
