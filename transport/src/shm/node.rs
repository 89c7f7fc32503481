//! This process's end of the shared-memory transport.

use super::heap::{Block, Fit, Heap, Purpose};
use super::mailbox::Mailbox;
use super::peer::{Address, Peer};
use super::records::SharedRing;
use super::ring::Envelope;
use crate::api::{Handler, Link, ProcessId, Sender};
use crate::{Result, random};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// The most messages that one poll takes from a ring, so that a flood cannot keep its caller.
const BURST: usize = 64;

/// A reply up to this long is made first and then written in one go. Its caller polls the line, and
/// would take it back between one store and the next.
const SHORT_REPLY: u16 = 512;

const POLLS_PER_INSPECTION: u32 = 4096;

pub struct Node {
    address: Address,
    heap: Arc<Heap>,
    mailbox: Block,
    /// By [`Address::number`], which is how envelopes name their sender.
    peers: RwLock<FxHashMap<i32, Arc<Peer>>>,
    request_reader: Mutex<Reader>,
    reply_reader: Mutex<Reader>,
}

/// The right to read a ring.
#[derive(Default)]
struct Reader {
    /// Of the last message.
    sender: Option<Arc<Peer>>,
    /// To the first request, if that has been served and its caller has had no room.
    reply: Vec<u8>,
}

impl Node {
    /// The heap must serve no other node.
    pub fn new(heap: Arc<Heap>) -> Result<Self> {
        let id = random()?;
        let (bytes, alignment) = (size_of::<Mailbox>(), align_of::<Mailbox>());
        let mailbox = heap.allocate(bytes, alignment, Purpose::Control, Fit::Roomy)?;
        let node = Self {
            address: Address {
                id,
                mailbox: mailbox.location(),
                mailbox_address: mailbox.address(),
                pid: std::process::id().into(),
                ipc_namespace: super::ipc_namespace(),
            },
            heap,
            mailbox,
            peers: RwLock::default(),
            request_reader: Mutex::default(),
            reply_reader: Mutex::default(),
        };
        // Relaxed: see `Presence`.
        node.mailbox().presence.owner.store(id, Ordering::Relaxed);
        for ring in [&node.mailbox().requests, &node.mailbox().replies] {
            ring.salt(random()?);
        }
        Ok(node)
    }

    pub fn address(&self) -> Address {
        self.address
    }

    /// Maps another node, once. Each side must have done so before either calls the other.
    pub fn connect(&self, address: &Address) -> Result<Arc<Peer>> {
        let mut peers = self.peers.write();
        if let Some(peer) = peers.get(&address.number()).filter(|peer| peer.id() == address.id) {
            return Ok(peer.clone());
        }
        let peer = Arc::new(Peer::attach(address, &self.address, self.heap.reserve.clone())?);
        peers.insert(address.number(), peer.clone());
        self.heap.reserve.set_peers(peers.len());
        Ok(peer)
    }

    /// The peers whose nodes or processes have ended.
    pub fn ended_peers(&self) -> Vec<ProcessId> {
        self.peers.read().values().filter(|peer| peer.has_ended()).map(|peer| peer.id()).collect()
    }

    /// Unmaps those of the `ended` peers that nothing else holds.
    pub fn disconnect(&self, ended: &[ProcessId]) {
        for reader in [&self.request_reader, &self.reply_reader] {
            reader.lock().sender.take_if(|sender| ended.contains(&sender.id()));
        }
        let mut peers = self.peers.write();
        peers.retain(|_, peer| Arc::strong_count(peer) > 1 || !ended.contains(&peer.id()));
        self.heap.reserve.set_peers(peers.len());
    }

    /// Unmaps every arena that holds no block in use, this process's and its peers'.
    pub fn drop_reserve(&self) {
        self.heap.drop_reserve();
        self.peers.read().values().for_each(|peer| peer.heap().drop_reserve());
    }

    /// Changes whenever an arena of a peer is unmapped.
    pub fn unmappings(&self) -> u32 {
        self.heap.reserve.unmappings()
    }

    pub(super) fn mailbox(&self) -> &Mailbox {
        // SAFETY: the block began as zeros, and it lives as long as `self`.
        unsafe { &*(self.mailbox.address() as *const Mailbox) }
    }

