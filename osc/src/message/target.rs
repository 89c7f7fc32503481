//! The target's side: checks a request, applies it and writes the reply.

use super::bounds::{Bounds, View};
use super::command::{Command, GateReply, SplitOffer};
use super::keys::{SharedDomain, WindowKeys};
use super::local_peer::LocalPeer;
use super::lock_proxy::LockProxy;
use super::observer::Observers;
use super::regions::Detached;
use super::wire::{
    OperationHeader, ReplyHeader, Status, WORD, decode_op, reply_bytes, result_bytes, split_off,
};
use crate::gpu;
use crate::memory::layout::{EncodedRuns, Place, Run};
use crate::memory::reduce::is_swappable;
use crate::memory::{Action, Op};
use crate::shared::Control;
use ferry_cabi::stack::on_own_stack;
use ferry_ffi::{Error, Result, error};
use ferry_transport::api::{Direction, Sender};
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What one rank offers through a window.
pub struct TargetWindow {
    bounds: Bounds,
    pub control: Control,
    ranks: usize,
    /// Relaxed: set before the window takes requests, or before the lock on the regions is taken to
    /// attach that memory.
    has_device_memory: AtomicBool,
    pub(super) lock_proxy: Mutex<LockProxy>,
    /// This host's ranks, the one with the gate first. Set once they are mapped, if other hosts have ranks.
    pub local_peers: OnceLock<Box<[LocalPeer]>>,
    pub keys: WindowKeys,
    pub observers: Observers,
}

impl TargetWindow {
    /// # Safety
    /// `control` must be for that many ranks. It and the memory in `bounds` must stay valid for as long
    /// as requests can reach this, and until its keys are cleared.
    pub unsafe fn new(
        bounds: Bounds,
        control: Control,
        ranks: usize,
        domain: SharedDomain,
    ) -> Self {
        let (lock_proxy, local_peers, observers) = Default::default();
        let is_on_device = matches!(bounds, Bounds::Fixed { base, size: 1.. } if gpu::holds(base));
        Self {
            has_device_memory: is_on_device.into(),
            bounds,
            control,
            ranks,
            lock_proxy,
            local_peers,
            keys: WindowKeys::new(domain),
            observers,
        }
    }

