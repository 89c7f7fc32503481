//! The target's side: checks a request, applies it and writes the reply.

use super::WindowId;
use super::bounds::{Bounds, View};
use super::command::{Command, LockReply, SplitOffer};
use super::exports::Exports;
use super::local_peer::LocalPeer;
use super::lock_proxy::LockProxy;
use super::observer::Observers;
use super::wire::{
    COMMAND, OperationHeader, ReplyHeader, Status, WORD, decode_op, padded, reply_bytes,
    result_bytes,
};
use crate::gpu;
use crate::memory::layout::{EncodedRuns, Place, Run};
use crate::memory::reduce::is_swappable;
use crate::memory::{Action, Op};
use crate::shared::Control;
use ferry_cabi::stack::on_own_stack;
use ferry_ffi::{Error, InsideMpi, Result, error};
use ferry_transport::api::{Direction, Key, ProcessId, Providers, Sender};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::ops::Range;
use std::slice;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use zerocopy::{FromBytes, IntoBytes};

/// What one rank offers through a window.
pub struct TargetWindow {
    pub id: WindowId,
    pub bounds: Bounds,
    pub control: Control,
    pub rank: usize,
    ranks: usize,
    pub providers: Arc<Providers>,
    /// Relaxed: set before the window takes requests, or before the lock on the regions is taken to
    /// attach that memory.
    has_device_memory: AtomicBool,
    lock_proxy: Mutex<LockProxy>,
    /// The latest from each target whose lock this rank waits for.
    pub lock_replies: Mutex<FxHashMap<ProcessId, LockReply>>,
    /// This host's ranks, the one with the gate first. Set once they are mapped, if other hosts have ranks.
    pub local_peers: OnceLock<Box<[LocalPeer]>>,
    pub exports: Exports,
    pub observers: Observers,
}

impl TargetWindow {
    /// # Safety
    /// `control` must be for that many ranks. The memory in `bounds` must stay valid for as long as requests
    /// can reach this, and until its exports are cleared.
    pub unsafe fn new(
        bounds: Bounds,
        control: Control,
        [rank, ranks]: [usize; 2],
        providers: Arc<Providers>,
    ) -> Self {
        let (id, lock_proxy, lock_replies, local_peers, exports, observers) = Default::default();
        let has_device_memory = (bounds.size > 0 && gpu::holds(bounds.base)).into();
        Self {
            id,
            bounds,
            control,
            rank,
            ranks,
            providers,
            has_device_memory,
            lock_proxy,
            lock_replies,
            local_peers,
            exports,
            observers,
        }
    }

    /// By its name if it has one, and otherwise by the number that `osc_ferry_verbose` gives it.
    pub fn title(&self, mpi: InsideMpi) -> String {
        match self.observers.win.get().map(|win| win.name(mpi)) {
            Some(name) if !name.is_empty() => format!("window {name:?}"),
            _ => format!("window {}", self.id),
        }
    }

    pub fn is_dynamic(&self) -> bool {
        self.bounds.regions.is_some()
    }

    /// Whether any of its memory is, or has been, on a GPU.
    #[inline(always)]
    pub fn has_device_memory(&self) -> bool {
        self.has_device_memory.load(Relaxed)
    }

    /// The host's other ranks may map the memory if it `is_exported`.
    ///
    /// # Safety
    /// The memory must stay valid until it is detached, and its keys are revoked.
    pub unsafe fn attach(&self, base: usize, size: usize, is_exported: bool) -> Result {
        let regions = self.bounds.regions.as_ref().ok_or_else(not_dynamic)?;
        let end = base.checked_add(size).filter(|_| size <= isize::MAX as usize);
        let end = end.ok_or_else(|| error!(Size, "cannot attach {} bytes", size as isize))?;
        let (is_on_host, provider) = (!gpu::holds(base), &*self.providers.local);
        if !is_on_host {
            self.has_device_memory.store(true, Relaxed);
        }
        let is_exported = is_exported && is_on_host;
        // SAFETY: the bytes are attached, and the key goes from the table with their region.
        let export = |bytes| is_exported.then(|| unsafe { provider.export(bytes, true) }.ok())?;
        regions.write().attach(base..end, is_on_host, provider, |bytes| {
            export(bytes).map_or(Key::NONE, |it| it.key)
        })
    }

