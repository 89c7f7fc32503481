//! An open device: it makes connections, and delivers completions and events to them.

use super::cm_channel::CmChannel;
use super::config::Config;
use super::connection::{Connection, ConnectionTable};
use super::library::abi::*;
use super::library::{Verbs, describe};
use super::memory::Domain;
use super::memory::bounce::BouncePool;
use super::memory::reserve::LockedReserve;
use super::port::Port;
use super::port::sizes::{self, SLOT_BYTES};
use super::port::topology;
use super::queues::completions::Completions;
use super::queues::pair::{MAX_INLINE, QueuePair};
use super::queues::receives::{SharedReceives, is_receive};
use super::queues::sends::SendQueue;
use crate::connect::{CompletionQueue, Reactor};
use crate::locality::Locality;
use crate::stream::EventToken;
use crate::{Error, Result};
use ferry_cabi::stack::OwnStack;
use parking_lot::Mutex;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

/// No query tells how much a device takes inline, and some refuse to grant less than is asked.
const INLINE_WISHES: [usize; 4] = [MAX_INLINE, 96, 32, 0];

const FAIL_A_PAIR: [i32; 3] = [IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR];
const FAIL_ALL: [i32; 3] = [IBV_EVENT_DEVICE_FATAL, IBV_EVENT_CQ_ERR, IBV_EVENT_SRQ_ERR];

pub struct Device {
    connections: Arc<ConnectionTable>,
    /// What each peer may have under way. Held while a connection is added or removed.
    window: Mutex<u32>,
    /// Held while completions are delivered, which keeps them in order.
    delivery: Mutex<OwnStack>,
    /// Relaxed: it publishes nothing.
    had_traffic: AtomicBool,
    /// The reactor keeps it.
    cm_channel: OnceLock<Weak<CmChannel>>,
    inline_wish: usize,
    pub reserve: LockedReserve,
    pool: Arc<BouncePool>,
    pub receives: Option<Arc<SharedReceives>>,
    completions: Completions,
    pub domain: Arc<Domain>,
}

impl Device {
    /// On the best port that works. If none does, the error is that of the best.
    pub fn open(config: &Config) -> Result<Arc<Self>> {
        let (verbs, place) = (Verbs::load()?, Locality::of_this_process());
        let mut ports = Port::all(verbs, config)?;
        verbs.protect_from_fork()?;
        topology::sort(&place, &mut ports, Port::candidate);
        let open =
            |port| Self::open_in(Domain::new(verbs, port, config.clone())?, place.local_rank);
        first_success(ports.into_iter().map(open))
    }

    fn open_in(domain: Arc<Domain>, local_rank: usize) -> Result<Arc<Self>> {
        let completions =
            Completions::new(&domain, local_rank).map_err(Error::system("watch the device"))?;
        let receives = SharedReceives::new(&domain)?;
        let try_wish =
            |wish| QueuePair::new(&domain, &completions, receives.as_ref(), wish).map(|_| wish);
        let own_slots = if receives.is_some() { 0 } else { domain.sizes.own_slots };
        let device = Self {
            connections: Arc::default(),
            window: Mutex::default(),
            delivery: Mutex::default(),
            had_traffic: AtomicBool::new(false),
            cm_channel: OnceLock::new(),
            inline_wish: first_success(INLINE_WISHES.into_iter().map(try_wish))?,
            reserve: LockedReserve::new(&domain, own_slots * SLOT_BYTES),
            pool: BouncePool::new(&domain)?,
            receives,
            completions,
            domain,
        };
        rustix::io::ioctl_fionbio(device.async_events(), true)
            .map_err(Error::system("watch the device"))?;
        Ok(Arc::new(device))
    }

    pub fn port(&self) -> &Port {
        &self.domain.port
    }

    /// `None` on a host without rdma_cm.
    pub fn cm_channel(&self) -> Option<Arc<CmChannel>> {
        self.cm_channel.get()?.upgrade()
    }

    /// A connection whose queue pair is yet to be made ready.
    pub fn connection(&self) -> io::Result<Arc<Connection>> {
        let Self { domain, completions, receives, .. } = self;
        let create = || QueuePair::new(domain, completions, receives.as_ref(), self.inline_wish);
        let pair = self.reserve.spend(create).map_err(io::Error::other)?;
        let mut window = self.window.lock();
        self.share_slots(&mut window, self.connections.count() + 1);
        let own = if receives.is_some() { *window } else { sizes::window(pair.slots().count, 1) };
        Ok(Connection::new(&self.connections, SendQueue::new(pair, self.pool.clone()), own))
    }

    /// Frees its queue pair, and lets others have its bounce pages and its share of the slots.
    pub fn destroy(&self, connection: &Connection) {
        let _delivering = self.delivery.lock();
        connection.destroy();
        self.share_slots(&mut self.window.lock(), self.connections.count());
        self.announce_pages();
    }

    fn share_slots(&self, window: &mut u32, connections: usize) {
        let Some(receives) = &self.receives else { return };
        let share = sizes::window(receives.slots.count, connections);
        if std::mem::replace(window, share) != share {
            self.connections.all().iter().for_each(|connection| connection.set_window(share));
        }
    }

