//! The target's side: checks a request, applies it and writes the reply.

use super::command::{Command, GateReply};
use super::exposure::{Exposure, View};
use super::operation::Operation;
use super::wire::{Action, OperationHeader, ReplyHeader, Status, WORD, answer_bytes, padded};
use super::{Direction, Half, Neighbour};
use crate::layout::Run;
use ferry_transport::ProcessId;
use ferry_transport::shm::Node;
use std::iter::once;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Where a request has come from.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub id: ProcessId,
    /// This process's node, which knows the sender if that is on this host.
    pub node: Option<&'a Node>,
}

/// Applies `operations`, fills `results`, and records the first failure in `outcome`. An operation
/// that is out of range touches nothing, and those after it go ahead. A malformed one ends the
/// request.
pub fn serve(
    exposure: &Exposure,
    from: Sender,
    mut operations: &[u8],
    mut results: &mut [u8],
    outcome: &mut ReplyHeader,
) {
    let view = exposure.bounds.view();
    while !operations.is_empty()
        && serve_one(exposure, from, &view, &mut operations, &mut results, outcome).is_some()
    {}
    if !operations.is_empty() || !results.is_empty() {
        outcome.status = Status::Malformed as u32;
        results.fill(0);
    }
    if let Some(region) = view.last_region() {
        exposure.control.known_region().set(region);
    }
}

/// Passes over the operation and its result only if it is well formed.
#[inline]
fn serve_one(
    exposure: &Exposure,
    from: Sender,
    view: &View,
    operations: &mut &[u8],
    results: &mut &mut [u8],
    outcome: &mut ReplyHeader,
) -> Option<()> {
    let (header, rest) = OperationHeader::read_from_prefix(operations).ok()?;
    if let Some(command) = Command::decode(&header, exposure.ranks) {
        *operations = obey(exposure, view, from, command, rest, results)?;
        return Some(());
    }
    let (action, bytes) = (Action::decode(header.action)?, header.bytes as usize);
    let (runs, rest) = rest.split_at_checked(usize::from(header.runs) * size_of::<Run>())?;
    let (operand, rest) = rest.split_at_checked(padded(action.operand_bytes(bytes)))?;
    let result = results.get_mut(..action.reply_bytes(bytes))?;
    let (status_word, fetched) = result.split_at_mut(result.len().min(WORD));

    let mut operation = Operation { action, bytes, operand, fetched };
    let (status, start) = if runs.is_empty() && operation.try_dense(exposure, view, header.offset) {
        (Status::Done, 0)
    } else if runs.is_empty() {
        operation.perform(exposure, view, once(Run::contiguous(header.offset, bytes)))?
    } else {
        let runs =
            runs.chunks_exact(size_of::<Run>()).flat_map(|run| Run::read_from_bytes(run).ok());
        operation.perform(exposure, view, runs)?
    };

    if let Some(word) = status_word.first_chunk_mut() {
        *word = (status as u64).to_ne_bytes();
    }
    if status != Status::Done && outcome.status == Status::Done as u32 {
        (outcome.status, outcome.offset, outcome.bytes) = (status as u32, start, bytes);
    }
    *operations = rest;
    results.split_off_mut(..action.reply_bytes(bytes)).map(drop)
}

/// Returns what is left of the operations that follow its header.
#[inline(never)]
fn obey<'a>(
    exposure: &Exposure,
    view: &View,
    sender: Sender,
    command: Command,
    mut rest: &'a [u8],
    results: &mut &mut [u8],
) -> Option<&'a [u8]> {
    let from = sender.id;
    let lock = exposure.control.lock();
    match command {
        Command::Lock(kind) => {
            let neighbours = exposure.neighbours.get().map_or(&[][..], |all| all);
            answer(results, || exposure.lock_proxy.lock().lock(lock, neighbours, from, kind) as u8)?
        }
        Command::Gate(command) => answer(results, || {
            let obey = |all: &[Neighbour]| all[0].control.gate().obey(command, all.iter().cloned());
            GateReply::new(exposure.neighbours.get().map(|all| obey(all)))
        })?,
        Command::Borrow { rank, offset } => answer(results, || {
            // SAFETY: a detach, which waits for the view, recalls the key; freeing the window clears it.
            let lend = |region| unsafe {
                exposure.keyring.lend(rank as usize, view.base(), region, offset)
            };
            view.part_at(offset).map(lend).unwrap_or_default()
        })?,
        Command::BorrowLock => answer(results, || exposure.keyring.lend_lock())?,
        Command::Recall { start } => exposure.keyring.give_back(from, start),
        Command::Unlock => _ = exposure.lock_proxy.lock().unlock(lock, from),
        // SAFETY: decoding has checked the rank.
        Command::Signal(signal) => unsafe { exposure.control.deliver(signal) },
        Command::CopyHalf(direction) => {
            let half = Half::read_from_bytes(rest.split_off(..size_of::<Half>())?).ok()?;
            exposure
                .control
                .half_copy()
                .accept(half.number, || copy_half(view, sender, direction, &half));
        }
    }
    Some(rest)
}

fn copy_half(view: &View, sender: Sender, direction: Direction, half: &Half) -> bool {
    let peer = sender.node.and_then(|node| node.single_copy_peer(sender.id));
    let (own, bytes) = (view.base().wrapping_add(half.offset), half.bytes);
    // SAFETY: the range is exposed, the peer has passed the probe, and it waits with its buffer.
    peer.filter(|_| view.covers(Run::contiguous(half.offset, bytes))).is_some_and(|peer| unsafe {
        match direction {
            Direction::Put => peer.read(half.origin, own, bytes).is_ok(),
            Direction::Get => peer.write(half.origin, own, bytes).is_ok(),
        }
    })
}

/// Runs `work` only if its result has room.
fn answer<T: IntoBytes + Immutable>(
    results: &mut &mut [u8],
    work: impl FnOnce() -> T,
) -> Option<()> {
    let (status, answer) = results.split_off_mut(..answer_bytes::<T>())?.split_at_mut(WORD);
    status.copy_from_slice((Status::Done as u64).as_bytes());
    answer.fill(0);
    work().write_to_prefix(answer).ok()
}

#[cfg(test)]
mod fuzz;
