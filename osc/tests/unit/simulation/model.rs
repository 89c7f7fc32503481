//! Random operations of one origin on its own share of one target, and what each must give.

use super::{RANKS, WORDS, World, mpi};
use crate::memory::layout::{EncodedRuns, Run, RunEncoder};
use crate::memory::reduce::{Element, Reduction};
use crate::memory::{Action, Op};
use crate::path::Path;
use ferry_ffi::{Basic, Family, FlushScope, ReduceOp, Result};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub const SHARE: usize = WORDS / RANKS;
/// In the words of a buffer that no operation may write.
const UNTOUCHED: u64 = 0x5a5a_5a5a;

/// The buffers of an operation that may not have completed.
pub struct Buffers {
    operand: Vec<u64>,
    pub result: Vec<u64>,
    expected: Vec<u64>,
}

pub struct Stream {
    pub from: usize,
    pub to: usize,
    /// What its share must hold.
    share: Vec<u64>,
    pub buffers: Vec<Buffers>,
    pub open_requests: Arc<AtomicUsize>,
}

pub fn reduction(op: ReduceOp) -> &'static Reduction {
    Reduction::new(Element::of(Basic { family: Family::Unsigned, size: 8 }).unwrap(), op).unwrap()
}

/// The runs of those words, which count from `first`.
fn runs_of(first: usize, words: &[usize], block: usize) -> RunEncoder {
    let run = |blocks: &[usize]| {
        let stride = blocks.get(block).map_or(0, |&next| 8 * (next as isize - blocks[0] as isize));
        Run { start: first + 8 * blocks[0], length: 8 * block, count: blocks.len() / block, stride }
    };
    words.chunks(2 * block).map(run).collect()
}

fn span_of(first: usize, words: &[usize]) -> Range<usize> {
    first + 8 * words.iter().min().unwrap()..first + 8 * words.iter().max().unwrap() + 8
}

impl Stream {
    pub fn new(from: usize, to: usize) -> Self {
        Self { from, to, share: vec![0; SHARE], buffers: Vec::new(), open_requests: Arc::default() }
    }

    /// Operations crowd into the first words of the share, so that their order matters.
    pub fn issue_random(&mut self, world: &World) -> Result<Path> {
        let ops = [ReduceOp::Sum, ReduceOp::Max, ReduceOp::Replace, ReduceOp::NoOp];
        let action = match world.below(10) {
            0..4 => Action::Put,
            4..6 => Action::Get,
            6 => Action::CompareAndSwap,
            kind => Action::accumulate(reduction(ops[world.below(4)]), kind > 7),
        };
        let is_swap = matches!(action, Action::CompareAndSwap);
        let (blocks, block) = match world.below(40) {
            _ if is_swap => (1, 1),
            0 if !(action.is_atomic() && world.setup.uses_nic) => {
                (1, SHARE - 64 - world.below(3500))
            }
            1 => (1 + world.below(400), 1),
            2..6 => (1, 1 + world.below(400)),
            6..14 => (2 + world.below(6), 1 + world.below(70)),
            _ => (1, 1 + world.below(3)),
        };
        let (start, is_backwards) = (world.below(12), world.below(4) == 0);
        let place = |index: usize| if is_backwards { blocks - 1 - index } else { index };
        let words =
            Vec::from_iter((0..blocks).flat_map(|index| {
                (0..block).map(move |it| start + place(index) * (block + 2) + it)
            }));
        // The buffers have gaps now and then.
        let gap = 1 + usize::from(!is_swap && words.len() < 500 && world.below(4) == 0);
        let operand = Vec::from_iter((0..words.len() * gap + 1).map(|_| world.below(4) as u64));
        let mut buffers = Buffers {
            result: vec![UNTOUCHED; operand.len()],
            expected: vec![UNTOUCHED; operand.len()],
            operand,
        };
        for (index, &word) in words.iter().enumerate() {
            let (old, new) = (self.share[word], buffers.operand[index * gap]);
            if action.fetches() {
                buffers.expected[index * gap] = old;
            }
            self.share[word] = match (action, action.reduction().map(|it| it.op)) {
                (Action::Put, _) | (_, Some(ReduceOp::Replace)) => new,
                (Action::CompareAndSwap, _) if old == buffers.operand[1] => new,
                (_, Some(ReduceOp::Sum)) => old + new,
                (_, Some(ReduceOp::Max)) => old.max(new),
                _ => old,
            };
        }

        let (first, bytes) = (world.ranks[self.to].first + 8 * SHARE * self.from, 8 * words.len());
        let (operand, result) =
            (buffers.operand.as_ptr() as usize, buffers.result.as_mut_ptr() as usize);
        self.buffers.push(buffers);
        if blocks == 1 && gap == 1 {
            let op = Op {
                compare: operand + 8,
                ..Op::dense(action, first + 8 * start, bytes, operand, result)
            };
            // SAFETY: the target is in the share, and the buffers are kept until a flush.
            return unsafe { world.issue(self.from, self.to, &op) };
        }
        let local = |start| {
            RunEncoder::from_iter([Run {
                start,
                length: 8,
                count: words.len(),
                stride: 8 * gap as isize,
            }])
        };
        let (target, operand, result) =
            (runs_of(first, &words, block), local(operand), local(result));
        let target = (EncodedRuns::new(target.as_bytes()), span_of(first, &words));
        // SAFETY: likewise.
        unsafe {
            world.issue(
                self.from,
                self.to,
                &Op::new(
                    action,
                    bytes,
                    target,
                    EncodedRuns::new(operand.as_bytes()),
                    EncodedRuns::new(result.as_bytes()),
                ),
            )
        }
    }

    /// As a request call does. Its completion checks the result of the last operation.
    pub fn track(&mut self, world: &World) {
        let Some((origin, last)) =
            world.ranks[self.from].peers[self.to].origin.get().zip(self.buffers.last())
        else {
            return;
        };
        let (result, expected, open) =
            (last.result.as_ptr() as usize, last.expected.clone(), self.open_requests.clone());
        let start = || {
            open.fetch_add(1, Relaxed);
            Ok(Box::new(move |_: ferry_ffi::InsideMpi, outcome: Result| {
                // SAFETY: a flush completes the requests before it frees their buffers.
                let result =
                    unsafe { std::slice::from_raw_parts(result as *const u64, expected.len()) };
                assert!(outcome.is_err() || result == expected, "a request has completed early");
                open.fetch_sub(1, Relaxed);
            }) as _)
        };
        origin.track(origin.send(mpi(), FlushScope::Origin), start).unwrap();
    }

    /// Follows a flush. The operands are spoilt, as a program would reuse them.
    pub fn check(&mut self, world: &World, scope: FlushScope) {
        let context = format!("{:?}, from {} to {}", world.setup, self.from, self.to);
        assert_eq!(self.open_requests.load(Relaxed), 0, "{context}");
        for mut buffers in self.buffers.drain(..) {
            assert!(buffers.result == buffers.expected, "a result is wrong: {context}");
            std::hint::black_box(&mut buffers.operand).fill(u64::MAX);
        }
        let share = &world.words(self.to)[SHARE * self.from..][..SHARE];
        assert!(
            scope == FlushScope::Origin || share == self.share,
            "the target is wrong: {context}"
        );
    }

    pub fn flush(&mut self, world: &World, scope: FlushScope) {
        world.ranks[self.from].peers[self.to].flush(mpi(), scope).unwrap();
        self.check(world, scope);
    }
}
