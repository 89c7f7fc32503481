//! Puts and gets that the NICs carry out alone.

use super::PeerRef;
use super::channel::Channel;
use crate::memory::Op;
use crate::memory::layout::{Cursor, Place, Runs, pack, unpack};
use crate::message::{Entry, QUEUED_WHILE_CONNECTING};
use ferry_ffi::Result;
use ferry_transport::api::{
    Access, Destination, Direction, Registration, RemoteAddress, Rma, RmaOp,
};
use ferry_transport::memory::Location;
use ferry_transport::registration;
use std::ops::Range;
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
        // Waiting for the key here would connect to one rank after another.
        if left <= QUEUED_WHILE_CONNECTING
            && channel.origin.rma.get().is_none()
            && !channel.origin.link.try_connect()
        {
            self.peers.ask_for_key_ahead(channel, op.span.start);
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
            let mut moved = 0;
            if let Some(address) =
                (bytes > largest).then(|| local.clone().take_contiguous(bytes)).flatten()
            {
                moved = self.transfer_in_place(remote, address..address + bytes);
                if moved > 0 {
                    local.take_contiguous(moved);
                }
            }
            for done in (moved..bytes).step_by(largest) {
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

    /// Returns how much of the start of `buffer` it has moved without a copy.
    ///
    /// # Safety
    /// As for [`Self::transfer`].
    unsafe fn transfer_in_place(&self, remote: RemoteAddress, buffer: Range<usize>) -> usize {
        let (largest, mut next) = (self.rma.domain().capabilities().largest_transfer, buffer.start);
        while next < buffer.end {
            // SAFETY: passed on.
            let Some((end, local)) = (unsafe { self.registration(&(next..buffer.end)) }) else {
                break;
            };
            let end = end.min(buffer.end);
            for start in (next..end).step_by(largest) {
                let op = RmaOp::InPlace(self.direction, &local, start..end.min(start + largest));
                // SAFETY: passed on.
                unsafe { self.issue(remote.plus(start - buffer.start), op) };
            }
            next = end;
        }
        next - buffer.start
    }

    /// One that holds the start of `buffer`, and where it ends. `None` if copying is better, or if
    /// the transport refuses. Memory that the user may free at any time gets one for this operation.
    ///
    /// # Safety
    /// As for [`Self::transfer`].
    unsafe fn registration(&self, buffer: &Range<usize>) -> Option<(usize, Arc<Registration>)> {
        let domain = self.rma.domain();
        let access =
            if self.direction == Direction::Put { Access::Source } else { Access::Destination };
        let for_once = || {
            (buffer.len() >= domain.capabilities().register_from).then(|| {
                // SAFETY: the queue drops the registration when its last operation completes.
                let registered = unsafe { domain.register(buffer.start, buffer.len(), access) };
                registered.map(|it| (buffer.end, Arc::new(it)))
            })
        };
        // Known memory may be read-only, and then it counts as any other.
        let known = registration::find(domain, buffer, Location::is_surely_intact)
            .filter(|found| found.as_ref().err().is_none_or(|error| error.is_locked_memory()));
        let warn = |error: &_| {
            ferry_ffi::say_once!("{error}; such buffers are copied instead, which is slower")
        };
        known.or_else(for_once)?.inspect_err(warn).ok()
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
