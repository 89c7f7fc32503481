//! Another process on this host.

use super::mailbox::Mailbox;
use super::records::MAX_MESSAGE;
use super::ring::{Envelope, KnownHead};
use super::single_copy::{self, transfer};
use crate::api::{Fill, Full, Link, MessageSizes, Payload, ProcessId, SingleCopy};
use crate::copy::move_bytes;
use crate::memory::heap::peer::PeerHeap;
use crate::memory::heap::reserve::Reserve;
use crate::memory::{self, Location};
use crate::{Error, Result};
use parking_lot::Mutex;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A process that has not polled for this long is taken to be computing.
const ABSENCE: Duration = Duration::from_micros(2);

/// One that has not polled for this long is looked for.
const SUSPICION: Duration = Duration::from_millis(50);

const PRESENT: u64 = u64::MAX;

/// All that another process on the host needs to become a peer.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Address {
    pub id: ProcessId,
    pub(crate) mailbox: Location,
    /// Where the mailbox is in its owner.
    pub(crate) mailbox_address: usize,
    pub(crate) pid: i64,
    pub(crate) ipc_namespace: u64,
}

impl Address {
    /// Names the process on its host. It is never -1.
    pub fn number(&self) -> i32 {
        self.mailbox.arena.segment
    }
}

pub struct Peer {
    address: Address,
    /// How envelopes name this process to the peer.
    own_number: i32,
    /// Relaxed: it publishes nothing.
    is_gone: AtomicBool,
    /// Likewise.
    passed_probe: AtomicBool,
    /// The peer's count of polls when it was found not to poll, or `PRESENT`. Likewise.
    absent_at: AtomicU64,
    /// Whether it is to hear when this process's node goes. Likewise.
    may_outlive: AtomicBool,
    heap: PeerHeap,
    /// Its address here. It is never unmapped from `heap`.
    mailbox: usize,
    request_head: KnownHead,
    reply_head: KnownHead,
    last_look: Mutex<Look>,
}

struct Look {
    polls: u32,
    at: Instant,
    /// When the process was last known to exist.
    alive_at: Instant,
}

impl Peer {
    pub(crate) fn attach(address: &Address, own: &Address, reserve: Arc<Reserve>) -> Result<Self> {
        let heap = PeerHeap::new(reserve, address.ipc_namespace == own.ipc_namespace);
        let peer = Self {
            mailbox: heap.map(address.mailbox)?,
            heap,
            may_outlive: AtomicBool::new(false),
            address: *address,
            own_number: own.number(),
            is_gone: AtomicBool::new(false),
            passed_probe: AtomicBool::new(false),
            absent_at: AtomicU64::new(PRESENT),
            request_head: KnownHead::default(),
            reply_head: KnownHead::default(),
            last_look: Mutex::new(Look { polls: 0, at: Instant::now(), alive_at: Instant::now() }),
        };
        match peer.is_present() {
            true => Ok(peer),
            false => Err(Error::Attach(io::Error::other("it is in another IPC namespace"))),
        }
    }

    fn is_present(&self) -> bool {
        // Relaxed: see `Presence`.
        self.mailbox().presence.owner.load(Ordering::Relaxed) == self.id()
    }

    pub(crate) fn has_ended(&self) -> bool {
        !self.is_present() || memory::has_ended(self.number())
    }

    /// Has the peer's helper woken when this process's node goes, so that it unmaps it.
    pub fn expect_to_be_outlived(&self) {
        self.may_outlive.store(true, Ordering::Relaxed);
    }

    pub(crate) fn announce_departure(&self) {
        if self.may_outlive.load(Ordering::Relaxed) {
            // Relaxed: see `Presence`.
            self.mailbox().presence.has_departure.store(true, Ordering::Relaxed);
            self.mailbox().doorbell.ring();
        }
    }

    pub(crate) fn number(&self) -> i32 {
        self.address.number()
    }

    pub fn heap(&self) -> &PeerHeap {
        &self.heap
    }

    fn mailbox(&self) -> &Mailbox {
        // SAFETY: the peer keeps its mailbox there, and the mapping lives as long as `self`.
        unsafe { &*(self.mailbox as *const Mailbox) }
    }

    #[inline(never)]
    fn try_call_with(
        &self,
        head: usize,
        reply: usize,
        fill: Fill,
        tail: &[u8],
    ) -> Result<(), Full> {
        let mut fill = |request: &mut [u8]| {
            fill(&mut request[..head]);
            // SAFETY: the request has room for the tail.
            unsafe {
                move_bytes(request[head..].as_mut_ptr() as _, tail.as_ptr() as _, tail.len())
            };
        };
        self.try_call(head + tail.len(), reply, &mut fill, None)
    }