    pub fn detach(&self, base: usize) -> Result<Range<usize>> {
        self.bounds.regions.as_ref().ok_or_else(not_dynamic)?.write().detach(base)
    }

    fn with_lock_proxy(&self, change: impl FnOnce(&mut LockProxy)) {
        let mut proxy = self.lock_proxy.lock();
        change(&mut proxy);
        let grant = Command::LockReply(LockReply::Granted);
        proxy.advance(&self.control.lock, |asker| _ = grant.notify(&self.providers, asker));
    }

    /// Grants the lock to the ranks of other hosts whose turn has come.
    pub fn advance_lock(&self) {
        self.with_lock_proxy(|_| {});
    }

    /// Releases what that process holds, and ends its wait.
    pub(super) fn on_lost(&self, process: ProcessId) {
        self.with_lock_proxy(|proxy| {
            proxy.unlock(&self.control.lock, process);
            proxy.refuse(|origin| origin == process);
        });
    }

    /// Ends the waits for a lock that may never come free. Returns whether any go on.
    pub(super) fn on_tick(&self) -> bool {
        if self.control.lock.has_remote_waiters() {
            self.advance_lock();
            if self.local_peers.get().is_some_and(|all| all.iter().any(LocalPeer::died_locking)) {
                for asker in self.lock_proxy.lock().refuse(|_| true) {
                    Command::LockReply(LockReply::Never).notify(&self.providers, asker);
                }
            }
        }
        self.control.lock.has_remote_waiters()
    }

    /// Passes the window's own bytes to `send`, if the operation is a get of that many, together and in range,
    /// and the kernel can reach them.
    pub fn get_in_place(&self, get: &[u8], bytes: usize, send: impl FnOnce(&[u8])) -> Option<()> {
        let (get, view) = (OperationHeader::read_from_bytes(get).ok()?, self.bounds.view());
        let is_fit = get == OperationHeader::new(Action::Get, get.offset, bytes)
            && bytes == padded(bytes.max(1))
            && view.covers(Run::contiguous(get.offset, bytes))
            && !self.has_device_memory();
        // SAFETY: the range is exposed for as long as the view lives.
        is_fit.then(|| send(unsafe { slice::from_raw_parts((view.base + get.offset) as _, bytes) }))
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
        let view = self.bounds.view();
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
        if operations[0] == COMMAND {
            return self.serve_command(from, view, operations, results);
        }
        let (header, mut rest) = OperationHeader::read_from_prefix(operations).ok()?;
        let runs = header.split_runs(&mut rest)?;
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
        let Some(span) = span else { return Some(Status::OutOfRange) };
        let op = Op { action, bytes, target, span, record, operand, compare, result };
        // SAFETY: the runs add up to `bytes`, and lie in memory that the user has exposed. The operand
        // and the result are separate parts of the request and the reply.
        let outcome = unsafe { self.apply_checked(&op) }.inspect_err(Error::print);
        Some(outcome.map_or(Status::DeviceFailed, |()| Status::Done))
    }

    /// # Safety
    /// The operation must be in range, and its buffers be the host's and as [`Op::apply`] needs them.
    #[inline(always)]
    pub unsafe fn apply_checked(&self, op: &Op<impl Place, impl Place>) -> Result {
        let (base, lock) = (self.bounds.base, |span| Some(self.control.stripes.lock(span)));
        // SAFETY: what is in range is exposed, on the host or on a GPU.
        unsafe {
            match self.has_device_memory() {
                true => return gpu::apply(&op.clone(), base, lock),
                false => op.apply(base, lock),
            }
        };
        Ok(())
    }

