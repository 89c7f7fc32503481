//! The link to another process on this host.

use super::mailbox::{Mailbox, ShmAddress};
use super::records::MAX_MESSAGE;
use super::ring::{Envelope, KnownHead};
use super::single_copy;
use super::streaming::Distance;
use super::xpmem::{self, Attachments};
use crate::api::{
    CopyChoices, Direction, Fill, Full, Import, Key, Link, Mapping, MessageSizes, Need, Payload,
    ProcessId, SingleCopy,
};
use crate::copy::move_bytes;
use crate::memory::heap::peer::PeerHeap;
use crate::memory::heap::reserve::Reserve;
use crate::memory::{self, Location};
use crate::{Error, Result};
use parking_lot::Mutex;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// A process that has not polled for this long is taken to be computing.
const ABSENCE: Duration = Duration::from_micros(2);

/// One that has not polled for this long is looked for.
const SUSPICION: Duration = Duration::from_millis(50);

const PRESENT: u64 = u64::MAX;

/// A message up to this long is made first, and then written in one go.
pub(super) const SHORT: usize = 512;

pub struct ShmLink {
    pub(super) address: ShmAddress,
    /// How envelopes name this process to the peer.
    own_number: i32,
    /// Relaxed: it publishes nothing.
    is_gone: AtomicBool,
    /// The error tells the user why there is none.
    single_copy: Result<(), String>,
    choices: CopyChoices,
    distance: Distance,
    /// The peer's count of polls when it was found not to poll, or `PRESENT`. Likewise.
    absent_at: AtomicU64,
    /// Whether it is to hear when this process's provider goes. Likewise.
    may_outlive: AtomicBool,
    heap: PeerHeap,
    /// The error tells the user why there are none.
    attachments: Result<Attachments, String>,
    /// Its address here.
    mailbox: (usize, Mapping),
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

impl ShmLink {
    pub(crate) fn attach(
        address: &ShmAddress,
        own: &ShmAddress,
        xpmem: Result<(), &str>,
        reserve: Arc<Reserve>,
    ) -> Result<Self> {
        let attachments = xpmem.and_then(|()| match address.xpmem_segment {
            0 => Err("that rank has none"),
            segment => Ok(Attachments::new(segment, reserve.clone())),
        });
        let heap = PeerHeap::new(reserve, address.ipc_namespace == own.ipc_namespace);
        let mut peer = Self {
            mailbox: heap.map(address.mailbox, true).map_err(Error::Attach)?,
            heap,
            attachments: attachments.map_err(String::from),
            may_outlive: AtomicBool::new(false),
            address: *address,
            own_number: own.number(),
            is_gone: AtomicBool::new(false),
            single_copy: Err("osc_ferry_single_copy is 0".into()),
            choices: CopyChoices::default(),
            distance: Distance::default(),
            absent_at: AtomicU64::new(PRESENT),
            request_head: KnownHead::default(),
            reply_head: KnownHead::default(),
            last_look: Mutex::new(Look { polls: 0, at: Instant::now(), alive_at: Instant::now() }),
        };
        if !peer.is_present() {
            return Err(Error::Attach(io::Error::other("it is in another IPC namespace")));
        }
        if address.allows_single_copy & own.allows_single_copy != 0 {
            peer.single_copy = single_copy::probe(address).map_err(|why| why.to_string());
        }
        Ok(peer)
    }

    /// Unmaps the imports without users, but for a few if it `keeps_reserve`.
    pub(super) fn trim(&self, keeps_reserve: bool) {
        self.heap.trim(keeps_reserve);
        self.attachments.iter().for_each(|it| it.trim(keeps_reserve));
    }

    fn is_present(&self) -> bool {
        // Relaxed: see `Presence`.
        self.mailbox().presence.owner.load(Ordering::Relaxed) == self.id()
    }

    pub(crate) fn has_ended(&self) -> bool {
        !self.is_present() || memory::has_ended(self.address.number())
    }

    pub(crate) fn announce_departure(&self) {
        if self.may_outlive.load(Ordering::Relaxed) {
            // Relaxed: see `Presence`.
            self.mailbox().presence.has_departure.store(true, Ordering::Relaxed);
            self.mailbox().doorbell.ring();
        }
    }

    fn mailbox(&self) -> &Mailbox {
        // SAFETY: the peer keeps its mailbox there, and the mapping lives as long as `self`.
        unsafe { &*(self.mailbox.0 as *const Mailbox) }
    }

    /// Runs `serve` only once there is room for its reply.
    pub(crate) fn try_reply(&self, length: u16, serve: impl FnOnce(&mut [u8])) -> bool {
        let envelope = self.envelope(length.into(), 0);
        let fill = |reply: &mut [u8]| self.write(reply, serve);
        self.mailbox().replies.push(&self.reply_head, envelope, fill) || self.on_replies_full()
    }

    #[inline(always)]
    pub(crate) fn try_short_reply(&self, reply: &[u8]) -> bool {
        let envelope = self.envelope(reply.len(), 0);
        self.mailbox().replies.push_short(&self.reply_head, envelope, reply)
            || self.on_replies_full()
    }

