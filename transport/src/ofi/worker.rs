//! Shares the endpoint's slots out among the peers, and turns completions into events.

use super::abi::{FI_ADDR_UNSPEC, FI_EAGAIN};
use super::endpoint::{Endpoint, FRAME, Post, PostKind, RECEIVES, SLOTS};
use super::operations::Operations;
use super::peer::{Contact, Peer};
use super::stream::{Header, Kind, Message, Stream};
use crate::api::{ProcessId, Serial};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use zerocopy::TryFromBytes;

/// A peer that has stopped leaves the rest to the others.
const SLOTS_PER_PEER: usize = 64;

pub enum Event {
    Message(ProcessId, Message),
    /// With the cause of its loss, unless it is only stopped.
    Unreached(Arc<Contact>, String),
    Lost(Arc<Contact>, String),
}

/// What a slot that is not for receives is in use for.
pub enum Work {
    Frame,
    Rma {
        queue: Arc<Operations>,
        serial: Serial,
        /// The length to deliver from the slot, or `None` if it works on the program's memory.
        fetched: Option<usize>,
        /// A read that has to follow, to prove a write visible.
        proof: Option<PostKind>,
    },
}

pub struct Worker {
    pub endpoint: Arc<Endpoint>,
    id: ProcessId,
    timeout: Duration,
    pub contacts: FxHashMap<ProcessId, Arc<Contact>>,
    /// Those that have been used.
    pub peers: FxHashMap<ProcessId, Peer>,
    /// Those with something that has to wait.
    listed: Vec<ProcessId>,
    slots: Slots,
    pub events: VecDeque<Event>,
}

struct Slots {
    work: Vec<Option<(ProcessId, Work)>>,
    free: Vec<usize>,
    unposted_receives: Vec<usize>,
}

impl Slots {
    fn take(&mut self, peer: &mut Peer) -> Option<usize> {
        let slot =
            (peer.ready.is_empty() && peer.slots < SLOTS_PER_PEER).then(|| self.free.pop())??;
        peer.slots += 1;
        Some(slot)
    }

    fn release(&mut self, slot: usize, peer: &mut Peer) -> Option<Work> {
        let (_, work) = self.work[slot].take()?;
        self.free.push(slot);
        peer.slots -= 1;
        peer.slots_in_place -= usize::from(matches!(work, Work::Rma { fetched: None, .. }));
        Some(work)
    }

    /// Drops all that has not been posted.
    fn give_up(&mut self, peer: &mut Peer, why: String) {
        peer.note_loss(why);
        (peer.stream, peer.refused_since) = (Stream::default(), None);
        while let Some((slot, _)) = peer.ready.pop_front() {
            self.release(slot, peer);
        }
    }
}

impl Worker {
    pub fn new(endpoint: Arc<Endpoint>, id: ProcessId, timeout: Duration) -> Self {
        let slots = Slots {
            work: (0..SLOTS).map(|_| None).collect(),
            free: (RECEIVES..RECEIVES + endpoint.depth).rev().collect(),
            unposted_receives: (0..RECEIVES).collect(),
        };
        let (contacts, peers, listed, events) = Default::default();
        let mut worker = Self { endpoint, id, timeout, contacts, peers, listed, slots, events };
        worker.post_receives();
        worker
    }

    /// Lets `change` add to what a known process is sent, and sends what can be.
    pub fn with_peer<T>(
        &mut self,
        id: ProcessId,
        change: impl FnOnce(&mut Peer) -> T,
    ) -> Option<T> {
        let outcome = change(self.peer(id)?.0);
        self.advance_peer(id);
        Some(outcome)
    }

    fn peer(&mut self, id: ProcessId) -> Option<(&mut Peer, &mut Slots, &mut VecDeque<Event>)> {
        if !self.peers.contains_key(&id) {
            let contact = self.contacts.get(&id)?;
            self.peers.insert(id, Peer::new(contact.clone(), self.endpoint.insert(&contact.name)));
        }
        Some((self.peers.get_mut(&id)?, &mut self.slots, &mut self.events))
    }

