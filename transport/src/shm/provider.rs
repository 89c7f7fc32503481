//! This process's end of the shared-memory transport.

use super::deferred::Deferred;
use super::link::{SHORT, ShmLink};
use super::mailbox::{Mailbox, ShmAddress};
use super::records::SharedRing;
use super::ring::{Envelope, Holes};
use super::xpmem::Segment;
use crate::api::{Address, Handler, Link, ProcessId, Provider, Registration, RmaDomain, Sender};
use crate::helper::SpinPolicy;
use crate::memory::heap::{Block, Fit, Heap, Purpose};
use crate::memory::{self, Location};
use crate::{Helper, Result, random};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::time::Duration;

/// The most messages that one poll takes from a ring, so that a flood cannot keep its caller.
const BURST: usize = 64;

const POLLS_PER_INSPECTION: u32 = 4096;
/// How long the helper goes on polling: about what a sleep and a wake-up cost.
const LINGER: Duration = Duration::from_micros(20);

pub struct Shm {
    address: ShmAddress,
    heap: Arc<Heap>,
    mailbox: Block,
    handler: Arc<dyn Handler>,
    /// Whether peers may map the shared memory that the program gives to a window.
    pub exports_shared_blocks: bool,
    /// The error tells the user why there is none.
    xpmem: Result<Segment, String>,
    /// By [`ShmAddress::number`], which is how envelopes name their sender.
    peers: RwLock<FxHashMap<i32, Arc<ShmLink>>>,
    /// Of the requests, and of the replies.
    readers: [Mutex<Reader>; 2],
}

const REQUESTS: usize = 0;
const REPLIES: usize = 1;

/// The right to read a ring.
#[derive(Default)]
struct Reader {
    /// Of the last message.
    sender: Option<Arc<ShmLink>>,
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

impl Shm {
    /// The heap must serve no other provider.
    pub fn new(
        heap: Arc<Heap>,
        allows_single_copy: bool,
        handler: Arc<dyn Handler>,
    ) -> Result<Self> {
        let id = random()?;
        let (bytes, alignment) = (size_of::<Mailbox>(), align_of::<Mailbox>());
        let mailbox = heap.allocate(bytes, alignment, Purpose::Control, Fit::Roomy)?;
        let shm = Self {
            address: ShmAddress {
                id,
                mailbox: mailbox.location(),
                mailbox_address: mailbox.address(),
                pid: std::process::id() as i32,
                allows_single_copy: allows_single_copy.into(),
                ipc_namespace: memory::ipc_namespace(),
                xpmem_segment: 0,
            },
            exports_shared_blocks: true,
            xpmem: Err(String::new()),
            heap,
            mailbox,
            handler,
            peers: RwLock::default(),
            readers: Default::default(),
        };
        // Relaxed: see `Presence`.
        shm.mailbox().presence.owner.store(id, Ordering::Relaxed);
        for ring in [&shm.mailbox().requests, &shm.mailbox().replies] {
            ring.salt(random()?);
        }
        Ok(shm)
    }

    /// Lets peers map this process's private memory, and it theirs, unless the error says why not.
    pub fn start_xpmem(&mut self, is_allowed: Result<(), &str>) {
        self.xpmem = is_allowed.map_err(String::from).and_then(|()| Segment::new());
        self.address.xpmem_segment = self.xpmem.as_ref().map_or(0, |it| it.id);
    }

    fn mailbox(&self) -> &Mailbox {
        // SAFETY: the block began as zeros, and it lives as long as `self`.
        unsafe { &*(self.mailbox.address() as *const Mailbox) }
    }

    fn ring(&self, index: usize) -> &SharedRing {
        [&self.mailbox().requests, &self.mailbox().replies][index]
    }

    /// A message whose sender is stopped or dead in the middle of it would block all behind it.
    #[cold]
    fn pass_over_stopped_writers(&self) {
        for index in [REQUESTS, REPLIES] {
            if let Some(mut reader) = self.readers[index].try_lock() {
                // SAFETY: the reader's lock is held.
                unsafe { reader.holes.pass_over(self.ring(index), memory::has_ended) };
                self.mailbox().poll_state.set_leftovers(index, reader.has_leftovers());
            }
        }
    }

    #[inline(always)]
    fn has_messages(&self) -> bool {
        self.mailbox().requests.is_ready() || self.mailbox().replies.is_ready()
    }

