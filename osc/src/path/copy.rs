//! Contiguous puts and gets within a host. The kernel copies those on private memory. A long one is shared
//! with a target that is idle inside MPI: each core then has less to copy, and less to keep in its cache.

use super::CheckedOp;
use crate::memory::Op;
use crate::memory::layout::{Place, copy_bytes};
use crate::message::Command;
use crate::message::SplitOffer;
use crate::primitives::Backoff;
use crate::shared::{MAX_RANKS, Turn};
use ferry_ffi::Result;
use ferry_transport::api::Direction;
use ferry_transport::tuning::Tuning;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// From here on it pays to wait for earlier messages before a single copy, and to offer the target half.
const LONG: usize = 32 << 10;
/// For a window that the origin maps. The target still needs the kernel to reach the origin's buffer.
pub const SPLIT_MAPPED_FROM: usize = 256 << 10;
/// The origin copies faster then, so there must be enough chunks to even that out.
const MAPPED_CHUNKS: Range<usize> = 4..64;
const MAPPED_CHUNK: usize = 64 << 10;

/// A target that has taken no chunk is probably still busy at the next few copies.
const SKIPS_AFTER_REFUSAL: u8 = 3;

/// Relaxed: it only has to differ each time.
static OFFERS: AtomicU64 = AtomicU64::new(1);

impl<P: Place> CheckedOp<'_, P> {
    /// If a single copy is quicker than a message, waits until it would overtake none. MPI lets it, but no
    /// other path does, so programs rely on that.
    #[inline(never)]
    pub(super) fn suits_copy(self) -> Result<bool> {
        let (Self { mpi, op, .. }, origin) = (self, self.origin());
        if op.action.is_atomic() || op.as_dense().is_none() {
            return Ok(false);
        }
        let suits = match op.bytes {
            LONG.. => origin.drain(mpi).map(|()| true)?,
            bytes if origin.link.single_copy().is_ok_and(|it| bytes < it.pays_from()) => false,
            // A stream is quicker through the ring, which both cores work at once, if the target polls.
            _ => {
                !origin.has_messages_in_flight()
                    && (origin.begins_alone(mpi) || origin.applies_itself())
            }
        };
        Ok(suits && (!self.peers.window.is_dynamic() || origin.finds_attached(mpi, &op.span)))
    }

    /// Returns false if the kernel refuses.
    #[inline(never)]
    pub(super) fn copy(self) -> Result<bool> {
        let (Ok(memory), Some(op), Some(direction)) =
            (self.origin().link.single_copy(), self.op.as_dense(), self.op.action.direction())
        else {
            return Ok(false);
        };
        let (remote, local) = (self.peer().base + op.target, op.local());
        // SAFETY: the target has exposed that range, and the buffer is valid.
        let copy = |Range { start, end }| unsafe {
            memory.copy(direction, remote + start, local + start..local + end).is_ok()
        };
        if op.bytes < LONG {
            Ok(copy(0..op.bytes))
        } else {
            self.split_copy(&op, direction, 2, copy)
        }
    }

    /// Returns false, with nothing done, if the target could not help.
    #[inline(never)]
    pub(super) fn try_split_mapped(self, base: usize) -> Result<bool> {
        let (table, op) = (&self.peers.table, self.op);
        let can_help = op.bytes >= Tuning::current().split_from
            && !table.is_oversubscribed
            && table.link(self.rank).is_some_and(|it| it.single_copy().is_ok());
        let (true, Some(op), Some(direction)) = (can_help, op.as_dense(), op.action.direction())
        else {
            return Ok(false);
        };
        let (target, local) = (base.wrapping_add(op.target), op.local());
        if target.abs_diff(local) < op.bytes {
            return Ok(false);
        }
        let (to, from) =
            if direction == Direction::Put { (target, local) } else { (local, target) };
        let chunks = (op.bytes / MAPPED_CHUNK).clamp(MAPPED_CHUNKS.start, MAPPED_CHUNKS.end);
        self.split_copy(&op, direction, chunks, |Range { start, end }| {
            // SAFETY: the target is in range and mapped, and the buffer is valid.
            unsafe { copy_bytes(to + start, from + start, end - start) };
            true
        })
    }

    /// Gives `copy` the bytes that the target does not take, and returns whether all are copied.
    fn split_copy(
        self,
        op: &Op<usize>,
        direction: Direction,
        chunks: usize,
        copy: impl Fn(Range<usize>) -> bool,
    ) -> Result<bool> {
        let (Self { peers, rank, .. }, peer) = (self, self.peer());
        let (Some(link), Some(control)) = (peers.table.link(rank), &peer.control) else {
            return Ok(copy(0..op.bytes));
        };
        if let Some(left) = peer.offers_to_skip.load(Ordering::Relaxed).checked_sub(1) {
            peer.offers_to_skip.store(left, Ordering::Relaxed);
            return Ok(copy(0..op.bytes));
        }
        let offer = SplitOffer {
            number: OFFERS.fetch_add(1, Ordering::Relaxed) * MAX_RANKS as u64 + peers.rank as u64,
            direction,
            offset: op.target,
            origin: op.local(),
            bytes: op.bytes,
            chunk: op.bytes.div_ceil(chunks).next_multiple_of(64),
        };
        let (split, mut chunks) = (&*control.split_copy, offer.chunks());
        if !split.offer(offer.number, chunks.len() as u8 - 1) {
            return Ok(copy(0..op.bytes));
        }
        // Nothing depends on an offer, so it is dropped if there is no room.
        _ = Command::SplitCopy(offer).try_send(&**link, peer.window);
        // The target needs nothing from this process to finish a chunk, so the wait drives no progress.
        let (mut is_copied, backoff) = (chunks.next().is_some_and(&copy), Backoff::new());
        loop {
            match split.next_turn() {
                Turn::Copy => is_copied = is_copied && chunks.next().is_some_and(&copy),
                Turn::Done => {
                    let skips = if chunks.len() == 0 { SKIPS_AFTER_REFUSAL } else { 0 };
                    peer.offers_to_skip.store(skips, Ordering::Relaxed);
                    return Ok(is_copied);
                }
                Turn::Wait if !backoff.is_completed() => backoff.snooze(),
                Turn::Wait if link.probe_for_loss() => return Err(peers.lost(rank)),
                Turn::Wait => backoff.snooze(),
            }
        }
    }
}
