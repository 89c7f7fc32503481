//! Contiguous puts and gets within a host. The kernel copies those on private memory. A long one is shared
//! with a target that is idle inside MPI: each core then has less to copy, and less to keep in its cache.

use super::{CheckedOp, Path};
use crate::memory::Op;
use crate::memory::layout::{Place, copy_bytes};
use crate::message::{Command, SplitOffer};
use crate::primitives::Backoff;
use crate::shared::{MAX_RANKS, Turn};
use ferry_ffi::Result;
use ferry_transport::api::{Direction, LEAST_SPLIT_PRIVATE};
use ferry_transport::tuning::Trial;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// From here on it pays to wait for earlier messages before a single copy, and to offer the target half.
const LONG: usize = LEAST_SPLIT_PRIVATE;
/// Shorter ones in a stream are left to an absent target's helper, which takes many at once.
const LONG_FOR_ABSENT: usize = 8 << 10;
/// The origin copies mapped memory faster than its target can, so there must be enough chunks to even that out.
const MAPPED_CHUNKS: Range<usize> = 4..64;
const MAPPED_CHUNK: usize = 64 << 10;

/// A target that has taken no chunk is probably still busy at the next few copies.
const SKIPS_AFTER_REFUSAL: u8 = 3;

/// Relaxed: it only has to differ each time.
static OFFERS: AtomicU64 = AtomicU64::new(1);

impl<'a, P: Place> CheckedOp<'a, P> {
    /// Whether to make a single copy, which then overtakes no message. MPI would let it, but no other path does, so
    /// programs rely on that. A trial is of this operation's time on either path.
    #[inline(never)]
    pub(super) fn suits_copy(self) -> Result<(bool, Option<Trial<'a>>)> {
        let (Self { mpi, op, .. }, origin) = (self, self.origin());
        let (Some(direction), Some(_), Ok(memory)) =
            (op.action.direction(), op.as_dense(), origin.link.single_copy())
        else {
            return Ok((false, None));
        };
        let (suits, trial) = match op.bytes {
            LONG.. => (origin.drain(mpi).map(|()| true)?, None),
            _ if origin.has_messages_in_flight() => (false, None),
            // A stream is quicker through the ring, which both cores work at once, if the target polls.
            bytes if !origin.begins_alone(mpi) => {
                (bytes >= LONG_FOR_ABSENT && origin.applies_itself(), None)
            }
            _ if origin.applies_itself() => (true, None),
            bytes => {
                let trial = memory.choices().lone[direction as usize].next(bytes, 100);
                (trial.takes_other_way, trial.is_timed().then_some(trial))
            }
        };
        Ok((
            suits && (!self.peers.window.is_dynamic() || origin.finds_attached(mpi, &op.span)),
            trial,
        ))
    }

    /// Returns once the operation is complete at its target.
    #[cold]
    pub(super) fn issue_timed(self, copies: bool, trial: &Trial) -> Result<Path> {
        trial.run(|| {
            if copies && self.copy()? {
                return Ok(Path::Copy);
            }
            self.issue_message(self.op.action)?;
            // A flush reports a lost target.
            _ = self.origin().drain(self.mpi);
            Ok(Path::Messages)
        })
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
            return Ok(copy(0..op.bytes));
        }
        let trial = memory.choices().private[direction as usize].next(op.bytes, 100);
        trial.run(|| match trial.takes_other_way {
            true => Ok(copy(0..op.bytes)),
            false => self.split_copy(&op, direction, 2, copy),
        })
    }

    /// Returns false, with nothing done, if the target could not help.
    #[inline(never)]
    pub(super) fn try_split_mapped(self, base: usize) -> Result<bool> {
        // The target's time is not this rank's to spend for a small gain.
        const PERCENT: u64 = 85;
        let (table, op) = (&self.peers.table, self.op);
        let memory = table
            .link(self.rank)
            .and_then(|it| it.single_copy().ok())
            .filter(|_| !table.is_oversubscribed);
        let (Some(memory), Some(op), Some(direction)) =
            (memory, op.as_dense(), op.action.direction())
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
        let copy = |Range { start, end }| {
            // SAFETY: the target is in range and mapped, and the buffer is valid.
            unsafe { copy_bytes(to + start, from + start, end - start) };
            true
        };
        let trial = memory.choices().mapped[direction as usize].next(op.bytes, PERCENT);
        trial.run(|| {
            if trial.takes_other_way {
                self.split_copy(&op, direction, chunks, copy)
            } else {
                Ok(copy(0..op.bytes))
            }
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
