//! Puts and gets that the NICs carry out alone.

use super::PeerRef;
use super::channel::Channel;
use crate::memory::Op;
use crate::memory::layout::{Cursor, Place, Runs, pack, unpack};
use crate::message::Entry;
use ferry_ffi::Result;
use ferry_transport::api::{Access, Destination, Direction, RemoteAddress, Rma, RmaOp};
use std::sync::Arc;

/// Each block at the target takes an operation of the NIC. Past this many, and below this average
/// length, it is cheaper to pack them into a message.
const FEW_BLOCKS: usize = 16;
const LONG_BLOCK: usize = 512;

/// A put this short is read before the transport locks its connection. All windows share that, and a
/// cache miss or a page fault would be most of the time that it is held.
const PACKED_EARLY: usize = 256;

impl PeerRef<'_> {
    /// Returns false, having moved nothing, if the operation is better sent as messages.
    ///
    /// # Safety
    /// As for [`Self::issue`].
    #[inline(never)]
    pub(super) unsafe fn try_rma(self, op: &Op<impl Place>) -> Result<bool> {
        let Some(direction) = op.action.direction() else { return Ok(false) };
        let (channel, mut left) = (self.channel(), op.bytes);
        let most = FEW_BLOCKS.max(left / LONG_BLOCK);
        if op.target.runs(0, left).try_fold(most, |most, run| most.checked_sub(run.count)).is_none()
        {
            return Ok(false);
        }
        // It may not overtake them, and a short one need not wait.
        if channel.origin.has_messages_in_flight() {
            if left <= Entry::LONGEST_DENSE {
                return Ok(false);
            }
            channel.drain()?;
        }
        let (Some(grants), Some(rma)) =
            (self.peers.keys(channel, &op.span)?, channel.origin.rma.get())
        else {
            return Ok(false);
        };
        let (mut target, mut local) = (op.target.cursor(0, left), op.local().cursor(0, left));
        let (mut writer, queue) = (channel.writer(), Queue { channel, rma: &**rma, direction });
        channel.retry(|| writer.try_begin_rma(queue.rma, &op.span));
        while left > 0 {
            let run = target.take(left);
            for mut block in run.blocks() {
                while !block.is_empty() {
                    let grant = &grants[grants.partition_point(|grant| grant.end <= block.start)];
                    let bytes = block.end.min(grant.end) - block.start;
                    // SAFETY: passed on.
                    unsafe {
                        queue.transfer(
                            grant.locate(block.start).expect("it has a key"),
                            &mut local,
                            bytes,
                        )
                    };
                    block.start += bytes;
                }
            }
            left -= run.bytes();
        }
        Ok(true)
    }
}

struct Queue<'a> {
    channel: Channel<'a>,
    rma: &'a dyn Rma,
    direction: Direction,
}

impl Queue<'_> {
    unsafe fn issue(&self, remote: RemoteAddress, mut op: RmaOp) {
        // SAFETY: passed on.
        self.channel.retry(|| unsafe { self.rma.try_issue(remote, &mut op) });
    }

    /// Moves `bytes` that lie together at the target.
    ///
    /// # Safety
    /// The next `bytes` of `local` must stay valid until the operation is complete here.
    unsafe fn transfer(&self, remote: RemoteAddress, local: &mut Cursor<impl Runs>, bytes: usize) {
        let largest = self.rma.domain().capabilities().largest_copy;
        // SAFETY: passed on.
        unsafe {
            if bytes > largest
                && let Some(address) = local.clone().take_contiguous(bytes)
                && self.transfer_in_place(remote, address, bytes)
            {
                local.take_contiguous(bytes);
                return;
            }
            for done in (0..bytes).step_by(largest) {
                let (remote, bytes) = (remote.plus(done), largest.min(bytes - done));
                match (self.direction, [0; PACKED_EARLY].get_mut(..bytes)) {
                    (Direction::Put, Some(early)) => {
                        pack(early, local);
                        self.issue(remote, RmaOp::Put(bytes, &mut |to| to.copy_from_slice(early)));
                    }
                    (Direction::Put, None) => {
                        self.issue(remote, RmaOp::Put(bytes, &mut |to| pack(to, local)))
                    }
                    _ => self.issue(remote, RmaOp::Get(bytes, &mut || destination(local, bytes))),
                }
            }
        }
    }

    /// Registers the buffer for this one operation, since the user may free it afterwards and a cache
    /// would not know. Returns false if the transport refuses.
    ///
    /// # Safety
    /// As for [`Self::transfer`].
    unsafe fn transfer_in_place(
        &self,
        remote: RemoteAddress,
        address: usize,
        bytes: usize,
    ) -> bool {
        let Self { rma, direction, .. } = *self;
        let access = if direction == Direction::Put { Access::Source } else { Access::Destination };
        // SAFETY: the queue drops the registration when its last operation completes.
        let registered = unsafe { rma.domain().register(address, bytes, access) }.map(Arc::new);
        let warn = |error: &_| {
            ferry_ffi::say_once!("{error}; such buffers are copied instead, which is slower")
        };
        let Ok(local) = registered.inspect_err(warn) else { return false };
        let largest = rma.domain().capabilities().largest_transfer;
        for done in (0..bytes).step_by(largest) {
            let piece = address + done..address + bytes.min(done + largest);
            // SAFETY: passed on.
            unsafe { self.issue(remote.plus(done), RmaOp::InPlace(direction, &local, piece)) };
        }
        true
    }
}

/// # Safety
/// The next `bytes` of `local` must be writable when the result is used.
unsafe fn destination(local: &mut Cursor<impl Runs>, bytes: usize) -> Destination {
    local.take_contiguous(bytes).map(Destination::Address).unwrap_or_else(|| {
        let runs = local.take_runs(bytes);
        // SAFETY: passed on.
        Destination::Scattered(Box::new(move |data| unsafe { unpack(&data[..bytes], &runs) }))
    })
}
