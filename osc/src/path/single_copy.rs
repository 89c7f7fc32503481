//! Reaches the private memory of a rank on this host by having the kernel copy it.

use super::PeerRef;
use crate::memory::Op;
use crate::memory::layout::Place;
use crate::message::{Command, SplitOffer};
use crate::runtime::wait;
use crate::shared::MAX_RANKS;
use ferry_ffi::Result;
use ferry_transport::api::Direction;
use std::sync::atomic::{AtomicU64, Ordering};
use zerocopy::IntoBytes;

/// From here on, one copy by the kernel beats waking the target's helper.
pub const SINGLE_COPY_FROM: usize = 32 << 10;

/// Relaxed: it only has to differ each time.
static OFFERS: AtomicU64 = AtomicU64::new(1);

impl PeerRef<'_> {
    /// Returns false if messages must take over, as they do where the kernel refuses this memory.
    ///
    /// # Safety
    /// As for [`Self::issue`].
    #[inline(never)]
    pub(super) unsafe fn try_single_copy(self, op: &Op<impl Place>) -> Result<bool> {
        let Self { mpi, peers, rank } = self;
        let (Some((memory, base, control)), Some(dense), Some(direction)) =
            (peers.single_copy(rank), op.as_dense(), op.action.direction())
        else {
            return Ok(false);
        };
        let (offset, local, bytes) = (dense.target, dense.local(), op.bytes);
        self.check_attached(op)?;
        let (channel, remote) = (self.channel(), base + offset);
        // MPI lets it overtake earlier operations, but no other path does, so programs rely on it.
        channel.drain()?;
        // SAFETY: the target has exposed that range, and the caller vouches for the buffer.
        let copy = |from: usize, to: usize| unsafe {
            match direction {
                Direction::Put => memory.write(remote + from, local + from, to - from).is_ok(),
                Direction::Get => memory.read(remote + from, local + from, to - from).is_ok(),
            }
        };

        let number = OFFERS.fetch_add(1, Ordering::Relaxed) * MAX_RANKS as u64 + peers.rank as u64;
        let (split, half) = (&control.single_copy.split, (bytes / 2).next_multiple_of(64));
        if !split.offer(number) {
            return Ok(copy(0, bytes));
        }
        let (offset, origin) = (offset + half, local + half);
        let offer = SplitOffer { number, offset, origin, bytes: bytes - half };
        // Nothing depends on the offer, so it is dropped if there is no room.
        _ = channel.origin.try_send_now(Command::SplitCopy(direction), offer.as_bytes());
        let (first_is_done, link) = (copy(0, half), &channel.origin.link);
        let settle =
            || split.try_settle().map(Ok).or(link.failure().map(|_| Err(peers.lost(rank))));
        let second_is_done = wait::until(mpi, settle, || link.wake())?;
        Ok(first_is_done && (second_is_done || copy(half, bytes)))
    }
}
