//! Shares a long put or get with a target on this host that is idle inside MPI. Each core then has
//! less to copy, and less to keep in its cache.

use super::PeerRef;
use crate::memory::Op;
use crate::memory::layout::{Place, copy_bytes};
use crate::message::SplitOffer;
use crate::primitives::Backoff;
use crate::shared::{MAX_RANKS, Turn};
use ferry_ffi::Result;
use ferry_transport::api::Direction;
use ferry_transport::tuning::Tuning;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// For a window that the origin maps. The target still needs the kernel to reach the origin's buffer.
pub const SPLIT_MAPPED_FROM: usize = 256 << 10;
/// The origin copies faster then, so there must be enough chunks to even that out.
const MAPPED_CHUNKS: Range<usize> = 4..64;
const MAPPED_CHUNK: usize = 64 << 10;

/// A target that has taken no chunk is probably still busy at the next few copies.
const SKIPS_AFTER_REFUSAL: u8 = 3;

/// Relaxed: it only has to differ each time.
static OFFERS: AtomicU64 = AtomicU64::new(1);

impl PeerRef<'_> {
    /// Returns false, with nothing done, if the target could not help.
    ///
    /// # Safety
    /// As for [`Op::apply`].
    #[inline(never)]
    pub(super) unsafe fn try_split_mapped(self, op: &Op<impl Place>, base: usize) -> Result<bool> {
        let table = self.peers.table();
        let can_help = op.bytes >= Tuning::current().split_from
            && !table.is_oversubscribed
            && table.connections[self.rank].as_ref().is_some_and(|it| it.single_copy.is_ok());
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
            // SAFETY: passed on.
            unsafe { copy_bytes(to + start, from + start, end - start) };
            true
        })
    }

    /// Gives `copy` the bytes that the target does not take, and returns whether all are copied.
    pub(super) fn split_copy(
        self,
        op: &Op<usize>,
        direction: Direction,
        chunks: usize,
        copy: impl Fn(Range<usize>) -> bool,
    ) -> Result<bool> {
        let (Self { peers, rank, .. }, peer) = (self, self.peer());
        let (Some(link), Some(control)) = (peers.table().link(rank), &peer.control) else {
            return Ok(copy(0..op.bytes));
        };
        if let Some(left) = peer.offers_to_skip.load(Ordering::Relaxed).checked_sub(1) {
            peer.offers_to_skip.store(left, Ordering::Relaxed);
            return Ok(copy(0..op.bytes));
        }
        let offer = SplitOffer {
            number: OFFERS.fetch_add(1, Ordering::Relaxed) * MAX_RANKS as u64 + peers.rank as u64,
            offset: op.target,
            origin: op.local(),
            bytes: op.bytes,
            chunk: op.bytes.div_ceil(chunks).next_multiple_of(64),
        };
        let (split, mut chunks) = (&*control.split_copy, offer.chunks());
        if !split.offer(offer.number, chunks.len() as u8 - 1) {
            return Ok(copy(0..op.bytes));
        }
        offer.send(&**link, peer.window, direction);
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
