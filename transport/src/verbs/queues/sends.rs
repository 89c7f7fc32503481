//! The work requests of one queue pair: gathered into batches, signalled seldom, and retired in order.

use super::pair::{MAX_INLINE, QueuePair};
use crate::api::{Atomic, Deliver, Key, Registration, RemoteAddress, Serial};
use crate::verbs::library::abi::*;
use crate::verbs::memory::bounce::{BouncePool, HeldPages};
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

/// Requests that one call posts at most.
const BATCH: usize = 16;

#[derive(Clone, Copy)]
pub enum Operation {
    Send {
        immediate: u32,
    },
    Write(RemoteAddress),
    Read(RemoteAddress),
    Atomic(RemoteAddress, Atomic),
    /// A write of nothing needs no key, and the peer's NIC acknowledges it by itself.
    Marker,
}

/// What is left to do when a request completes.
enum OnCompletion {
    Deliver(ibv_sge, Deliver),
    Hold(#[expect(dead_code, reason = "it is held until it is dropped")] Arc<Registration>),
}

#[derive(Clone, Copy)]
struct Staged {
    request: ibv_send_wr,
    piece: ibv_sge,
    inline: [u8; MAX_INLINE],
}

/// Serial numbers count its requests from 1. When one is complete, so are all before it.
pub struct SendQueue {
    /// First, so that the device has stopped before any memory goes.
    pub pair: QueuePair,
    batch: Box<[Staged]>,
    batched: usize,
    /// Whether someone will wait for a request in the batch.
    is_awaited: bool,
    issued: Serial,
    signalled: Serial,
    completed: Serial,
    /// The newest read or atomic that no request has been fenced behind.
    unfenced: Serial,
    on_completion: VecDeque<(Serial, OnCompletion)>,
    pages: HeldPages,
}

// SAFETY: the pointers in the batch are set, into the batch, only while it is posted.
unsafe impl Send for SendQueue {}

/// `None` if there is no room. A completion is then due, of this queue or of one that holds a bounce page.
pub type Added = io::Result<Option<Serial>>;

impl SendQueue {
    pub fn new(pair: QueuePair, pool: Arc<BouncePool>) -> Self {
        let blank = Staged { request: zeroed(), piece: zeroed(), inline: [0; MAX_INLINE] };
        Self {
            pages: HeldPages::new(pool, pair.number()),
            pair,
            batch: vec![blank; BATCH].into(),
            batched: 0,
            is_awaited: false,
            issued: 0,
            signalled: 0,
            completed: 0,
            unfenced: 0,
            on_completion: VecDeque::new(),
        }
    }

