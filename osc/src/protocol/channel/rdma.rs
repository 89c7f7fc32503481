//! A channel's one-sided operations, which share a queue pair with its messages.
//!
//! One starts only while no message is unanswered, and a later message is sent behind it. So the
//! target sees them all in order.

use super::Channel;
use crate::layout::{Cursor, Runs, copy, zip};
use crate::protocol::transfer::take_runs;
use crate::protocol::{Direction, Keys, Patience, Switchboard};
use ferry_ffi::{Reach, Result};
use ferry_transport::verbs::{Access, Atomic, Connection, Destination, PAGE_BYTES, Remote, Serial};
use parking_lot::Mutex;
use std::sync::Arc;

/// A put this short is read before the connection is locked. All windows share that, and a cache miss
/// or a page fault would be most of the time that it is held.
const PACKED_EARLY: usize = 256;

pub struct Rdma {
    connection: Arc<Connection>,
    outstanding: Mutex<Outstanding>,
}

#[derive(Default)]
struct Outstanding {
    /// The newest request that fills or frees a buffer, or proves a write.
    awaited: Serial,
    /// The last byte written, if nothing has followed. A write's own completion says only that the
    /// target's NIC has it; a read or a message behind it proves that it is in memory.
    unproven: Option<Remote>,
}

impl Outstanding {
    /// Returns whether there was room.
    fn await_too(&mut self, serial: Option<Serial>, unproven: Option<Remote>) -> bool {
        serial.inspect(|&awaited| *self = Self { awaited, unproven }).is_some()
    }
}

impl Rdma {
    pub(super) fn new(connection: Arc<Connection>) -> Self {
        Self { connection, outstanding: Mutex::default() }
    }

    /// Posts what is batched. Returns the serial number that completes all operations so far, as
    /// far as `reach`, or `None` if there is no room to prove them.
    pub(super) fn try_send(&self, reach: Reach) -> Option<Serial> {
        let mut outstanding = self.outstanding.lock();
        if let (Reach::Target, Some(byte)) = (reach, outstanding.unproven) {
            // SAFETY: there is no destination.
            let proof = unsafe { self.connection.try_read(byte, 1, || Destination::Nowhere) };
            outstanding.await_too(proof, None).then_some(())?;
        }
        self.connection.post();
        Some(outstanding.awaited)
    }

    #[inline]
    pub(super) fn has_completed(&self, serial: Serial) -> bool {
        self.connection.has_completed(serial)
    }

    /// A message is about to follow. It may be an unlock, after which the key could die.
    pub(super) fn leave_proof_to_message(&self) {
        self.outstanding.lock().unproven = None;
    }

    /// For a lost target. No buffer is touched afterwards.
    pub(super) fn abandon(&self) {
        self.connection.halt();
    }

    pub(super) fn write_off(&self) {
        self.abandon();
        *self.outstanding.lock() = Outstanding::default();
    }

    fn retry<P: Patience>(&self, mut add: impl FnMut(&mut Outstanding) -> bool) {
        P::until(|| add(&mut self.outstanding.lock()), || {});
    }

    /// Moves `bytes` that lie together at the target.
    ///
    /// # Safety
    /// As for [`Channel::transfer_directly`].
    #[inline]
    unsafe fn transfer<P: Patience>(
        &self,
        direction: Direction,
        remote: Remote,
        origin: &mut Cursor<impl Runs>,
        bytes: usize,
    ) {
        // SAFETY: passed on.
        unsafe {
            if bytes > PAGE_BYTES
                && let Some(address) = origin.clone().take_contiguous(bytes)
                && self.transfer_in_place::<P>(direction, remote, address, bytes)
            {
                origin.take_contiguous(bytes);
                return;
            }
            for done in (0..bytes).step_by(PAGE_BYTES) {
                let (remote, bytes) = (remote.offset(done), PAGE_BYTES.min(bytes - done));
                match direction {
                    Direction::Put => self.write_copy::<P>(remote, origin, bytes),
                    Direction::Get => self.retry::<P>(|outstanding| {
                        let serial =
                            self.connection.try_read(remote, bytes, || destination(origin, bytes));
                        outstanding.await_too(serial, None)
                    }),
                }
            }
        }
    }

    /// # Safety
    /// The next `bytes` of `origin` must be readable.
    #[inline]
    unsafe fn write_copy<P: Patience>(
        &self,
        remote: Remote,
        origin: &mut Cursor<impl Runs>,
        bytes: usize,
    ) {
        let mut pack = |room: &mut [u8]| {
            let mut room = Cursor::contiguous(room.as_mut_ptr() as usize, bytes);
            // SAFETY: the room has that length; the rest is passed on.
            zip(&mut room, origin, bytes, |blocks| unsafe { copy(blocks) });
        };
        let mut early = [0; PACKED_EARLY];
        let early = early.get_mut(..bytes).map(|early| {
            pack(early);
            &*early
        });
        self.retry::<P>(|outstanding| {
            let serial = self.connection.try_write(remote, bytes, |room| match early {
                Some(early) => room.copy_from_slice(early),
                None => pack(room),
            });
            outstanding
                .await_too(serial.map(|_| outstanding.awaited), Some(remote.offset(bytes - 1)))
        });
    }

