//! Reaches the private memory of a rank on this host by having the kernel copy it.

use super::PeerRef;
use crate::memory::Op;
use crate::memory::layout::Place;
use ferry_ffi::Result;
use ferry_transport::api::Direction;
use std::ops::Range;

/// From here on it pays to wait for earlier messages first, and to offer the target half.
const LONG: usize = 32 << 10;

impl PeerRef<'_> {
    /// A stream is quicker through the ring, which both cores work at once, if the target polls.
    fn is_quicker_than_a_message(self) -> bool {
        let origin = self.channel().origin;
        !origin.has_messages_in_flight()
            && (origin.begins_alone(self.mpi) || origin.applies_itself())
    }

    /// Returns false if messages must take over, as they do where the kernel refuses this memory.
    ///
    /// # Safety
    /// As for [`Self::issue`].
    #[inline(never)]
    pub(super) unsafe fn try_single_copy(self, op: &Op<impl Place>) -> Result<bool> {
        let (Some((memory, base, _)), Some(op), Some(direction)) =
            (self.peers.single_copy(self.rank), op.as_dense(), op.action.direction())
        else {
            return Ok(false);
        };
        let channel = self.channel();
        // MPI lets it overtake earlier operations, but no other path does, so programs rely on it.
        if op.bytes >= LONG {
            channel.drain()?;
        } else if op.bytes < memory.pays_from() || !self.is_quicker_than_a_message() {
            return Ok(false);
        }
        // The target publishes no region that is on a GPU.
        if self.peers.window.is_dynamic() && !channel.origin.finds_attached(self.mpi, &op.span) {
            return Ok(false);
        }
        let (remote, local) = (base + op.target, op.local());
        // SAFETY: the target has exposed that range, and the caller vouches for the buffer.
        let copy = |Range { start, end }| unsafe {
            match direction {
                Direction::Put => memory.write(remote + start, local + start, end - start).is_ok(),
                Direction::Get => memory.read(remote + start, local + start, end - start).is_ok(),
            }
        };
        if op.bytes < LONG {
            Ok(copy(0..op.bytes))
        } else {
            self.split_copy(&op, direction, 2, copy)
        }
    }
}