    /// Runs `serve` only once there is room for its reply.
    pub(crate) fn try_reply(&self, length: u16, serve: impl FnOnce(&mut [u8])) -> bool {
        let envelope = Envelope { sender: self.own_number, length, reply_length: 0 };
        let served = self.mailbox().replies.push(&self.reply_head, envelope, serve);
        if !served {
            self.mailbox().doorbell.ring();
            self.wake();
        }
        // The request of a caller that has died must not block those behind it.
        served || self.failure().is_some()
    }

    /// Once [`Self::probe_single_copy`] has succeeded.
    pub(crate) fn single_copy(&self) -> Option<&dyn SingleCopy> {
        self.passed_probe.load(Ordering::Relaxed).then_some(self)
    }

    /// Finds out whether the kernel lets this process copy to and from the peer's private memory.
    pub fn probe_single_copy(&self) -> io::Result<()> {
        let mut owner: ProcessId = 0;
        // SAFETY: the destination is a local of that size. A mailbox begins with its owner's id.
        unsafe {
            self.read(self.address.mailbox_address, &raw mut owner as usize, size_of_val(&owner))?
        };
        if owner != self.id() {
            return Err(io::Error::other("the peer is in another PID namespace"));
        }
        // SAFETY: the id is written over itself.
        unsafe {
            self.write(
                self.address.mailbox_address,
                &raw const owner as usize,
                size_of_val(&owner),
            )?;
        }
        // SAFETY: as above.
        single_copy::calibrate(|| unsafe {
            _ = self.read(
                self.address.mailbox_address,
                &raw mut owner as usize,
                size_of_val(&owner),
            )
        });
        self.passed_probe.store(true, Ordering::Relaxed);
        Ok(())
    }
}

impl Link for Peer {
    fn id(&self) -> ProcessId {
        self.address.id
    }

    /// The peer can start on one batch while the next is gathered, and a message costs it little.
    fn sizes(&self) -> MessageSizes {
        MessageSizes {
            piece: 16 << 10,
            batch: 4 << 10,
            batch_entries: 16,
            batched: 2 << 10,
            reserved: usize::MAX,
        }
    }

    fn try_call(
        &self,
        length: usize,
        reply_length: usize,
        fill: Fill,
        payload: Option<Payload>,
    ) -> Result<(), Full> {
        if let Some(payload) = payload {
            return self.try_call_with(length, reply_length, fill, payload.bytes());
        }
        assert!(length.max(reply_length) <= MAX_MESSAGE);
        let (length, reply_length) = (length as u16, reply_length as u16);
        let envelope = Envelope { sender: self.own_number, length, reply_length };
        let is_sent = self.mailbox().requests.push(&self.request_head, envelope, fill);
        if is_sent || self.failure().is_some() { Ok(()) } else { Err(Full) }
    }

    /// Wakes the peer's helper if requests are waiting and the peer has stopped polling, and
    /// notices if its process has ended.
    fn wake(&self) {
        let (Some(mut last_look), now) = (self.last_look.try_lock(), Instant::now()) else {
            return;
        };
        // Each look takes a cache line away from a peer that polls, so looks are rationed.
        if now.saturating_duration_since(last_look.at) < ABSENCE {
            return;
        }
        let Mailbox { poll_state, doorbell, requests, .. } = self.mailbox();
        last_look.at = now;
        if std::mem::replace(&mut last_look.polls, poll_state.polls()) != last_look.polls {
            last_look.alive_at = now;
            return;
        }
        if !poll_state.is_serving() && (!requests.is_empty() || poll_state.has_leftovers()) {
            self.absent_at.store(last_look.polls.into(), Ordering::Relaxed);
            doorbell.ring();
        }
        if now - last_look.alive_at > SUSPICION {
            last_look.alive_at = now;
            self.is_gone.fetch_or(memory::has_ended(self.number()), Ordering::Relaxed);
        }
    }

    fn probe_for_loss(&self) -> bool {
        self.wake();
        self.failure().is_some()
    }

    fn failure(&self) -> Option<&str> {
        self.is_gone.load(Ordering::Relaxed).then_some("its process has ended")
    }
}

impl SingleCopy for Peer {
    unsafe fn read(&self, remote: usize, local: usize, bytes: usize) -> io::Result<()> {
        // SAFETY: passed on.
        unsafe { transfer(libc::process_vm_readv, self.address.pid, remote, local, bytes) }
    }

    unsafe fn write(&self, remote: usize, local: usize, bytes: usize) -> io::Result<()> {
        // SAFETY: passed on.
        unsafe { transfer(libc::process_vm_writev, self.address.pid, remote, local, bytes) }
    }

    fn pays_from(&self) -> usize {
        single_copy::pays_from()
    }

    fn is_absent(&self) -> bool {
        let absent_at = self.absent_at.load(Ordering::Relaxed);
        if absent_at == PRESENT {
            return false;
        }
        let is_absent = absent_at == self.mailbox().poll_state.polls().into();
        if !is_absent {
            self.absent_at.store(PRESENT, Ordering::Relaxed);
        }
        is_absent
    }
}