    fn deliver(&self) -> usize {
        self.connections.announce_failures();
        let outcome = self.completions.poll(|completion| self.deliver_one(completion));
        if !matches!(outcome, Ok(0)) {
            self.had_traffic.store(true, Relaxed);
            self.announce_pages();
        }
        outcome.inspect_err(|error| self.fail_all(error)).unwrap_or(0)
    }

    fn announce_pages(&self) {
        while let Some(number) = self.pool.take_waiting() {
            self.connections.find(number).inspect(|connection| connection.announce(None));
        }
    }

    fn deliver_one(&self, completion: &ibv_wc) -> io::Result<()> {
        let &ibv_wc { wr_id: id, status, byte_len, imm_data, .. } = completion;
        match (self.connections.find(completion.qp_num), status) {
            (None, _) => {}
            (Some(connection), IBV_WC_SUCCESS) if is_receive(id) => {
                connection.on_receive(id, byte_len as usize, u32::from_be(imm_data))
            }
            (Some(connection), IBV_WC_SUCCESS) => connection.on_completion(id),
            (Some(connection), IBV_WC_RETRY_EXC_ERR) => {
                connection.fail("its RDMA device does not answer".into())
            }
            (Some(connection), _) => {
                connection.fail(describe(self.domain.verbs.ibv_wc_status_str, status));
            }
        }
        self.receives.as_ref().filter(|_| is_receive(id)).map_or(Ok(()), |shared| shared.post(id))
    }

    fn fail_all(&self, cause: &dyn std::fmt::Display) {
        let cause = format!("{} has failed here: {cause}", self.port().device_name);
        self.connections.all().iter().for_each(|connection| connection.fail(cause.clone()));
    }

    /// Delivers what has come so far, and then fails the connection.
    pub fn fail(&self, connection: &Connection, cause: String) {
        let _delivering = self.delivery.lock();
        // What a peer sent before it went is at the front, however much others send behind it.
        let sizes = self.domain.sizes;
        let mut budget =
            self.connections.count() * (sizes.depth + sizes.own_slots) + sizes.shared_slots;
        while budget > 0 {
            let delivered @ 1.. = self.deliver() else { break };
            budget = budget.saturating_sub(delivered);
        }
        connection.fail(cause);
    }

    fn async_events(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps it open.
        unsafe { BorrowedFd::borrow_raw(self.port().context.async_fd) }
    }

    /// A port that goes down is left to the retries, since it may come back in time.
    fn on_async_event(&self) {
        let (verbs, mut event) = (self.domain.verbs, zeroed());
        // SAFETY: the context is open. An event's queue pair lives until it is acknowledged.
        let number = unsafe {
            if (verbs.ibv_get_async_event)(self.port().context.raw, &mut event) != 0 {
                return;
            }
            let number = FAIL_A_PAIR.contains(&event.event_type).then(|| (*event.element).qp_num);
            (verbs.ibv_ack_async_event)(&mut event);
            number
        };
        let cause = describe(verbs.ibv_event_type_str, event.event_type);
        if let Some(connection) = number.and_then(|number| self.connections.find(number)) {
            self.fail(&connection, cause);
        } else if FAIL_ALL.contains(&event.event_type) {
            let _delivering = self.delivery.lock();
            self.fail_all(&cause);
        }
    }
}

impl CompletionQueue for Device {
    fn watch(self: Arc<Self>, reactor: &Reactor) -> io::Result<Vec<EventToken>> {
        let (first, second) = (self.clone(), self.clone());
        let mut tokens = vec![
            reactor.watch(self.completions.notifications(), move || {
                first.completions.take_notification()
            })?,
            reactor.watch(self.async_events(), move || second.on_async_event())?,
        ];
        if let Ok((channel, token)) = CmChannel::open(reactor) {
            self.cm_channel.get_or_init(|| Arc::downgrade(&channel));
            tokens.push(token);
        }
        Ok(tokens)
    }

    fn poll(&self) -> usize {
        let Some(mut stack) = self.delivery.try_lock() else {
            // The thread that is delivering may share this core.
            std::thread::yield_now();
            return 0;
        };
        stack.run(|| self.deliver())
    }

    fn has_connections(&self) -> bool {
        self.connections.count() > 0
    }

    fn arm(&self) -> bool {
        let _delivering = self.delivery.lock();
        if let Err(error) = self.completions.arm() {
            self.fail_all(&error);
        }
        self.deliver() == 0
    }

    fn take_traffic(&self) -> bool {
        self.had_traffic.swap(false, Relaxed)
    }

    fn ping_all(&self) {
        for connection in self.connections.all() {
            if let Some(Err(error)) = connection.is_ready().then(|| connection.ping()) {
                self.fail(&connection, error.to_string());
            }
        }
    }
}

/// Or else the first error. There must be an attempt.
fn first_success<T>(mut attempts: impl Iterator<Item = Result<T>>) -> Result<T> {
    let first = attempts.next().expect("there is an attempt");
    first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))
}
