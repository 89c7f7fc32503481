//! This process's end of the shared-memory transport.

use super::mailbox::Mailbox;
use super::peer::Peer;
use super::pool::{Block, Location, Pool};
use super::ring::{Envelope, Ring};
use crate::{Handler, ProcessId, Result, random};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most messages that one poll takes from a ring, so that a flood cannot keep its caller.
const BURST: usize = 64;

const VISITS_PER_INSPECTION: u32 = 4096;

/// All that another process on the host needs to become a peer.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Address {
    pub id: ProcessId,
    pub(super) mailbox: Location,
    /// Where the mailbox's segment is mapped in its owner.
    pub(super) segment_base: usize,
    pub(super) pid: i64,
}

impl Address {
    /// Names the process on its host. It is never negative.
    pub fn number(&self) -> i32 {
        self.mailbox.segment
    }
}

pub struct Node {
    address: Address,
    pool: Arc<Pool>,
    mailbox: Block,
    /// By [`Address::number`], which is how envelopes name their sender.
    peers: RwLock<FxHashMap<i32, Arc<Peer>>>,
    /// The right to read each ring, with the sender of its last message.
    request_reader: Mutex<Option<Arc<Peer>>>,
    reply_reader: Mutex<Option<Arc<Peer>>>,
}

impl Node {
    pub fn new() -> Result<Self> {
        let id = random()?;
        let pool = Pool::new(id);
        let mailbox = pool.allocate(size_of::<Mailbox>(), align_of::<Mailbox>())?;
        let location = mailbox.location();
        let node = Self {
            address: Address {
                id,
                mailbox: location,
                segment_base: mailbox.address() - location.offset,
                pid: std::process::id().into(),
            },
            pool,
            mailbox,
            peers: RwLock::default(),
            request_reader: Mutex::default(),
            reply_reader: Mutex::default(),
        };
        for ring in [&node.mailbox().requests, &node.mailbox().replies] {
            ring.salt(random()?);
        }
        Ok(node)
    }

    pub fn address(&self) -> Address {
        self.address
    }

    /// See [`Block`]. `alignment` must be a power of two.
    pub fn allocate(&self, bytes: usize, alignment: usize) -> Result<Block> {
        self.pool.allocate(bytes, alignment)
    }

    pub fn allocated_bytes(&self) -> usize {
        self.pool.live_bytes()
    }

    /// Maps another node, once. Each side must have done so before either calls the other.
    pub fn connect(&self, address: &Address) -> Result<Arc<Peer>> {
        let mut peers = self.peers.write();
        if let Some(peer) = peers.get(&address.number()).filter(|peer| peer.id() == address.id) {
            return Ok(peer.clone());
        }
        let peer = Arc::new(Peer::attach(address, &self.address)?);
        peers.insert(address.number(), peer.clone());
        Ok(peer)
    }

    /// That process, if it is a peer and [`Peer::probe_single_copy`] has succeeded.
    pub fn single_copy_peer(&self, id: ProcessId) -> Option<Arc<Peer>> {
        self.peers
            .read()
            .values()
            .find(|peer| peer.id() == id && peer.allows_single_copy())
            .cloned()
    }

    #[inline]
    pub(super) fn mailbox(&self) -> &Mailbox {
        // SAFETY: the block is the first of a new pool, so it began as zeros, and it lives as long
        // as `self`.
        unsafe { &*(self.mailbox.address() as *const Mailbox) }
    }

    /// Handles waiting messages on one of the program's own threads, and returns their number.
    #[inline]
    pub fn poll(&self, handler: &impl Handler) -> usize {
        if self.mailbox().attendance.visit().is_multiple_of(VISITS_PER_INSPECTION) {
            self.clear_wreckage();
        }
        if self.has_mail() { self.read_mail(handler) } else { 0 }
    }

    /// Counts as a poll, unless one has work to do.
    #[inline(always)]
    pub fn try_pass(&self) -> bool {
        let attendance = &self.mailbox().attendance;
        let is_idle = !self.has_mail()
            && !attendance.visits().wrapping_add(1).is_multiple_of(VISITS_PER_INSPECTION);
        if is_idle {
            attendance.visit();
        }
        is_idle
    }

    /// Removes a message that its sender died writing, which would block all behind it.
    #[cold]
    pub(super) fn clear_wreckage(&self) {
        let Mailbox { requests, replies, .. } = self.mailbox();
        for (ring, reader) in [(requests, &self.request_reader), (replies, &self.reply_reader)] {
            if let Some(_reading) = reader.try_lock() {
                // SAFETY: the reader's lock is held.
                unsafe { ring.skip_unfinished(super::has_ended) };
            }
        }
    }

    #[inline(always)]
    pub(super) fn has_mail(&self) -> bool {
        self.mailbox().requests.is_ready() || self.mailbox().replies.is_ready()
    }

    pub(super) fn read_mail(&self, handler: &impl Handler) -> usize {
        let mailbox = self.mailbox();
        let replies = self.drain(&mailbox.replies, &self.reply_reader, |peer, _, reply| {
            handler.on_reply(peer.id(), reply);
            true
        });
        let requests =
            self.drain(&mailbox.requests, &self.request_reader, |peer, envelope, request| {
                mailbox.attendance.set_serving(true);
                let serve = |reply: &mut [u8]| handler.serve(peer.id(), request, reply);
                let served = peer.try_reply(envelope.reply_length, serve);
                mailbox.attendance.set_serving(false);
                served
            });
        replies + requests
    }

    #[inline]
    fn drain(
        &self,
        ring: &Ring,
        reader: &Mutex<Option<Arc<Peer>>>,
        mut handle: impl FnMut(&Peer, Envelope, &[u8]) -> bool,
    ) -> usize {
        if !ring.is_ready() {
            return 0;
        }
        let Some(mut sender) = reader.try_lock() else {
            // The reader may be the helper, which shares this core.
            std::thread::yield_now();
            return 0;
        };
        let mut read = |envelope: Envelope, payload: &[u8]| {
            if sender.as_ref().is_none_or(|peer| peer.number() != envelope.sender) {
                *sender = self.peers.read().get(&envelope.sender).cloned();
            }
            handle(sender.as_ref().expect("peers connect before they call"), envelope, payload)
        };
        // SAFETY: the reader's lock is held.
        (0..BURST).take_while(|_| unsafe { ring.pop(&mut read) }).count()
    }
}
