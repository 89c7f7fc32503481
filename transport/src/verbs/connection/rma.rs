//! Remote memory access over a connection. Several of these queues share one, with its messages.

use super::Connection;
use crate::Result;
use crate::api::{
    Access, Capabilities, Direction, Full, Order, Registration, RemoteAddress, Rma, RmaDomain,
    RmaOp, Serial, deliver_to,
};
use crate::verbs::memory::{Domain, RELAXED_FROM, relaxed, word};
use crate::verbs::port::sizes::PAGE_BYTES;
use crate::verbs::queues::sends::Operation;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;

impl RmaDomain for Arc<Domain> {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            order: Order::Messages,
            has_atomics: self.port.has_atomics(),
            largest_copy: PAGE_BYTES.min(self.sizes.longest_message),
            largest_transfer: self.sizes.longest_message,
            register_from: self.config.register_from,
        }
    }

    unsafe fn register(&self, start: usize, bytes: usize, access: Access) -> Result<Registration> {
        // SAFETY: the memory is usable so while the registration, and so the region, lives.
        unsafe {
            match access {
                Access::Remote => self.export(start, bytes),
                _ => Ok(self.region(start, bytes, access)?.registration(start, ())),
            }
        }
    }

    fn new_word(&self, log: &mut dyn FnMut(String)) -> Result<(Registration, bool)> {
        word::new(self, self.config.device_memory_retries, log)
    }
}

pub struct RmaQueue {
    connection: Arc<Connection>,
    outstanding: Mutex<Outstanding>,
}

#[derive(Default)]
struct Outstanding {
    /// The newest request that fills or frees a buffer, or proves a write.
    awaited: Serial,
    /// The last byte written, if nothing has followed. A write's own completion says only that the
    /// target's NIC has it; a read or a message behind it proves that it is in memory.
    unproven: Option<RemoteAddress>,
    /// Encloses the target's addresses whose writes may not be in memory yet.
    written: Option<Range<usize>>,
}

impl RmaQueue {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self { connection, outstanding: Mutex::default() }
    }
}

impl Rma for RmaQueue {
    fn domain(&self) -> &dyn RmaDomain {
        &self.connection.domain
    }

    unsafe fn try_issue(&self, remote: RemoteAddress, op: &mut RmaOp) -> Result<(), Full> {
        let mut outstanding = self.outstanding.lock();
        if outstanding.unproven.is_none() && self.has_completed(outstanding.awaited) {
            outstanding.written = None;
        }
        let bytes = match op {
            RmaOp::Put(bytes, _) => *bytes,
            RmaOp::InPlace(Direction::Put, _, bytes) => bytes.len(),
            _ => 0,
        };
        let start = remote.key.0[0] as usize + remote.offset;
        let Range { start: low, end: high } = outstanding.written.clone().unwrap_or(start..start);
        let may_pass = bytes >= RELAXED_FROM && (high <= start || start + bytes <= low);
        let (write, read) = (
            Operation::Write(if may_pass { relaxed(remote) } else { remote }),
            Operation::Read(remote),
        );
        let serial = self.connection.add(|queue| match op {
            RmaOp::Put(bytes, fill) => queue.add_copy(write, *bytes, fill),
            RmaOp::Get(bytes, deliver) => queue.add_fetch(read, *bytes, Some(deliver)),
            RmaOp::InPlace(Direction::Put, local, bytes) => queue.add_in_place(write, local, bytes),
            RmaOp::InPlace(Direction::Get, local, bytes) => queue.add_in_place(read, local, bytes),
            RmaOp::Atomic(atomic, result) => {
                // SAFETY: the result stays until the operation is complete, or the queue is halted.
                let mut deliver = result.map(|at| move || unsafe { deliver_to(at) });
                queue.add_fetch(
                    Operation::Atomic(remote, *atomic),
                    8,
                    deliver.as_mut().map(|it| it as _),
                )
            }
        })?;
        if bytes > 0 {
            outstanding.written = Some(low.min(start)..high.max(start + bytes));
        }
        outstanding.unproven = bytes.checked_sub(1).map(|last| remote.plus(last));
        if !matches!(op, RmaOp::Put(..)) {
            outstanding.awaited = serial;
        }
        Ok(())
    }

    fn try_flush(&self, at_target: bool) -> Result<Serial, Full> {
        let mut outstanding = self.outstanding.lock();
        if let Some(proof) = outstanding.unproven.filter(|_| at_target).map(Operation::Read) {
            let awaited = self.connection.add(|queue| queue.add_fetch(proof, 1, None))?;
            (outstanding.awaited, outstanding.unproven) = (awaited, None);
        }
        self.connection.add(|queue| queue.post().map(|()| Some(0)))?;
        Ok(outstanding.awaited)
    }

    fn has_completed(&self, serial: Serial) -> bool {
        self.connection.has_completed(serial)
    }

    fn leave_flush_to_message(&self) {
        self.outstanding.lock().unproven = None;
    }

    fn halt(&self, discards: bool) {
        self.connection.halt();
        if discards {
            *self.outstanding.lock() = Outstanding::default();
        }
    }
}