    /// A send or a write of the `bytes` that `fill` writes.
    pub fn add_copy(
        &mut self,
        operation: Operation,
        bytes: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Added {
        let is_inline = (1..=self.pair.inline).contains(&bytes);
        let Some(mut piece) = self.room(operation, if is_inline { 0 } else { bytes })? else {
            return Ok(None);
        };
        if is_inline {
            let room = self.batch[self.batched].inline.as_mut_ptr();
            piece = ibv_sge { addr: room as u64, length: bytes as u32, lkey: 0 };
        }
        if bytes > 0 {
            // SAFETY: that room is this request's.
            fill(unsafe { std::slice::from_raw_parts_mut(piece.addr as *mut u8, bytes) });
        }
        // No flush follows a send, so only its own completion gives the pages back.
        self.is_awaited |= matches!(operation, Operation::Send { .. }) && !self.pages.is_empty();
        self.stage(operation, piece, if is_inline { IBV_SEND_INLINE } else { 0 })
    }

    /// A read or an atomic. A few bytes that nobody wants need no page.
    pub fn add_fetch(
        &mut self,
        operation: Operation,
        bytes: usize,
        deliver: Option<&mut dyn FnMut() -> Deliver>,
    ) -> Added {
        let Some(piece) = self.room(operation, if deliver.is_some() { bytes } else { 0 })? else {
            return Ok(None);
        };
        self.is_awaited = true;
        let Some(deliver) = deliver else {
            return self.stage(operation, self.pages.sink(bytes), 0);
        };
        self.on_completion.push_back((self.issued + 1, OnCompletion::Deliver(piece, deliver())));
        self.stage(operation, piece, 0)
    }

    /// A write or a read on part of a region, which is held until it completes.
    pub fn add_in_place(
        &mut self,
        operation: Operation,
        region: &Arc<Registration>,
        bytes: &Range<usize>,
    ) -> Added {
        let Some(_) = self.room(operation, 0)? else { return Ok(None) };
        self.on_completion.push_back((self.issued + 1, OnCompletion::Hold(region.clone())));
        self.is_awaited = true;
        let (addr, length, lkey) = (bytes.start as _, bytes.len() as _, region.local_key as _);
        let serial = self.stage(operation, ibv_sge { addr, length, lkey }, 0)?;
        self.post().map(|()| serial)
    }

    /// Without a fence, a read may see what a later request writes, or an unlock lets others write.
    fn needs_fence(&self, operation: Operation) -> bool {
        self.unfenced > self.completed
            && !matches!(operation, Operation::Read(_) | Operation::Marker)
    }

    /// Checks that the queue can take the operation now, and takes `bytes` to bounce through.
    fn room(&mut self, operation: Operation, bytes: usize) -> io::Result<Option<ibv_sge>> {
        let room = match bytes {
            _ if self.issued - self.completed >= self.pair.depth => None,
            _ if !self.pair.domain.port.can_fence() && self.needs_fence(operation) => None,
            0 => Some(zeroed()),
            _ => self.pages.take(bytes, self.issued + 1),
        };
        if room.is_none() {
            self.signal()?;
        }
        Ok(room)
    }

    fn stage(&mut self, operation: Operation, piece: ibv_sge, mut flags: u32) -> Added {
        self.issued += 1;
        if self.needs_fence(operation) {
            (flags, self.unfenced) = (flags | IBV_SEND_FENCE, 0);
        }
        if matches!(operation, Operation::Read(_) | Operation::Atomic(..)) {
            self.unfenced = self.issued;
        }
        let Staged { request, piece: staged_piece, .. } = &mut self.batch[self.batched];
        let parts = |RemoteAddress { key: Key([start, key, ..]), offset }| {
            (start + offset as u64, key as u32)
        };
        let rdma = |(remote_addr, rkey)| RemoteTarget { rdma: RdmaTarget { remote_addr, rkey } };
        let atomic = |(remote_addr, rkey), compare_add, swap| RemoteTarget {
            atomic: AtomicTarget { remote_addr, compare_add, swap, rkey },
        };
        (request.opcode, request.wr) = match operation {
            Operation::Send { immediate } => {
                request.imm_data = immediate.to_be();
                (IBV_WR_SEND_WITH_IMM, zeroed())
            }
            Operation::Write(remote) => (IBV_WR_RDMA_WRITE, rdma(parts(remote))),
            Operation::Marker => (IBV_WR_RDMA_WRITE, zeroed()),
            Operation::Read(remote) => (IBV_WR_RDMA_READ, rdma(parts(remote))),
            Operation::Atomic(remote, Atomic::Add(amount)) => {
                (IBV_WR_ATOMIC_FETCH_AND_ADD, atomic(parts(remote), amount, 0))
            }
            Operation::Atomic(remote, Atomic::Swap { expected, new }) => {
                (IBV_WR_ATOMIC_CMP_AND_SWP, atomic(parts(remote), expected, new))
            }
        };
        // A length of zero means 2 GiB to some devices.
        (request.wr_id, request.num_sge) = (self.issued, (piece.length > 0).into());
        (request.send_flags, *staged_piece) = (flags, piece);
        self.batched += 1;
        // A full queue has no place for a marker.
        let is_urgent = std::mem::take(&mut self.pages.is_scarce)
            || self.issued - self.completed == self.pair.depth;
        self.is_awaited |= is_urgent;
        if is_urgent || self.batched == BATCH {
            self.post()?;
        }
        Ok(Some(self.issued))
    }

    /// Hands the batch to the device.
    pub fn post(&mut self) -> io::Result<()> {
        let batch = &mut self.batch[..std::mem::take(&mut self.batched)];
        let Some(last) = batch.last_mut() else { return Ok(()) };
        if std::mem::take(&mut self.is_awaited)
            || self.issued - self.signalled >= self.pair.depth / 2
        {
            last.request.send_flags |= IBV_SEND_SIGNALED;
            self.signalled = self.issued;
        }
        let mut next = std::ptr::null_mut();
        for Staged { request, piece, .. } in batch.iter_mut().rev() {
            (request.next, request.sg_list) = (next, piece);
            next = request;
        }
        // SAFETY: inline bytes are copied by the call, and pages and regions are held until completion.
        unsafe { self.pair.post(next) }
    }

    /// Posts everything, so that it completes. Returns the serial number that says so.
    pub fn signal(&mut self) -> io::Result<Serial> {
        if self.signalled < self.issued {
            self.is_awaited = true;
            if self.batched == 0 {
                self.stage(Operation::Marker, zeroed(), 0)?;
            }
            self.post()?;
        }
        Ok(self.issued)
    }

    /// The same, but even an idle queue gets a request, which fails if the peer is gone.
    pub fn ping(&mut self) -> io::Result<Serial> {
        if self.issued == self.completed {
            self.stage(Operation::Marker, zeroed(), 0)?;
        }
        self.signal()
    }

    /// Finishes the requests up to `completed`.
    pub fn retire(&mut self, completed: Serial) {
        self.completed = completed;
        let due = self.on_completion.partition_point(|&(serial, _)| serial <= completed);
        for (_, work) in self.on_completion.drain(..due) {
            if let OnCompletion::Deliver(ibv_sge { addr, length, .. }, deliver) = work {
                // SAFETY: the page is held, and the device has finished with this piece of it.
                deliver(unsafe { std::slice::from_raw_parts(addr as _, length as usize) });
            }
        }
        self.pages.release(completed);
    }

    /// After this, nothing touches the memory of the outstanding requests' callers.
    pub fn halt(&mut self) {
        self.pair.halt();
        self.on_completion.clear();
    }
}