    /// Registers the buffer for this one operation, since the user may free it afterwards and a cache
    /// would not know. Returns false if the device refuses.
    ///
    /// # Safety
    /// As for [`Channel::transfer_directly`].
    unsafe fn transfer_in_place<P: Patience>(
        &self,
        direction: Direction,
        remote: Remote,
        address: usize,
        bytes: usize,
    ) -> bool {
        let device = self.connection.device();
        let access = if direction == Direction::Put { Access::Source } else { Access::Destination };
        // SAFETY: the connection drops the region when its last request completes.
        let region = match unsafe { device.domain().register(address, bytes, access) } {
            Ok(region) => Arc::new(region),
            Err(error) => {
                ferry_ffi::say_once!("{error}; such buffers are copied instead, which is slower");
                return false;
            }
        };
        let largest = device.largest_message();
        for done in (0..bytes).step_by(largest) {
            let (remote, address, bytes) =
                (remote.offset(done), address + done, largest.min(bytes - done));
            self.retry::<P>(|outstanding| {
                let (serial, unproven) = match direction {
                    Direction::Put => (
                        self.connection.try_write_from(remote, &region, address, bytes),
                        Some(remote.offset(bytes - 1)),
                    ),
                    Direction::Get => {
                        (self.connection.try_read_into(remote, &region, address, bytes), None)
                    }
                };
                outstanding.await_too(serial, unproven)
            });
        }
        true
    }
}

/// # Safety
/// The next `bytes` of `origin` must be writable when the result is used.
unsafe fn destination(origin: &mut Cursor<impl Runs>, bytes: usize) -> Destination {
    origin.take_contiguous(bytes).map(Destination::Address).unwrap_or_else(|| {
        let runs = take_runs(origin, bytes);
        Destination::Scattered(Box::new(move |data| {
            let mut from = Cursor::contiguous(data.as_ptr() as usize, bytes);
            // SAFETY: the data has that length; the rest is passed on.
            zip(&mut Cursor::new(runs.iter().copied()), &mut from, bytes, |blocks| unsafe {
                copy(blocks)
            });
        }))
    })
}

/// Each needs a key from [`Channel::borrow`].
impl Channel {
    fn rdma(&self) -> &Rdma {
        self.rdma.get().expect("a key comes only over a queue pair")
    }

    /// Puts or gets `bytes`. The keys must cover the target.
    ///
    /// # Safety
    /// The origin must stay valid until the operation is complete here.
    #[inline]
    pub unsafe fn transfer_directly<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        direction: Direction,
        keys: &Keys,
        mut target: Cursor<impl Runs>,
        mut origin: Cursor<impl Runs>,
        mut bytes: usize,
    ) {
        let (_in_backlog, rdma) = (self.writer(switchboard), self.rdma());
        while bytes > 0 {
            let run = target.take(bytes);
            for mut block in run.blocks() {
                while !block.is_empty() {
                    let (remote, covered) = keys.locate(block.start);
                    let piece = covered.min(block.len());
                    // SAFETY: passed on.
                    unsafe { rdma.transfer::<P>(direction, remote, &mut origin, piece) };
                    block.start += piece;
                }
            }
            bytes -= run.bytes();
        }
    }

    /// # Safety
    /// `result` must have room for eight bytes until the operation is complete here.
    pub unsafe fn issue_atomic<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        word: Remote,
        atomic: Atomic,
        result: Option<usize>,
    ) {
        let (_in_backlog, rdma) = (self.writer(switchboard), self.rdma());
        // SAFETY: passed on.
        let add = || unsafe { rdma.connection.try_atomic(word, atomic, result) };
        rdma.retry::<P>(|outstanding| outstanding.await_too(add(), None));
    }

    /// Returns what the word held.
    pub fn atomic<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        word: Remote,
        atomic: Atomic,
    ) -> Result<u64> {
        let mut old = 0;
        // SAFETY: the wait outlasts the operation, also if it fails.
        unsafe { self.issue_atomic::<P>(switchboard, word, atomic, Some(&raw mut old as usize)) };
        self.drain::<P>().map(|()| old)
    }

    /// Replaces the word with what `change` makes of it, unless that is `None`. Returns what it held.
    pub fn update<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        word: Remote,
        change: impl Fn(u64) -> Option<u64>,
    ) -> Result<u64> {
        // A guess, which the first swap corrects.
        let mut expected = 0;
        loop {
            let new = change(expected).unwrap_or(expected);
            match self.atomic::<P>(switchboard, word, Atomic::Swap { expected, new })? {
                found if found == expected => return Ok(found),
                found => expected = found,
            }
        }
    }
}
