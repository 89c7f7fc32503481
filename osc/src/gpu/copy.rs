//! Moves layouts that may lie on a GPU to and from host memory, and applies operations to them.

use super::runtime::{Allocation, Copy, PIECE};
use super::{holds, locate};
use crate::memory::layout::{Cursor, Place, Run, Runs, copy_layout};
use crate::memory::{Action, Op};
use ferry_ffi::{ReduceOp, Result};
use ferry_transport::api::Direction;
use std::iter::once;
use std::ops::Range;

/// No page is smaller, and none holds both kinds of memory.
const PAGE: usize = 4096;
/// CUDA's devices take no longer stride in one call.
const LONGEST_STRIDE: usize = i32::MAX as usize;

/// Whether some of the first `bytes` may be on a GPU.
pub fn may_hold(place: impl Place, bytes: usize) -> bool {
    if let Some(start) = place.contiguous() {
        return holds(start);
    }
    if let Some(object) = place.object() {
        return holds(object.start) || holds(object.end - 1);
    }
    let mut last_page = None;
    let mut blocks = place.runs(0, bytes).flat_map(Run::blocks);
    blocks.any(|it| last_page.replace(it.start / PAGE) != Some(it.start / PAGE) && holds(it.start))
}

#[inline(never)]
pub fn has_device_buffer(op: &Op<impl Place>) -> bool {
    (op.action.has_operand() && may_hold(op.operand, op.bytes))
        || (op.action.fetches() && may_hold(op.result, op.bytes))
        || (matches!(op.action, Action::CompareAndSwap) && holds(op.compare))
}

/// Puts `host` into the next bytes of the layout, or gets it from them, by device allocations and host pages.
///
/// # Safety
/// Those must be valid for that, on the host or on a GPU.
#[inline(never)]
pub unsafe fn transfer(
    direction: Direction,
    host: &mut [u8],
    layout: &mut Cursor<impl Runs>,
) -> Result {
    let (bytes, mut host) = (host.len(), host.as_mut_ptr() as usize);
    let end = host + bytes;
    while host < end {
        let first = layout.peek().start;
        let (allocation, page) = (locate(first), first / PAGE * PAGE);
        let range = allocation.as_ref().map_or(page..page + PAGE, |it| it.range.clone());
        let mut copies = Vec::new();
        while host < end && range.contains(&layout.peek().start) {
            let most = bytes_in_one_copy(layout.peek(), range.end);
            let device = layout.take(most.min(end - host));
            copies.push(Copy { host, device });
            host += device.bytes();
        }
        // SAFETY: the copies lie in `host` and in the layout, and a stream is waited for before they go.
        unsafe {
            if let Some(Allocation { runtime, attributes, .. }) = allocation {
                let start =
                    |stream| copies.iter().try_for_each(|it| runtime.start(direction, it, stream));
                runtime.enter(&attributes, &|| runtime.on_stream(&start))?;
                continue;
            }
            for &Copy { host, device: run } in &copies {
                let (packed, spread) =
                    (&mut Cursor::contiguous(host, run.bytes()), &mut Cursor::new(once(run)));
                match direction {
                    Direction::Put => copy_layout(spread, packed, run.bytes()),
                    Direction::Get => copy_layout(packed, spread, run.bytes()),
                }
            }
        }
    }
    Ok(())
}

/// How much of the run one call may take, where its allocation has that `end`. The gap behind the last
/// of several blocks must fit too.
fn bytes_in_one_copy(run: Run, end: usize) -> usize {
    let (room, stride) = (end - run.start, run.stride as usize);
    match run.count > 1 && (run.length..=room.min(LONGEST_STRIDE)).contains(&stride) {
        true => room / stride * run.length,
        false => room.min(run.length),
    }
}

/// [`Op::apply`] for a window that may lie on a GPU. An atomic action holds its lock throughout.
///
/// # Safety
/// As there. The buffers must be the host's.
#[inline(never)]
pub unsafe fn apply<G>(
    op: &Op<impl Place, impl Place>,
    base: usize,
    lock: impl FnOnce(Range<usize>) -> G,
) -> Result {
    let Op { action, bytes, .. } = *op;
    let _held = action.is_atomic().then(|| lock(op.span.clone()));
    let mut room = vec![0; bytes.min(PIECE - PIECE % action.element_bytes(bytes))];
    let (mut old, mut new) = (op.target.cursor(base, bytes), op.target.cursor(base, bytes));
    let (mut operand, mut result) = (op.operand.cursor(0, bytes), op.result.cursor(0, bytes));
    let combines = action.reduction().is_some_and(|it| it.op != ReduceOp::Replace);
    for done in (0..bytes).step_by(room.len()) {
        let length = room.len().min(bytes - done);
        let values = &mut room[..length];
        // SAFETY: the room holds the piece, the target is exposed, and the buffers are the host's.
        unsafe {
            if action.fetches() || combines {
                transfer(Direction::Get, values, &mut old)?;
            }
            let at = values.as_mut_ptr() as usize;
            if let Action::CompareAndSwap = action {
                let (swap, before) = (op.as_dense().expect("it is dense"), values.to_vec());
                Op { target: 0, ..swap }.apply(at, |_| Some(()));
                if *values == before {
                    return Ok(());
                }
                return transfer(Direction::Put, values, &mut new);
            }
            let packed = || Cursor::contiguous(at, length);
            if action.fetches() {
                copy_layout(&mut result, &mut packed(), length);
            }
            match action.reduction() {
                _ if !action.has_operand() => continue,
                Some(reduction) => reduction.apply(&mut packed(), &mut operand, length),
                None => copy_layout(&mut packed(), &mut operand, length),
            }
            transfer(Direction::Put, values, &mut new)?;
        }
    }
    Ok(())
}
