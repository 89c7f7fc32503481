//! Reaches the private memory of a rank on this host by having the kernel copy it.

use super::Window;
use super::access::Access;
use crate::control::MAX_RANKS;
use crate::protocol::{Direction, Half, Patience, StandIn};
use crate::runtime::{Contact, Progress};
use ferry_ffi::{Flavor, Result};
use ferry_transport::{Link, PROCESSOR, Processor};
use std::sync::atomic::{AtomicU64, Ordering};

/// From here on, one copy by the kernel beats waking the target's helper.
pub const SINGLE_COPY_FROM: usize = 32 << 10;
/// Below this, a Zen 5 target that polls empties its ring sooner than the kernel pins the pages.
const ZEN_5_RING_BELOW: usize = 512 << 10;

impl Window {
    /// Returns false if messages are faster, or must take over since the kernel refuses this memory.
    ///
    /// # Safety
    /// `bytes` at `origin` must be valid as MPI requires.
    pub(super) unsafe fn try_single_copy(
        &self,
        direction: Direction,
        access: &Access,
        origin: usize,
        bytes: usize,
    ) -> Result<bool> {
        let (Contact::Shm { peer, single_copy: Ok(()) }, Some(control), Some(offset)) = (
            &self.team.contacts[access.rank],
            access.member.control,
            access.layout.contiguous(access.offset),
        ) else {
            return Ok(false);
        };
        let suits_ring = bytes < ZEN_5_RING_BELOW && *PROCESSOR == Processor::Zen5;
        if suits_ring && !self.team.is_crowded && peer.is_polling() {
            return Ok(false);
        }
        self.confirm_range(access)?;
        let channel = self.channel(access.rank);
        // MPI lets it overtake earlier operations, but no other route does, so programs rely on it.
        channel.drain::<Progress>()?;
        let target = access.member.base + offset;
        // SAFETY: the target has exposed that range, and the caller vouches for the origin.
        let copy = |from: usize, to: usize| unsafe {
            match direction {
                Direction::Put => peer.write(target + from, origin + from, to - from).is_ok(),
                Direction::Get => peer.read(target + from, origin + from, to - from).is_ok(),
            }
        };

        let (middle, number) = ((bytes / 2).next_multiple_of(64), self.next_offer());
        if !control.half_copy().offer(number) {
            return Ok(copy(0, bytes));
        }
        let half = Half {
            number,
            offset: offset + middle,
            origin: origin + middle,
            bytes: bytes - middle,
        };
        channel.offer_half(direction, &half);
        let (first_is_done, mut second) = (copy(0, middle), None);
        let is_settled = || {
            second = control.half_copy().try_settle();
            second.is_some() || peer.failure().is_some()
        };
        Progress::until(is_settled, || peer.nudge());
        let second_is_done = second.ok_or_else(|| self.lost(access.rank))?;
        Ok(first_is_done && (second_is_done || copy(middle, bytes)))
    }

    pub(super) fn stand_in(&self, rank: usize, link: &Link) -> Option<StandIn> {
        let (member, is_dynamic) = (&self.members[rank], self.flavor == Flavor::Dynamic);
        match (link, &self.team.contacts[rank]) {
            (Link::Shm(peer), Contact::Shm { single_copy: Ok(()), .. }) => {
                let (peer, base, control) = (peer.clone(), member.base, member.control?);
                Some(StandIn { peer, base, control, is_dynamic, is_crowded: self.team.is_crowded })
            }
            _ => None,
        }
    }

    fn next_offer(&self) -> u64 {
        // Relaxed: it only has to differ each time.
        static OFFERS: AtomicU64 = AtomicU64::new(1);
        OFFERS.fetch_add(1, Ordering::Relaxed) * MAX_RANKS as u64 + self.rank as u64
    }
}