    /// For [`Self::start`]. It is filled without the lock, since a fault on the program's buffer may take long.
    pub fn take_slot(&mut self, id: ProcessId) -> Option<usize> {
        let (peer, slots, _) = self.peer(id)?;
        // Frames have waited longer.
        (!peer.stream.has_frames()).then(|| slots.take(peer))?
    }

    /// # Safety
    /// The memory that the post names must be the slot's, or stay valid until the work is complete or halted.
    pub unsafe fn start(&mut self, id: ProcessId, slot: usize, post: Post, work: Work) {
        let (peer, slots, _) = self.peer(id).expect("it has a slot");
        peer.slots_in_place += usize::from(matches!(work, Work::Rma { fetched: None, .. }));
        slots.work[slot] = Some((id, work));
        match peer.loss {
            None => peer.ready.push_back((slot, post)),
            Some(_) => _ = slots.release(slot, peer),
        }
        self.advance_peer(id);
    }

    /// Posts until the provider or the slots refuse.
    fn advance_peer(&mut self, id: ProcessId) {
        let Self { endpoint, slots, .. } = self;
        let Some(peer) = self.peers.get_mut(&id) else { return };
        while let Some(address) = peer.address {
            if let Some(slot) = peer.stream.has_frames().then(|| slots.take(peer)).flatten() {
                // SAFETY: the slot is free, and only bytes that are written are read.
                let room = unsafe {
                    from_raw_parts_mut(
                        endpoint.buffer(slot, FRAME, PostKind::Send).local.0 as _,
                        FRAME,
                    )
                };
                let length = peer.stream.write_frame((self.id, id), room);
                peer.ready.push_back((slot, endpoint.buffer(slot, length, PostKind::Send)));
                slots.work[slot] = Some((id, Work::Frame));
            }
            let Some(&(slot, post)) = peer.ready.front() else { break };
            // SAFETY: the slot is idle. Its memory is its own, or see `start`.
            match unsafe { endpoint.post(slot, address, post) } {
                Ok(()) => (_, peer.refused_since) = (peer.ready.pop_front(), None),
                Err(FI_EAGAIN) => {
                    if peer.slots > peer.ready.len() || 2 * slots.free.len() < endpoint.depth {
                        peer.refused_since = None;
                    } else if let Some(why) = peer.note_refusal(self.timeout) {
                        self.events.push_back(Event::Unreached(peer.contact.clone(), why));
                    }
                    break;
                }
                Err(code) => slots.give_up(peer, endpoint.describe(code)),
            }
        }
        self.events.extend(peer.take_loss().map(|why| Event::Lost(peer.contact.clone(), why)));
        let has_more =
            !peer.ready.is_empty() || (peer.stream.has_frames() && peer.address.is_some());
        if (has_more || (peer.loss.is_some() && !peer.is_loss_reported))
            && !std::mem::replace(&mut peer.is_listed, true)
        {
            self.listed.push(id);
        }
    }

    /// Whether something waits that no completion may announce.
    pub fn has_backlog(&self) -> bool {
        !self.listed.is_empty()
    }

    /// One turn of progress. Returns the number of completions.
    pub fn advance(&mut self) -> usize {
        let endpoint = self.endpoint.clone();
        let read = endpoint.read_completions(|slot, outcome| match slot < RECEIVES {
            true => {
                _ = outcome.map(|length| self.receive(slot, length));
                self.slots.unposted_receives.push(slot);
            }
            false => _ = self.complete(slot, outcome.err()),
        });
        if let Err(code) = read {
            for id in Vec::from_iter(self.peers.keys().copied()) {
                self.lose(id, format!("fi_cq_read failed: {}", endpoint.describe(code)));
            }
        }
        self.post_receives();
        for id in std::mem::take(&mut self.listed) {
            self.with_peer(id, |peer| peer.is_listed = false);
        }
        read.unwrap_or(0)
    }

