//! Puts and gets that the NICs carry out alone.

use super::{CheckedOp, LONGEST_DENSE, Path};
use crate::memory::layout::{Cursor, Place, Runs, pack, unpack};
use crate::message::{Imported, QUEUED_WHILE_CONNECTING};
use ferry_ffi::Result;
use ferry_transport::api::{
    Access, Capabilities, Direction, Registration, RemoteAddress, Rma, RmaOp,
};
use ferry_transport::memory::registration;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;

/// Each block at the target takes an operation of the NIC. Past this many, and below this average
/// length, it is cheaper to pack them into a message.
const FEW_BLOCKS: usize = 16;
const LONG_BLOCK: usize = 512;

/// Each key costs a round trip and a registration. Past a few, they must cover this much on average.
const FEW_KEYS: usize = 4;
const WORTH_A_KEY: usize = 64 << 10;

/// Adjacent ones, each with a key.
pub type Ranges = SmallVec<[Imported; 1]>;

impl<P: Place> CheckedOp<'_, P> {
    /// Adds the imports of the offsets `span`. Returns whether all have a key, and they are not too many.
    #[inline(never)]
    pub(super) fn find_keys(self, span: &Range<usize>, ranges: &mut Ranges) -> Result<bool> {
        let (origin, mut offset) = (self.peers.nic_origin(self.rank), span.start);
        while offset < span.end {
            let is_worth_it = ranges.len() < FEW_KEYS.max((offset - span.start) / WORTH_A_KEY + 1);
            let range = is_worth_it.then(|| origin.find_granted(self.mpi, offset)).transpose()?;
            let Some(range) = range.filter(|it| it.locate(offset).is_some()) else {
                return Ok(false);
            };
            ranges.push(range);
            offset = range.end;
        }
        Ok(true)
    }

    /// If remote memory access is quicker than messages, waits until it would overtake none.
    #[inline(never)]
    pub(super) fn suits_rma(self) -> Result<bool> {
        let (Self { mpi, op, .. }, origin) = (self, self.origin());
        let (most, mut runs) = (FEW_BLOCKS.max(op.bytes / LONG_BLOCK), op.target.runs(0, op.bytes));
        if op.action.is_atomic()
            || runs.try_fold(most, |most, run| most.checked_sub(run.count)).is_none()
        {
            return Ok(false);
        }
        // Waiting for the key here would connect to one rank after another.
        if op.bytes <= QUEUED_WHILE_CONNECTING
            && origin.rma.get().is_none()
            && !origin.link.try_connect()
        {
            origin.want_key(mpi, op.span.start);
            return Ok(false);
        }
        match origin.has_messages_in_flight() {
            // A short one need not wait.
            true if op.bytes <= LONGEST_DENSE => Ok(false),
            true => origin.drain(mpi).map(|()| true),
            false => Ok(true),
        }
    }

    #[inline(never)]
    pub(super) fn issue_by_rma(self, ranges: &Ranges) -> Path {
        let (Self { mpi, op, .. }, origin) = (self, self.origin());
        let (mut target, mut local) =
            (op.target.cursor(0, op.bytes), op.local().cursor(0, op.bytes));
        let (mut writer, mut left) = (origin.writer(mpi), op.bytes);
        writer.begin_rma(self.rma(), &op.span);
        while left > 0 {
            let run = target.take(left);
            for mut block in run.blocks() {
                while !block.is_empty() {
                    let range = &ranges[ranges.partition_point(|range| range.end <= block.start)];
                    let bytes = block.end.min(range.end) - block.start;
                    let remote = range.locate(block.start).expect("it has a key");
                    self.transfer(remote, &mut local, bytes);
                    block.start += bytes;
                }
            }
            left -= run.bytes();
        }
        Path::Rma
    }

    fn rma(&self) -> &dyn Rma {
        &**self.origin().rma.get().expect("it comes with the first key")
    }

    /// Moves the next `bytes` of the operation's buffer, which lie together at the target.
    fn transfer(self, remote: RemoteAddress, local: &mut Cursor<impl Runs>, bytes: usize) {
        let (rma, direction) = (self.rma(), self.op.action.direction().expect("it is not atomic"));
        let Capabilities { largest_copy, largest_transfer, .. } = rma.domain().capabilities();
        let issue = |done, mut op: RmaOp| {
            // SAFETY: the buffer stays valid until the operation is complete here.
            self.origin()
                .retry(self.mpi, || unsafe { rma.try_issue(remote.plus(done), &mut op) }.ok())
        };
        // First as much as can be moved without a copy.
        let (start, mut done) = (local.peek().start, 0);
        while done < bytes && bytes > largest_copy && local.peek().length >= bytes - done {
            let Some((end, registration)) = self.registration(&(start + done..start + bytes))
            else {
                break;
            };
            let end = end.min(start + bytes);
            for from in (start + done..end).step_by(largest_transfer) {
                let part = from..end.min(from + largest_transfer);
                issue(from - start, RmaOp::InPlace(direction, &registration, part));
            }
            local.take_contiguous(end - start - done);
            done = end - start;
        }
        for done in (done..bytes).step_by(largest_copy) {
            let bytes = largest_copy.min(bytes - done);
            let mut deliver = || {
                let runs = local.take_runs(bytes);
                // SAFETY: the runs hold `bytes`, and stay writable until the get is complete.
                Box::new(move |data: &[u8]| unsafe { unpack(&data[..bytes], &runs) }) as _
            };
            match direction {
                Direction::Put => {
                    // SAFETY: the buffer is readable.
                    issue(done, RmaOp::Put(bytes, &mut |to| unsafe { pack(to, local) }))
                }
                Direction::Get => issue(done, RmaOp::Get(bytes, &mut deliver)),
            }
        }
    }

    /// One that holds the start of `buffer`, and where it ends. `None` if copying is better, or if
    /// the transport refuses. Memory that the user may free at any time gets one for this operation.
    fn registration(self, buffer: &Range<usize>) -> Option<(usize, Arc<Registration>)> {
        let domain = self.rma().domain();
        let access = if self.op.action.fetches() { Access::Destination } else { Access::Source };
        let for_once = || {
            (buffer.len() >= domain.capabilities().register_from).then(|| {
                // SAFETY: the queue drops the registration when its last operation completes.
                let registered = unsafe { domain.register(buffer.start, buffer.len(), access) };
                registered.map(|it| (buffer.end, Arc::new(it)))
            })
        };
        // Known memory may be read-only, and then it counts as any other.
        let known = registration::find(domain, buffer)
            .filter(|found| found.as_ref().err().is_none_or(|error| error.is_locked_memory()));
        let warn = |error: &_| {
            ferry_ffi::say_once!("{error}; such buffers are copied instead, which is slower")
        };
        known.or_else(for_once)?.inspect_err(warn).ok()
    }
}
