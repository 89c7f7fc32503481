//! Puts and gets that the NICs carry out alone, and the keys that they need.

use super::Window;
use super::access::Access;
use crate::layout::Layout;
use crate::protocol::{Channel, Direction, Keys, Regions};
use crate::runtime::Progress;
use ferry_ffi::Result;
use parking_lot::RwLock;
use std::ops::Range;
use std::sync::Arc;

/// Each block at the target takes a work request. Past this many, and below this average length, it
/// is cheaper to pack them into a message.
const FEW_BLOCKS: usize = 16;
const LONG_BLOCK: usize = 512;

impl Window {
    pub(super) fn borrow(
        &self,
        channel: &Arc<Channel>,
        span: Range<usize>,
    ) -> Result<Option<Keys>> {
        channel.borrow::<Progress>(
            self.local.switchboard(),
            &self.local.exposure.keyring,
            self.rank,
            span,
        )
    }

    /// Returns false, having moved nothing, if the operation is better sent as messages.
    ///
    /// # Safety
    /// The origin must hold `bytes`, and be valid as MPI requires.
    pub(super) unsafe fn try_rdma(
        &self,
        direction: Direction,
        access: &Access,
        origin: (usize, Layout),
        bytes: usize,
    ) -> Result<bool> {
        let most = FEW_BLOCKS.max(bytes / LONG_BLOCK);
        let mut runs = access.layout.runs(access.offset);
        if runs.try_fold(most, |left, run| left.checked_sub(run.count)).is_none() {
            return Ok(false);
        }
        let channel = self.channel(access.rank);
        // It may not overtake them, and a short one need not wait.
        if channel.has_messages_in_flight() {
            if bytes <= Channel::SHORT {
                return Ok(false);
            }
            channel.drain::<Progress>()?;
        }
        let Some(keys) = self.borrow(channel, access.span.clone())? else { return Ok(false) };
        let (target, origin) = (access.layout.cursor(access.offset), origin.1.cursor(origin.0));
        // SAFETY: passed on.
        unsafe {
            channel.transfer_directly::<Progress>(
                self.local.switchboard(),
                direction,
                &keys,
                target,
                origin,
                bytes,
            )
        };
        Ok(true)
    }

    /// Kills the keys to bytes that have been detached, once no rank would use them again.
    pub(super) fn recall_keys(&self, detached: &[Range<usize>], regions: &RwLock<Regions>) {
        let keyring = &self.local.exposure.keyring;
        let recalled: Vec<_> = detached.iter().flat_map(|bytes| keyring.recall(bytes)).collect();
        for lent in &recalled {
            for &rank in &lent.borrowers {
                if rank == self.rank {
                    keyring.give_back(self.local.runtime.node.address().id, lent.span.start);
                } else {
                    self.channel(rank)
                        .recall::<Progress>(self.local.switchboard(), lent.span.start);
                }
            }
        }
        keyring.retire(recalled, |span| regions.read().touches(span));
    }
}