    /// Returns whether the reply may be dropped: a dead caller's request must not block those behind it.
    #[cold]
    fn on_replies_full(&self) -> bool {
        self.mailbox().doorbell.ring();
        self.probe_for_loss()
    }

    #[inline(always)]
    fn write(&self, message: &mut [u8], fill: impl FnOnce(&mut [u8])) {
        self.distance.write(message, || self.mailbox().poll_state.polls(), fill);
    }

    fn envelope(&self, length: usize, reply_length: usize) -> Envelope {
        assert!(length.max(reply_length) <= MAX_MESSAGE);
        Envelope {
            sender: self.own_number,
            length: length as u16,
            reply_length: reply_length as u16,
        }
    }
}

impl Link for ShmLink {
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
            lent_from: usize::MAX,
        }
    }

    #[inline(never)]
    fn try_call(
        &self,
        length: usize,
        reply_length: usize,
        fill: Fill,
        payload: Option<Payload>,
    ) -> Result<(), Full> {
        let (head, tail) = (length, payload.map_or(&[][..], Payload::bytes));
        let fill = |request: &mut [u8]| {
            fill(&mut request[..head]);
            if !tail.is_empty() {
                // SAFETY: the request has room for the tail.
                unsafe {
                    move_bytes(request[head..].as_mut_ptr() as _, tail.as_ptr() as _, tail.len())
                };
            }
        };
        let envelope = self.envelope(head + tail.len(), reply_length);
        let is_sent =
            self.mailbox().requests.push(&self.request_head, envelope, |it| self.write(it, fill));
        if is_sent || self.failure().is_some() { Ok(()) } else { Err(Full) }
    }

    fn try_call_with(&self, request: &[u8], reply_length: usize) -> Result<(), Full> {
        let (ring, envelope) =
            (&self.mailbox().requests, self.envelope(request.len(), reply_length));
        match request.len() <= SHORT && ring.push_short(&self.request_head, envelope, request) {
            true => Ok(()),
            false => self.try_call(
                request.len(),
                reply_length,
                &mut |it| it.copy_from_slice(request),
                None,
            ),
        }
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
        if !poll_state.is_serving.load(Ordering::Relaxed)
            && (!requests.is_empty() || poll_state.has_leftovers())
        {
            self.absent_at.store(last_look.polls.into(), Ordering::Relaxed);
            doorbell.ring();
        }
        if now - last_look.alive_at > SUSPICION {
            last_look.alive_at = now;
            self.is_gone.fetch_or(memory::has_ended(self.address.number()), Ordering::Relaxed);
        }
    }

    fn wake_once(&self) {
        let (Mailbox { requests, doorbell, .. }, began) = (self.mailbox(), Instant::now());
        while !requests.is_empty() {
            if began.elapsed() > ABSENCE {
                return doorbell.ring();
            }
        }
    }

    fn import(&self, key: Key, need: Need) -> Result<(Import, Option<Mapping>)> {
        let (location, must_map): (Location, _) =
            (zerocopy::transmute!(key), need == Need::Mapping);
        let attach = || {
            let attachments = self.attachments.as_ref().ok().filter(|_| need == Need::Access)?;
            attachments.map(xpmem::bytes_of(key)?, || self.has_ended())
        };
        let mapped = match key {
            // The peer took itself to be alone. As a lack of memory, this has it try again.
            Key::NONE if must_map => {
                Err(io::Error::new(io::ErrorKind::OutOfMemory, "it is private"))
            }
            _ if location.is_shared() => self.heap.map(location, must_map),
            _ => attach().ok_or(io::ErrorKind::Unsupported.into()),
        };
        match mapped {
            Ok((address, mapping)) => Ok((Import::Mapped(address), Some(mapping))),
            Err(error) if must_map => Err(Error::Attach(error)),
            Err(_) => Ok((self.single_copy().map_or(Import::Nothing, |_| Import::Copy), None)),
        }
    }

    fn release_imports(&self) {
        self.trim(true);
    }

    fn maps_private_memory(&self) -> Result<(), &str> {
        self.attachments.as_ref().map(drop).map_err(String::as_str)
    }

    fn has_faulted(&self) -> bool {
        self.attachments.as_ref().is_ok_and(Attachments::has_faulted)
    }

    fn expect_to_be_outlived(&self) {
        self.may_outlive.store(true, Ordering::Relaxed);
    }

    fn single_copy(&self) -> Result<&dyn SingleCopy, &str> {
        self.single_copy.as_ref().map(|()| self as _).map_err(String::as_str)
    }

    fn probe_for_loss(&self) -> bool {
        self.wake();
        self.failure().is_some()
    }

    fn failure(&self) -> Option<&str> {
        self.is_gone.load(Ordering::Relaxed).then_some("its process has ended")
    }
}

impl SingleCopy for ShmLink {
    unsafe fn copy(&self, way: Direction, remote: usize, local: Range<usize>) -> io::Result<()> {
        // SAFETY: what it writes is the caller's to write, and the probe has found the process by that id.
        unsafe { single_copy::copy(self.address.pid, way, remote, local) }
    }

    fn choices(&self) -> &CopyChoices {
        &self.choices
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