    /// The same as [`Self::serve_one`]. A command is carried out only if its answer has room.
    #[inline(never)]
    fn serve_command<'a>(
        &self,
        from: Sender,
        view: &View,
        mut operations: &'a [u8],
        results: &mut [u8],
    ) -> Option<(&'a [u8], usize)> {
        let command = Command::read(&mut operations, self.ranks)?;
        let written = Some(command.answer_bytes()).filter(|&it| it > 0).map_or(0, result_bytes);
        let result = results.get_mut(..written)?;
        result.fill(0);
        let room = (Status::Done as u64)
            .write_to_prefix(result)
            .map_or(&mut [][..], |()| &mut result[WORD..]);
        let (lock, local_peers) =
            (&self.control.lock, self.local_peers.get().map_or(&[][..], |all| all));
        match command {
            Command::Lock(kind, window) => self.with_lock_proxy(|proxy| {
                let asker = (from.id, window);
                proxy
                    .lock(lock, asker, kind)
                    .map(|it| Command::LockReply(it).notify(&self.providers, asker));
            }),
            Command::Unlock => self.with_lock_proxy(|proxy| proxy.unlock(lock, from.id)),
            Command::AdvanceLock => self.advance_lock(),
            Command::LockReply(reply) => _ = self.lock_replies.lock().insert(from.id, reply),
            Command::Gate(command) => {
                let gate = local_peers.first().map(|first| &first.control.from_peers.gate);
                answer(room, gate.map(|gate| gate.handle_command(command, local_peers.iter())));
            }
            // SAFETY: see `new`.
            Command::Signal(signal) => unsafe { self.control.signals(self.ranks) }.deliver(signal),
            Command::RequestKey { rank, offset, .. } => {
                let provider = self.providers.remote.get().filter(|it| it.rma_domain().is_ok());
                // SAFETY: a detach, which waits for the view, revokes the key; freeing the window clears it.
                let grant = |(provider, part)| unsafe {
                    self.exports.grant(provider, rank, view.base, part, offset)
                };
                // Memory on a GPU gets no key.
                let part = view.part_at(offset).filter(|_| !gpu::holds(view.base + offset));
                answer(room, provider.zip(part).map(grant).unwrap_or_default());
            }
            Command::RequestLockKey => {
                answer(room, self.exports.lock_word.lock().as_ref().map_or(Key::NONE, |it| it.key))
            }
            Command::RevokeKey(start) => {
                self.exports.taken_back.lock().entry(from.id).or_default().push(start)
            }
            Command::SplitCopy(offer) => {
                let mut chunks = offer.chunks();
                let copy =
                    || chunks.next_back().is_some_and(|it| copy_chunk(view, from, &offer, it));
                self.control.split_copy.accept(offer.number, copy);
            }
            Command::CheckRange(runs) => {
                answer(room, view.covered_span(EncodedRuns::new(runs)).is_some())
            }
            Command::Note(note) => {
                let read = |runs: EncodedRuns, room: &mut [u8]| {
                    let address = room.as_mut_ptr() as usize;
                    let get = Op::dense(Action::Get, 0, room.len(), address, address);
                    self.apply_to_runs(view, get, runs) == Some(Status::Done)
                };
                self.observers.listener.get().inspect(|listener| listener.on_note(note, &read));
                self.observers.served.fetch_add(1, Relaxed);
            }
            Command::Question(question) => {
                answer(room, self.observers.listener.get().map(|it| it.on_question(question)))
            }
            Command::Ping => {}
            Command::Inspect(rank) => {
                answer(room, self.observers.inspector.get().map(|it| it(rank)))
            }
        }
        Some((operations, written))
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

fn copy_chunk(view: &View, from: Sender, offer: &SplitOffer, chunk: Range<usize>) -> bool {
    let (own, theirs) = (view.base.wrapping_add(offer.offset), offer.origin);
    let [own, theirs] = [own, theirs].map(|start| start.wrapping_add(chunk.start));
    let memory = from.memory.filter(|_| view.covers(Run::contiguous(offer.offset, offer.bytes)));
    let way = if offer.direction == Direction::Put { Direction::Get } else { Direction::Put };
    // SAFETY: the range is exposed, and the origin waits with its buffer.
    memory.is_some_and(|memory| unsafe { memory.copy(way, theirs, own..own + chunk.len()) }.is_ok())
}

/// Without room, nobody has asked for it.
fn answer(room: &mut [u8], value: impl Serialize) {
    _ = postcard::to_slice(&value, room);
}

#[cfg(test)]
#[path = "../../tests/unit/fuzz.rs"]
mod fuzz;
#[cfg(test)]
#[path = "../../tests/unit/regions.rs"]
mod regions;