    fn handle_messages(&self) -> usize {
        let (poll_state, handler) = (&self.mailbox().poll_state, &*self.handler);
        let serve = |peer: &ShmLink, length: u16, request: &[u8], held: &mut Vec<u8>| {
            poll_state.is_serving.store(true, Relaxed);
            let from = Sender { id: peer.id(), memory: peer.single_copy().ok() };
            let served = try_serve(peer, length, held, |reply| handler.serve(from, request, reply));
            poll_state.is_serving.store(false, Relaxed);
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
            let handle = |peer: &Arc<ShmLink>, length: u16, request: &[u8]| {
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
        sender: &mut Option<Arc<ShmLink>>,
        holes: &mut Holes,
        mut handle: impl FnMut(&Arc<ShmLink>, u16, &[u8]) -> bool,
    ) -> usize {
        let mut read = |envelope: Envelope, payload: &[u8]| {
            if sender.as_ref().is_none_or(|peer| peer.address.number() != envelope.sender) {
                *sender = self.peers.read().get(&envelope.sender).cloned();
            }
            // Peers connect before they call, so an unknown sender has ended since.
            sender.as_ref().is_none_or(|peer| handle(peer, envelope.reply_length, payload))
        };
        // SAFETY: the holes are borrowed from under the reader's lock.
        (0..BURST).take_while(|_| unsafe { self.ring(index).pop(holes, &mut read) }).count()
    }
}

impl Provider for Shm {
    fn address(&self) -> Address {
        Address::new(self.address.id, self.address)
    }

    fn connect(&self, address: &Address, _: bool) -> Result<Arc<dyn Link>> {
        let (address, mut peers) =
            (ShmAddress { id: address.id, ..address.opaque() }, self.peers.write());
        if let Some(peer) = peers.get(&address.number()).filter(|peer| peer.id() == address.id) {
            return Ok(peer.clone());
        }
        let xpmem = self.xpmem.as_ref().map(drop).map_err(String::as_str);
        let peer =
            Arc::new(ShmLink::attach(&address, &self.address, xpmem, self.heap.reserve.clone())?);
        peers.insert(address.number(), peer.clone());
        self.heap.reserve.peers.store(peers.len(), Ordering::Relaxed);
        Ok(peer)
    }

    unsafe fn export(&self, bytes: Range<usize>, is_programs: bool) -> Result<Registration> {
        let location = match is_programs {
            true if self.exports_shared_blocks => Location::of_intact(bytes.clone()),
            true => Location::default(),
            false => Location::of(bytes.clone()),
        };
        Ok(Registration::of_key(match &self.xpmem {
            Ok(segment) if is_programs && !location.is_shared() && !bytes.is_empty() => {
                segment.export(bytes)
            }
            _ => zerocopy::transmute!(location),
        }))
    }

    fn poll(&self) -> usize {
        let poll_state = &self.mailbox().poll_state;
        if poll_state.count_poll() % POLLS_PER_INSPECTION == 0 {
            self.pass_over_stopped_writers();
        }
        let has_work = self.has_messages() || poll_state.has_leftovers();
        if has_work { self.handle_messages() } else { 0 }
    }

    fn try_idle_poll(&self) -> bool {
        let poll_state = &self.mailbox().poll_state;
        let is_idle = !self.has_messages()
            && !poll_state.has_leftovers()
            && poll_state.polls().wrapping_add(1) % POLLS_PER_INSPECTION != 0;
        if is_idle {
            poll_state.count_poll();
        }
        is_idle
    }

    /// It sleeps until a peer rings the doorbell.
    fn start_helper(self: Arc<Self>) -> Result<Option<Helper>> {
        let (mut spin_policy, sleeper) = (SpinPolicy::new(LINGER), self.clone());
        let round = move |must_stop: &dyn Fn() -> bool| {
            let mailbox = self.mailbox();
            let (polls, has_departure) =
                (mailbox.poll_state.polls(), &mailbox.presence.has_departure);
            // Relaxed, twice: the doorbell orders it.
            let has_work = || must_stop() || self.has_messages() || has_departure.load(Relaxed);
            mailbox.doorbell.sleep_unless(has_work);
            if has_departure.swap(false, Relaxed) {
                self.handler.on_departure();
            }
            self.pass_over_stopped_writers();
            let serve = || {
                let served = self.handle_messages();
                if served == 0 && self.has_messages() {
                    // A caller has to make room for its reply first, or be found stopped.
                    std::thread::yield_now();
                }
                served
            };
            spin_policy.work(|| mailbox.poll_state.polls() == polls, serve);
        };
        Helper::start(c"ferry-shm", move || sleeper.mailbox().doorbell.ring(), round).map(Some)
    }

    fn forget_ended(&self, forget: &dyn Fn(&[ProcessId])) {
        let ended = Vec::from_iter(
            self.peers.read().values().filter(|it| it.has_ended()).map(|it| it.id()),
        );
        forget(&ended);
        for mut reader in self.readers.iter().map(Mutex::lock) {
            reader.sender.take_if(|sender| ended.contains(&sender.id()));
            reader.deferred.forget(&ended);
        }
        let mut peers = self.peers.write();
        peers.retain(|_, peer| Arc::strong_count(peer) > 1 || !ended.contains(&peer.id()));
        self.heap.reserve.peers.store(peers.len(), Ordering::Relaxed);
    }

    fn drop_reserve(&self) {
        self.peers.read().values().for_each(|peer| peer.trim(false));
    }

    fn rma_domain(&self) -> Result<&dyn RmaDomain, &str> {
        Err("shared memory needs none")
    }
}

/// Returns false if the caller has no room for the reply. A short one then stays in `held`.
#[inline(always)]
fn try_serve(
    peer: &ShmLink,
    length: u16,
    held: &mut Vec<u8>,
    serve: impl FnOnce(&mut [u8]),
) -> bool {
    if usize::from(length) > SHORT {
        return peer.try_reply(length, serve);
    }
    if held.is_empty() {
        held.resize(length.into(), 0);
        serve(held);
    }
    let is_sent = length == 0 || peer.try_short_reply(held);
    if is_sent {
        held.clear();
    }
    is_sent
}

impl Drop for Shm {
    fn drop(&mut self) {
        // Relaxed: see `Presence`.
        self.mailbox().presence.owner.store(0, Ordering::Relaxed);
        self.peers.get_mut().values().for_each(|peer| peer.announce_departure());
    }
}