    /// Handles waiting messages on one of the program's own threads, and returns their number.
    pub fn poll(&self, handler: &impl Handler) -> usize {
        if self.mailbox().poll_state.count_poll().is_multiple_of(POLLS_PER_INSPECTION) {
            self.skip_dead_senders();
        }
        if self.has_messages() { self.handle_messages(handler) } else { 0 }
    }

    /// Counts as a poll, unless one has work to do.
    #[inline(always)]
    pub fn try_idle_poll(&self) -> bool {
        let poll_state = &self.mailbox().poll_state;
        let is_idle = !self.has_messages()
            && !poll_state.polls().wrapping_add(1).is_multiple_of(POLLS_PER_INSPECTION);
        if is_idle {
            poll_state.count_poll();
        }
        is_idle
    }

    /// Removes a message that its sender died writing, which would block all behind it.
    #[cold]
    pub(super) fn skip_dead_senders(&self) {
        let Mailbox { requests, replies, .. } = self.mailbox();
        for (ring, reader) in [(requests, &self.request_reader), (replies, &self.reply_reader)] {
            if let Some(_reading) = reader.try_lock() {
                // SAFETY: the reader's lock is held.
                unsafe { ring.skip_unfinished(super::has_ended) };
            }
        }
    }

    #[inline(always)]
    pub(super) fn has_messages(&self) -> bool {
        self.mailbox().requests.is_ready() || self.mailbox().replies.is_ready()
    }

    pub(super) fn handle_messages(&self, handler: &impl Handler) -> usize {
        let mailbox = self.mailbox();
        let replies = self.drain(&mailbox.replies, &self.reply_reader, |peer, _, reply, _| {
            handler.on_reply(peer.id(), reply);
            true
        });
        let requests = self.drain(
            &mailbox.requests,
            &self.request_reader,
            |peer, envelope, request, reply| {
                mailbox.poll_state.set_serving(true);
                let from = Sender { id: peer.id(), memory: peer.single_copy() };
                let serve = |reply: &mut [u8]| handler.serve(from, request, reply);
                let served = try_serve(peer, envelope.reply_length, reply, serve);
                mailbox.poll_state.set_serving(false);
                served
            },
        );
        replies + requests
    }

    fn drain(
        &self,
        ring: &SharedRing,
        reader: &Mutex<Reader>,
        mut handle: impl FnMut(&Peer, Envelope, &[u8], &mut Vec<u8>) -> bool,
    ) -> usize {
        if !ring.is_ready() {
            return 0;
        }
        let Some(mut reader) = reader.try_lock() else {
            // The reader may be the helper, which shares this core.
            std::thread::yield_now();
            return 0;
        };
        let Reader { sender, reply } = &mut *reader;
        let mut read = |envelope: Envelope, payload: &[u8]| {
            if sender.as_ref().is_none_or(|peer| peer.number() != envelope.sender) {
                *sender = self.peers.read().get(&envelope.sender).cloned();
            }
            // Peers connect before they call, so an unknown sender has ended since.
            let is_done = sender.as_ref().is_none_or(|peer| handle(peer, envelope, payload, reply));
            if is_done {
                reply.clear();
            }
            is_done
        };
        // SAFETY: the reader's lock is held.
        (0..BURST).take_while(|_| unsafe { ring.pop(&mut read) }).count()
    }
}

/// Returns false if the caller has no room for the reply. A short one then stays in `held`.
#[inline(always)]
fn try_serve(peer: &Peer, length: u16, held: &mut Vec<u8>, serve: impl FnOnce(&mut [u8])) -> bool {
    if length > SHORT_REPLY {
        return peer.try_reply(length, serve);
    }
    if held.is_empty() {
        held.resize(length.into(), 0);
        serve(held);
    }
    length == 0 || peer.try_reply(length, |reply| reply.copy_from_slice(held))
}

impl Drop for Node {
    fn drop(&mut self) {
        // Relaxed: see `Presence`.
        self.mailbox().presence.owner.store(0, Ordering::Relaxed);
        self.peers.get_mut().values().for_each(|peer| peer.announce_departure());
    }
}