    pub fn view(&self) -> View<'_> {
        self.bounds.view()
    }

    pub fn is_dynamic(&self) -> bool {
        matches!(self.bounds, Bounds::Attached(_))
    }

    /// Whether any of its memory is, or has been, on a GPU.
    #[inline(always)]
    pub fn has_device_memory(&self) -> bool {
        self.has_device_memory.load(Relaxed)
    }

    /// Returns whether any of those bytes was attached already.
    ///
    /// # Safety
    /// The memory must stay valid until it is detached, and its keys are revoked.
    pub unsafe fn attach(&self, base: usize, size: usize) -> Result<bool> {
        let Bounds::Attached(regions) = &self.bounds else { return Err(not_dynamic()) };
        if gpu::holds(base) {
            self.has_device_memory.store(true, Relaxed);
        }
        let mut regions = regions.write();
        let last = regions.last_from(base.saturating_add(size).saturating_sub(1));
        regions.attach(base, size)?;
        Ok(size > 0 && last.is_some_and(|last| base < last.end))
    }

    pub fn detach(&self, base: usize) -> Result<Detached> {
        let Bounds::Attached(regions) = &self.bounds else { return Err(not_dynamic()) };
        regions.write().detach(base)
    }

    /// Applies `operations`, fills `results`, and records the first failure in `outcome`. An operation
    /// that is out of range touches nothing, and those after it go ahead. A malformed one ends the
    /// request.
    pub(super) fn serve(
        &self,
        from: Sender,
        mut operations: &[u8],
        mut results: &mut [u8],
        outcome: &mut ReplyHeader,
    ) {
        let view = self.view();
        while !operations.is_empty() {
            let Some((rest, written)) = self.serve_one(from, &view, operations, results, outcome)
            else {
                break;
            };
            (operations, results) = (rest, &mut results[written..]);
        }
        if !operations.is_empty() || !results.is_empty() {
            outcome.status = Status::Malformed as u32;
            results.fill(0);
        }
    }

    /// Returns the operations that follow, and how much of `results` it has written.
    #[inline(always)]
    fn serve_one<'a>(
        &self,
        from: Sender,
        view: &View,
        operations: &'a [u8],
        results: &mut [u8],
        outcome: &mut ReplyHeader,
    ) -> Option<(&'a [u8], usize)> {
        let (header, mut rest) = OperationHeader::read_from_prefix(operations).ok()?;
        let runs = header.split_runs(&mut rest)?;
        if let Some(command) = Command::decode(&header, self.ranks) {
            let written = self.handle_command(from, view, command, runs, &mut rest, results)?;
            return Some((rest, written));
        }
        let op = decode_op(&header, &mut rest, results)?;
        let (status, start) = match header.has_runs {
            0 => (self.apply(view, &op, header.offset)?, header.offset),
            _ => (self.apply_to_runs(view, op.clone(), runs)?, { runs }.next()?.start),
        };
        let result = &mut results[..reply_bytes(op.action, op.bytes)];
        if status != Status::Done {
            result.fill(0);
            if outcome.status == Status::Done as u32 {
                (outcome.status, outcome.offset, outcome.bytes) = (status as u32, start, op.bytes);
            }
        }
        if let Some(word) = result.first_chunk_mut() {
            *word = (status as u64).to_ne_bytes();
        }
        Some((rest, result.len()))
    }

    /// Its frames are large, and may lie on top of those of a call that waits.
    #[inline(never)]
    fn apply_to_runs(&self, view: &View, op: Op<usize>, runs: EncodedRuns) -> Option<Status> {
        on_own_stack(|| self.apply(view, &op, runs))
    }

    /// `None` if the operation does not fit that `target`.
    #[inline(always)]
    fn apply<T: Place>(&self, view: &View, op: &Op<usize>, target: T) -> Option<Status> {
        let Op { action, bytes, record, operand, compare, result, .. } = *op;
        check_shape(action, bytes, target)?;
        let span = match target.contiguous() {
            Some(start) => {
                start.checked_add(bytes).map(|end| start..end).filter(|it| view.holds(it))
            }
            None => view.covered_span(target.runs(0, bytes)),
        };
        let Some(span) = span else {
            return Some(Status::OutOfRange);
        };
        let op = Op { action, bytes, target, span, record, operand, compare, result };
        if self.has_device_memory() {
            // SAFETY: as below.
            let outcome = unsafe { self.apply_on_device(op) };
            return Some(
                outcome.inspect_err(Error::print).map_or(Status::DeviceFailed, |()| Status::Done),
            );
        }
        // SAFETY: the runs add up to `bytes`, and lie in memory that the user has exposed. The operand
        // and the result are separate parts of the request and the reply.
        unsafe { op.apply(view.base(), |span| Some(self.control.stripes.lock(span))) };
        Some(Status::Done)
    }

    /// # Safety
    /// As for [`gpu::apply`].
    #[cold]
    pub unsafe fn apply_on_device(&self, op: Op<impl Place, impl Place>) -> Result {
        let base = if let Bounds::Fixed { base, .. } = self.bounds { base } else { 0 };
        // SAFETY: passed on.
        unsafe { gpu::apply(&op, base, |span| self.control.stripes.lock(span)) }
    }

    /// Returns how much of `results` it has written.
    #[inline(never)]
    fn handle_command(
        &self,
        from: Sender,
        view: &View,
        command: Command,
        runs: EncodedRuns,
        rest: &mut &[u8],
        results: &mut [u8],
    ) -> Option<usize> {
        let (lock, local_peers) =
            (&self.control.lock, self.local_peers.get().map_or(&[][..], |all| all));
        match command {
            Command::Lock(kind) => {
                return answer(results, || {
                    self.lock_proxy.lock().lock(lock, local_peers, from.id, kind) as u8
                });
            }
            Command::Gate(command) => {
                let handle = |first: &LocalPeer| {
                    first
                        .control
                        .from_peers
                        .gate
                        .handle_command(command, local_peers.iter().cloned())
                };
                return answer(results, || GateReply::new(local_peers.first().map(handle)));
            }
            Command::CheckRange => {
                return answer(results, || u8::from(view.covered_span(runs).is_some()));
            }
            Command::RequestKey { rank, offset } => {
                // SAFETY: a detach, which waits for the view, revokes the key; freeing the window clears it.
                let grant =
                    |part| unsafe { self.keys.grant(rank as usize, view.base(), part, offset) };
                return answer(results, || view.part_at(offset).map(grant).unwrap_or_default());
            }
            Command::Note { bytes } => {
                let read = |runs: EncodedRuns, room: &mut [u8]| {
                    let address = room.as_mut_ptr() as usize;
                    let get = Op::dense(Action::Get, 0, room.len(), address, address);
                    self.apply_to_runs(view, get, runs) == Some(Status::Done)
                };
                self.observers.take_note(bytes as usize, rest, &read)?;
            }
            Command::Ping => return answer(results, || 0_u8),
            Command::Inspect { rank } => {
                return answer(results, || self.observers.status(rank as usize));
            }
            Command::RequestLockKey => return answer(results, || self.keys.grant_lock()),
            Command::RevokeKey { start } => self.keys.forget(from.id, start),
            Command::Unlock => _ = self.lock_proxy.lock().unlock(lock, from.id),
            // SAFETY: see `new`.
            Command::Signal(signal) => unsafe { self.control.signals(self.ranks) }.deliver(signal),
            Command::SplitCopy(direction) => {
                let offer =
                    SplitOffer::read_from_bytes(split_off(rest, size_of::<SplitOffer>())?).ok()?;
                let mut chunks = offer.chunks();
                self.control.split_copy.accept(offer.number, || {
                    chunks
                        .next_back()
                        .is_some_and(|it| copy_chunk(view, from, direction, &offer, it))
                });
            }
        }
        Some(0)
    }
}

