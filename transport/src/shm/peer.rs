//! Another process on this host.

use super::mailbox::Mailbox;
use super::node::Address;
use super::peer_heap::PeerHeap;
use super::reserve::Reserve;
use super::ring::{Envelope, KnownHead};
use super::single_copy;
use crate::{Error, ProcessId, Result};
use parking_lot::Mutex;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// A process that has not polled for this long is taken to be computing.
const ABSENCE: Duration = Duration::from_micros(2);

/// One that has not polled for this long is looked for.
const SUSPICION: Duration = Duration::from_millis(50);

const PRESENT: u64 = u64::MAX;

pub struct Peer {
    address: Address,
    /// How envelopes name this process to the peer.
    own_number: i32,
    /// Relaxed: it publishes nothing.
    is_gone: AtomicBool,
    /// Likewise.
    passed_probe: AtomicBool,
    /// The peer's count of visits when it was found not to poll, or `PRESENT`. Likewise.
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
    visits: u32,
    at: Instant,
    /// When the process was last known to exist.
    alive_at: Instant,
}

impl Peer {
    pub(super) fn attach(address: &Address, own: &Address, reserve: Arc<Reserve>) -> Result<Self> {
        let heap = PeerHeap::new(reserve);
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
            last_look: Mutex::new(Look { visits: 0, at: Instant::now(), alive_at: Instant::now() }),
        };
        match peer.is_labelled() {
            true => Ok(peer),
            false => Err(Error::Attach(io::Error::other("it is in another IPC namespace"))),
        }
    }

    fn is_labelled(&self) -> bool {
        // Relaxed: see `Label`.
        self.mailbox().label.owner.load(Ordering::Relaxed) == self.id()
    }

    pub(super) fn has_ended(&self) -> bool {
        !self.is_labelled() || super::has_ended(self.number())
    }

    /// Has the peer's helper woken when this process's node goes, so that it unmaps it.
    pub fn expect_to_be_outlived(&self) {
        self.may_outlive.store(true, Ordering::Relaxed);
    }

    pub(super) fn announce_departure(&self) {
        if self.may_outlive.load(Ordering::Relaxed) {
            // Relaxed: see `Label`.
            self.mailbox().label.has_departure.store(true, Ordering::Relaxed);
            self.mailbox().doorbell.ring();
        }
    }

    #[inline]
    pub fn id(&self) -> ProcessId {
        self.address.id
    }

    #[inline]
    pub(super) fn number(&self) -> i32 {
        self.address.number()
    }

    pub fn heap(&self) -> &PeerHeap {
        &self.heap
    }

    #[inline]
    fn mailbox(&self) -> &Mailbox {
        // SAFETY: the peer keeps its mailbox there, and the mapping lives as long as `self`.
        unsafe { &*(self.mailbox as *const Mailbox) }
    }

    /// Sends the request that `fill` writes, or returns false if the peer has no room for it.
    /// Whoever then waits, for room or for the reply, must [`Self::nudge`].
    #[inline]
    pub fn try_call(
        &self,
        length: usize,
        reply_length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        assert!(length.max(reply_length) <= super::MAX_MESSAGE);
        let (length, reply_length) = (length as u16, reply_length as u16);
        let envelope = Envelope { sender: self.own_number, length, reply_length };
        self.mailbox().requests.push(&self.request_head, envelope, fill)
    }

    /// Runs `serve` only once there is room for its reply.
    #[inline]
    pub(super) fn try_reply(&self, length: u16, serve: impl FnOnce(&mut [u8])) -> bool {
        if length == 0 {
            serve(&mut []);
            return true;
        }
        let envelope = Envelope { sender: self.own_number, length, reply_length: 0 };
        let served = self.mailbox().replies.push(&self.reply_head, envelope, serve);
        if !served {
            self.mailbox().doorbell.ring();
            self.nudge();
        }
        // The request of a caller that has died must not block those behind it.
        served || self.failure().is_some()
    }

    /// Wakes the peer's helper if requests are waiting and the peer has stopped polling, and
    /// notices if its process has ended.
    pub fn nudge(&self) {
        let (Some(mut last_look), now) = (self.last_look.try_lock(), Instant::now()) else {
            return;
        };
        // Each look takes a cache line away from a peer that polls, so looks are rationed.
        if now.saturating_duration_since(last_look.at) < ABSENCE {
            return;
        }
        let Mailbox { attendance, doorbell, requests, .. } = self.mailbox();
        last_look.at = now;
        if std::mem::replace(&mut last_look.visits, attendance.visits()) != last_look.visits {
            last_look.alive_at = now;
            return;
        }
        if !attendance.is_serving()
            && (requests.is_ready() || requests.unfinished_sender().is_some_and(super::has_ended))
        {
            self.absent_at.store(last_look.visits.into(), Ordering::Relaxed);
            doorbell.ring();
        }
        if now - last_look.alive_at > SUSPICION {
            last_look.alive_at = now;
            self.is_gone.fetch_or(super::has_ended(self.number()), Ordering::Relaxed);
        }
    }

    /// Watches the peer for under a microsecond. It is absent from then on, if that shows no poll.
    pub fn is_polling(&self) -> bool {
        const LOOKS: usize = 32;
        if self.is_absent() {
            return false;
        }
        let attendance = &self.mailbox().attendance;
        let visits = attendance.visits();
        for _ in 0..LOOKS {
            if attendance.is_serving() || attendance.visits() != visits {
                return true;
            }
            std::hint::spin_loop();
        }
        self.absent_at.store(visits.into(), Ordering::Relaxed);
        false
    }

    /// Whether the peer has not polled since it was last found not to.
    #[inline]
    pub fn is_absent(&self) -> bool {
        let absent_at = self.absent_at.load(Ordering::Relaxed);
        if absent_at == PRESENT {
            return false;
        }
        let is_absent = absent_at == self.mailbox().attendance.visits().into();
        if !is_absent {
            self.absent_at.store(PRESENT, Ordering::Relaxed);
        }
        is_absent
    }

    /// Set by [`Self::nudge`].
    #[inline]
    pub fn failure(&self) -> Option<&'static str> {
        self.is_gone.load(Ordering::Relaxed).then_some("its process has ended")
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
        self.passed_probe.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn allows_single_copy(&self) -> bool {
        self.passed_probe.load(Ordering::Relaxed)
    }

    /// Copies from the peer's address space in one step.
    ///
    /// # Safety
    /// `bytes` at `local` must be writable.
    pub unsafe fn read(&self, remote: usize, local: usize, bytes: usize) -> io::Result<()> {
        // SAFETY: passed on.
        unsafe {
            single_copy::transfer(libc::process_vm_readv, self.address.pid, remote, local, bytes)
        }
    }

    /// Copies to the peer's address space in one step.
    ///
    /// # Safety
    /// The probe must have succeeded, and the peer must allow the write.
    pub unsafe fn write(&self, remote: usize, local: usize, bytes: usize) -> io::Result<()> {
        // SAFETY: passed on.
        unsafe {
            single_copy::transfer(libc::process_vm_writev, self.address.pid, remote, local, bytes)
        }
    }
}
