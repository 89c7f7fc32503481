//! This process's end of the shared-memory transport.

use super::deferred::Deferred;
use super::link::{Address, Peer};
use super::mailbox::Mailbox;
use super::records::SharedRing;
use super::ring::{Envelope, Holes};
use crate::api::{Handler, Link, ProcessId, Sender};
use crate::memory::heap::{Block, Fit, Heap, Purpose};
use crate::{Result, memory, random};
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
    /// Of the requests, and of the replies.
    readers: [Mutex<Reader>; 2],
}

const REQUESTS: usize = 0;
const REPLIES: usize = 1;

/// The right to read a ring.
#[derive(Default)]
struct Reader {
    /// Of the last message.
    sender: Option<Arc<Peer>>,
    holes: Holes,
    deferred: Deferred,
    /// Where a short reply is made.
    reply: Vec<u8>,
}

impl Reader {
    fn has_leftovers(&self) -> bool {
        !(self.holes.is_empty() && self.deferred.is_empty())
    }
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
                ipc_namespace: memory::ipc_namespace(),
            },
            heap,
            mailbox,
            peers: RwLock::default(),
            readers: Default::default(),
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
        for mut reader in self.readers.iter().map(Mutex::lock) {
            reader.sender.take_if(|sender| ended.contains(&sender.id()));
            reader.deferred.forget(ended);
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

    pub(crate) fn mailbox(&self) -> &Mailbox {
        // SAFETY: the block began as zeros, and it lives as long as `self`.
        unsafe { &*(self.mailbox.address() as *const Mailbox) }
    }

    fn ring(&self, index: usize) -> &SharedRing {
        [&self.mailbox().requests, &self.mailbox().replies][index]
    }

    /// Handles waiting messages on one of the program's own threads, and returns their number.
    pub fn poll(&self, handler: &impl Handler) -> usize {
        let poll_state = &self.mailbox().poll_state;
        if poll_state.count_poll() % POLLS_PER_INSPECTION == 0 {
            self.pass_over_stopped_writers();
        }
        let has_work = self.has_messages() || poll_state.has_leftovers();
        if has_work { self.handle_messages(handler) } else { 0 }
    }

    /// Counts as a poll, unless one has work to do.
    #[inline(always)]
    pub fn try_idle_poll(&self) -> bool {
        let poll_state = &self.mailbox().poll_state;
        let is_idle = !self.has_messages()
            && !poll_state.has_leftovers()
            && poll_state.polls().wrapping_add(1) % POLLS_PER_INSPECTION != 0;
        if is_idle {
            poll_state.count_poll();
        }
        is_idle
    }

    /// A message whose sender is stopped or dead in the middle of it would block all behind it.
    #[cold]
    pub(crate) fn pass_over_stopped_writers(&self) {
        for index in [REQUESTS, REPLIES] {
            if let Some(mut reader) = self.readers[index].try_lock() {
                // SAFETY: the reader's lock is held.
                unsafe { reader.holes.pass_over(self.ring(index), memory::has_ended) };
                self.mailbox().poll_state.set_leftovers(index, reader.has_leftovers());
            }
        }
    }

    #[inline(always)]
    pub(crate) fn has_messages(&self) -> bool {
        self.mailbox().requests.is_ready() || self.mailbox().replies.is_ready()
    }

    pub(crate) fn handle_messages(&self, handler: &impl Handler) -> usize {
        let poll_state = &self.mailbox().poll_state;
        let serve = |peer: &Peer, length: u16, request: &[u8], held: &mut Vec<u8>| {
            poll_state.set_serving(true);
            let from = Sender { id: peer.id(), memory: peer.single_copy() };
            let served = try_serve(peer, length, held, |reply| handler.serve(from, request, reply));
            poll_state.set_serving(false);
            served
        };
        let replies = self.with_reader(REPLIES, |Reader { sender, holes, .. }| {
            self.drain(REPLIES, sender, holes, |peer, _, reply| {
                handler.on_reply(peer.id(), reply);
                true
            })
        });
        let requests = self.with_reader(REQUESTS, |Reader { sender, holes, deferred, reply }| {
            let retried = if deferred.is_empty() { 0 } else { deferred.retry(serve) };
            let handle = |peer: &Arc<Peer>, length: u16, request: &[u8]| {
                if let Some(has_joined) = deferred.offer(peer, length, request) {
                    return has_joined;
                }
                if !serve(peer, length, request, reply) {
                    deferred.begin(peer, length, request, std::mem::take(reply));
                }
                true
            };
            retried + self.drain(REQUESTS, sender, holes, handle)
        });
        replies + requests
    }

    /// Zero if the ring has nothing, or another reader.
    #[inline(always)]
    fn with_reader(&self, index: usize, read: impl FnOnce(&mut Reader) -> usize) -> usize {
        let poll_state = &self.mailbox().poll_state;
        if !self.ring(index).is_ready() && !poll_state.has_leftovers() {
            return 0;
        }
        let Some(mut reader) = self.readers[index].try_lock() else {
            // The reader may be the helper, which shares this core.
            std::thread::yield_now();
            return 0;
        };
        let count = read(&mut reader);
        poll_state.set_leftovers(index, reader.has_leftovers());
        count
    }

    /// `handle` gets each message with its sender and the length of its reply.
    #[inline(always)]
    fn drain(
        &self,
        index: usize,
        sender: &mut Option<Arc<Peer>>,
        holes: &mut Holes,
        mut handle: impl FnMut(&Arc<Peer>, u16, &[u8]) -> bool,
    ) -> usize {
        let mut read = |envelope: Envelope, payload: &[u8]| {
            if sender.as_ref().is_none_or(|peer| peer.number() != envelope.sender) {
                *sender = self.peers.read().get(&envelope.sender).cloned();
            }
            // Peers connect before they call, so an unknown sender has ended since.
            sender.as_ref().is_none_or(|peer| handle(peer, envelope.reply_length, payload))
        };
        // SAFETY: the holes are borrowed from under the reader's lock.
        (0..BURST).take_while(|_| unsafe { self.ring(index).pop(holes, &mut read) }).count()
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
    let is_sent = length == 0 || peer.try_reply(length, |reply| reply.copy_from_slice(held));
    if is_sent {
        held.clear();
    }
    is_sent
}

impl Drop for Node {
    fn drop(&mut self) {
        // Relaxed: see `Presence`.
        self.mailbox().presence.owner.store(0, Ordering::Relaxed);
        self.peers.get_mut().values().for_each(|peer| peer.announce_departure());
    }
}