fn not_dynamic() -> Error {
    error!(RmaFlavor, "the window is not dynamic")
}

/// The target must hold exactly `bytes`, in blocks that the action's kernel can take.
#[inline(always)]
fn check_shape<T: Place>(action: Action, bytes: usize, target: T) -> Option<()> {
    let element = action.element_bytes(bytes);
    let block = action.reduction().filter(|it| it.needs_whole_elements()).map_or(1, |_| element);
    let divides = |divisor: usize, bytes: usize| {
        if divisor.is_power_of_two() {
            bytes & (divisor - 1) == 0
        } else {
            bytes.checked_rem(divisor) == Some(0)
        }
    };
    let is_swap = matches!(action, Action::CompareAndSwap);
    (bytes > 0
        && divides(element, bytes)
        && (!is_swap || (T::IS_ONE_ADDRESS && is_swappable(bytes))))
    .then_some(())?;
    if T::IS_ONE_ADDRESS {
        return Some(());
    }
    let mut left = bytes;
    for run in target.runs(0, bytes) {
        let bytes = run.length.checked_mul(run.count).filter(|&bytes| bytes > 0)?;
        left = left.checked_sub(bytes).filter(|_| divides(block, run.length))?;
    }
    (left == 0).then_some(())
}

fn copy_chunk(
    view: &View,
    from: Sender,
    direction: Direction,
    offer: &SplitOffer,
    chunk: Range<usize>,
) -> bool {
    let (own, theirs) = (view.base().wrapping_add(offer.offset), offer.origin);
    let [own, theirs] = [own, theirs].map(|start| start.wrapping_add(chunk.start));
    let memory = from.memory.filter(|_| view.covers(Run::contiguous(offer.offset, offer.bytes)));
    // SAFETY: the range is exposed, and the origin waits with its buffer.
    memory.is_some_and(|memory| unsafe {
        match direction {
            Direction::Put => memory.read(theirs, own, chunk.len()).is_ok(),
            Direction::Get => memory.write(theirs, own, chunk.len()).is_ok(),
        }
    })
}

/// Runs `work` only if its result has room. Returns how much that is.
fn answer<T: IntoBytes + Immutable>(results: &mut [u8], work: impl FnOnce() -> T) -> Option<usize> {
    let result = results.get_mut(..result_bytes(size_of::<T>()))?;
    result.fill(0);
    (Status::Done as u64).write_to_prefix(result).ok()?;
    work().write_to_prefix(&mut result[WORD..]).ok().map(|()| result.len())
}

#[cfg(test)]
#[path = "../../tests/unit/fuzz.rs"]
mod fuzz;