    fn post_receives(&mut self) {
        while let Some(&slot) = self.slots.unposted_receives.last() {
            let post = self.endpoint.buffer(slot, FRAME, PostKind::Receive);
            // SAFETY: the slot is idle, and its buffer outlives the endpoint.
            if unsafe { self.endpoint.post(slot, FI_ADDR_UNSPEC, post) }.is_err() {
                return;
            }
            self.slots.unposted_receives.pop();
        }
    }

    pub fn lose(&mut self, id: ProcessId, why: String) {
        if let Some((peer, slots, _)) = self.peer(id) {
            slots.give_up(peer, why);
        }
        self.advance_peer(id);
    }

    fn complete(&mut self, slot: usize, error: Option<i32>) -> Option<()> {
        let id = self.slots.work[slot].as_ref()?.0;
        let peer = self.peers.get_mut(&id)?;
        if let (None, None, Some((_, Work::Rma { proof, .. }))) =
            (error, &peer.loss, &mut self.slots.work[slot])
        {
            if let Some(read) = proof.take() {
                peer.ready.push_back((slot, self.endpoint.buffer(slot, 1, read)));
                self.advance_peer(id);
                return Some(());
            }
        }
        let work = self.slots.release(slot, peer)?;
        match (error, work) {
            (Some(code), _) => self.lose(id, self.endpoint.describe(code)),
            (None, Work::Frame) => peer.contact.is_reached.store(true, Relaxed),
            (None, Work::Rma { proof: Some(_), .. }) => {}
            (None, Work::Rma { queue, serial, fetched, .. }) => {
                let (start, length) =
                    self.endpoint.buffer(slot, fetched.unwrap_or(0), PostKind::Receive).local;
                // SAFETY: the operation has left that many bytes there.
                queue.complete(serial, unsafe { from_raw_parts(start as _, length) });
            }
        }
        Some(())
    }

    /// A frame from a stranger is dropped.
    fn receive(&mut self, slot: usize, length: usize) -> Option<()> {
        let (start, length) = self.endpoint.buffer(slot, length, PostKind::Receive).local;
        // SAFETY: the receive has left that many bytes there.
        let frame = unsafe { from_raw_parts(start as _, length) };
        let (header, body) =
            Header::try_read_from_prefix(frame).ok().filter(|it| it.0.to == self.id)?;
        let (peer, slots, events) = self.peer(header.from)?;
        peer.contact.is_reached.store(true, Relaxed);
        let mut is_goodbye = false;
        match header.kind {
            Kind::Abort => slots.give_up(peer, "it has lost this process".into()),
            _ if peer.loss.is_none() => peer.stream.read_frame(header, body, |it| match it.kind {
                Kind::Goodbye => is_goodbye = true,
                Kind::Empty => {}
                _ => events.push_back(Event::Message(header.from, it)),
            }),
            // It is alive, and would wait for ever.
            _ if peer.is_idle() && !peer.has_said_goodbye => {
                peer.stream.push(Message::new(Kind::Abort, Vec::new()))
            }
            _ => {}
        }
        if is_goodbye {
            peer.say_goodbye();
            peer.note_loss("it has finalized".into());
        }
        self.advance_peer(header.from);
        Some(())
    }

    /// Drops what no link refers to, unless a stream with it may go on.
    pub fn forget_unused(&mut self) {
        self.peers.retain(|_, peer| {
            // This, and the list of contacts.
            let is_over =
                peer.is_loss_reported && peer.is_idle() && Arc::strong_count(&peer.contact) == 2;
            // SAFETY: it is idle.
            peer.address.filter(|_| is_over).inspect(|&it| unsafe { self.endpoint.remove(it) });
            !is_over
        });
        self.contacts.retain(|_, contact| Arc::strong_count(contact) > 1);
    }
}
