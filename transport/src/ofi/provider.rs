//! Keeps the endpoint going: on the program's threads while they poll, and on a helper while not.

use super::choice::Demands;
use super::endpoint::Endpoint;
use super::link::{OfiLink, Shared};
use super::peer::{Contact, GRACE};
use super::stream::{Kind, Message};
use super::worker::{Event, Worker};
use crate::api::*;
use crate::helper::{Helper, SpinPolicy};
use crate::{Error, Result};
use ferry_cabi::stack::on_own_stack;
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How often the helper looks in while the program polls, or while the provider cannot wake it.
const NAP: Duration = Duration::from_millis(1);
/// A few round trips.
const LINGER: Duration = Duration::from_micros(50);
/// Also the longest sleep, since cxi may miss a wake-up.
const TICK: Duration = Duration::from_millis(50);

pub struct Ofi {
    id: ProcessId,
    helper: Option<Helper>,
    progress: Arc<Progress>,
    /// TCP, if the host has it. Only a peer's kernel can tell whether one that is silent is alive.
    pub sockets: Option<Box<dyn Provider>>,
    /// Whether that also serves the peers that are not on the fabric.
    pub offers_sockets: bool,
}

struct Progress {
    shared: Arc<Shared>,
    handler: Arc<dyn Handler>,
    /// Keeps the events in order. The worker's lock is free meanwhile, since a handler may send.
    delivery: Mutex<()>,
    /// Counts the program's polls. Relaxed: a stale count only costs time.
    polls: AtomicU32,
}

impl Ofi {
    /// A peer that cannot be reached for `timeout` is lost.
    pub fn start(
        id: ProcessId,
        demands: Demands,
        timeout: Duration,
        handler: Arc<dyn Handler>,
    ) -> Result<Self> {
        let endpoint = Arc::new(Endpoint::open(demands)?);
        let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let doorbell = doorbell.map_err(Error::system("create an event counter"))?;
        let (worker, (had_traffic, is_quiet, delivery, polls)) =
            (Mutex::new(Worker::new(endpoint.clone(), id, timeout)), Default::default());
        let shared = Arc::new(Shared { endpoint, worker, had_traffic, is_quiet, doorbell });
        let progress = Arc::new(Progress { shared: shared.clone(), handler, delivery, polls });
        let helper =
            Helper::start(c"ferry-ofi", move || shared.ring(), helper_round(progress.clone()))?;
        Ok(Self { id, helper: Some(helper), progress, sockets: None, offers_sockets: false })
    }

    /// Only the same provider understands its addresses.
    fn add_fabric(&self, others: Fabrics) -> Fabrics {
        let provider = &self.progress.shared.endpoint.offer().provider;
        others.with(Transport::Ofi, 1 + (rustc_hash::FxBuildHasher.hash_one(provider) % 255) as u8)
    }
}

impl Progress {
    /// Returns the number of completions.
    fn advance(&self) -> usize {
        let Some(_delivering) = self.delivery.try_lock() else {
            // That may be the helper, which shares this core.
            std::thread::yield_now();
            return 0;
        };
        on_own_stack(|| {
            let mut worker = self.shared.worker.lock();
            let completions = worker.advance();
            if completions > 0 {
                self.shared.had_traffic.store(true, Relaxed);
            }
            while let Some(event) = worker.events.pop_front() {
                drop(worker);
                self.handle(event);
                worker = self.shared.worker.lock();
            }
            completions
        })
    }

    fn handle(&self, event: Event) {
        match event {
            Event::Message(from, reply) if reply.kind == Kind::Reply => {
                self.handler.on_reply(from, &reply.bytes)
            }
            Event::Message(id, request) => {
                let mut reply = vec![0; request.reply_length];
                self.handler.serve(Sender { id, memory: None }, &request.bytes, &mut reply);
                self.shared.worker.lock().with_peer(id, |peer| {
                    if request.kind == Kind::Request && peer.loss.is_none() {
                        peer.stream.answer(&request, reply);
                    }
                });
            }
            Event::Unreached(contact, why) => {
                if contact.socket.as_ref().is_none_or(|it| it.probe_for_loss()) {
                    self.shared.worker.lock().lose(contact.id, why);
                }
            }
            Event::Lost(contact, why) => {
                _ = contact.failure.set(why);
                self.handler.on_lost(contact.id);
            }
        }
    }
}

/// Reads and writes of other processes need progress too, and give no completion here.
fn helper_round(progress: Arc<Progress>) -> impl FnMut(&dyn Fn() -> bool) {
    let (mut last_polls, mut spin_policy) = (0, SpinPolicy::new(LINGER));
    let (mut last_traffic, mut next_tick) = (Instant::now(), Instant::now());
    move |_must_stop| {
        let Progress { shared, handler, polls, .. } = &*progress;
        let (had_polls, now) =
            (std::mem::replace(&mut last_polls, polls.load(Relaxed)) != last_polls, Instant::now());
        if now >= next_tick {
            next_tick = now + TICK;
            handler.on_tick();
        }
        if shared.had_traffic.swap(false, Relaxed)
            || shared.worker.try_lock().is_none_or(|it| it.has_backlog())
        {
            last_traffic = now;
        }
        let (idle, wait_fd) = (now - last_traffic, shared.endpoint.wait_fd());
        let is_quiet = idle > TICK && wait_fd.is_some();
        shared.is_quiet.store(is_quiet, Relaxed);
        match wait_fd {
            _ if had_polls && !is_quiet => return std::thread::sleep(NAP),
            None => std::thread::sleep((idle / 8).clamp(LINGER, NAP)),
            Some(fd) if shared.endpoint.may_sleep() => {
                let mut fds =
                    [PollFd::new(&fd, PollFlags::IN), PollFd::new(&shared.doorbell, PollFlags::IN)];
                let longest = Timespec::try_from(if is_quiet { TICK } else { NAP }).ok();
                if poll(&mut fds, longest.as_ref()).is_ok_and(|ready| ready > 0) {
                    last_traffic = Instant::now();
                    shared.is_quiet.store(false, Relaxed);
                }
                if !fds[1].revents().is_empty() {
                    _ = rustix::io::read(&shared.doorbell, &mut [0; 8]);
                }
            }
            Some(_) => {}
        }
        spin_policy.work(|| polls.load(Relaxed) == last_polls, || progress.advance());
    }
}

impl Provider for Ofi {
    fn address(&self) -> Address {
        let mut address =
            self.sockets.as_ref().map_or(Address::new(self.id, ()), |it| it.address());
        let others = if self.offers_sockets { address.fabrics } else { Fabrics::default() };
        (address.fabrics, address.layer) =
            (self.add_fabric(others), self.progress.shared.endpoint.name);
        address
    }

    fn connect(&self, address: &Address, is_same_host: bool) -> Result<Arc<dyn Link>> {
        let socket =
            self.sockets.as_ref().map(|it| it.connect(address, is_same_host)).transpose()?;
        if let Some(socket) =
            socket.clone().filter(|_| self.add_fabric(address.fabrics) != address.fabrics)
        {
            return Ok(socket);
        }
        let (shared, (is_reached, failure)) = (self.progress.shared.clone(), Default::default());
        let new = || {
            Arc::new(Contact { id: address.id, name: address.layer, socket, is_reached, failure })
        };
        let contact = shared.worker.lock().contacts.entry(address.id).or_insert_with(new).clone();
        Ok(Arc::new(OfiLink { shared, contact }))
    }

    unsafe fn export(&self, bytes: Range<usize>, _: bool) -> Result<Registration> {
        // SAFETY: the caller lets other processes use the bytes while the result lives.
        unsafe { crate::memory::registration::export(&*self.progress.shared.endpoint, bytes) }
    }

    fn notify(&self, caller: ProcessId, request: &[u8]) -> bool {
        self.progress.shared.work(|worker| {
            let is_used = worker.peers.get(&caller).is_some_and(|peer| peer.loss.is_none());
            let push = || {
                worker.with_peer(caller, |peer| {
                    peer.stream.push(Message::new(Kind::Notice, request.into()))
                })
            };
            is_used.then(push).is_some()
        }) || self.sockets.as_ref().is_some_and(|it| it.notify(caller, request))
    }

    fn poll(&self) -> usize {
        let Progress { shared, polls, .. } = &*self.progress;
        let of_sockets = self.sockets.as_ref().map_or(0, |it| it.poll());
        if shared.is_quiet.load(Relaxed) {
            return of_sockets;
        }
        polls.store(polls.load(Relaxed).wrapping_add(1), Relaxed);
        of_sockets + self.progress.advance()
    }

    fn forget_ended(&self, forget: &dyn Fn(&[ProcessId])) {
        let worker = &self.progress.shared.worker;
        let ended = Vec::from_iter(
            worker.lock().contacts.values().filter(|it| it.failure.get().is_some()).map(|it| it.id),
        );
        forget(&ended);
        worker.lock().forget_unused();
        self.sockets.as_ref().inspect(|it| it.forget_ended(forget));
    }

    fn rma_domain(&self) -> Result<&dyn RmaDomain, &str> {
        Ok(&*self.progress.shared.endpoint)
    }

    fn device_name(&self, transport: Transport) -> Option<String> {
        let offer = self.progress.shared.endpoint.offer();
        (transport == Transport::Ofi)
            .then(|| format!("{} of libfabric's {}", offer.domain, offer.provider))
    }
}

impl Drop for Ofi {
    /// Closing the endpoint drops what is on its way, so each peer first has to answer a goodbye.
    fn drop(&mut self) {
        self.helper = None;
        let (worker, deadline) = (&self.progress.shared.worker, Instant::now() + GRACE);
        let mut awaited = Vec::from_iter(worker.lock().peers.keys().copied());
        while !awaited.is_empty() && Instant::now() < deadline {
            awaited.retain(|&id| {
                let is_over = worker.lock().with_peer(id, |peer| {
                    if peer.loss.is_none()
                        && (peer.stream.has_called() || peer.contact.is_reached.load(Relaxed))
                    {
                        peer.say_goodbye();
                    }
                    !peer.has_said_goodbye || (peer.loss.is_some() && peer.is_idle())
                });
                is_over == Some(false)
            });
            if self.progress.advance() == 0 {
                std::thread::sleep(LINGER);
            }
        }
    }
}
