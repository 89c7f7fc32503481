//! An open device: it makes connections, and leads completions and events to them.

use super::abi::*;
use super::bounce::{Pages, Pool};
use super::library::{Verbs, describe};
use super::memory::Domain;
use super::queue_pair::{DEPTH, MAX_INLINE, QueuePair};
use super::queues::Queues;
use super::send_queue::SendQueue;
use super::{Choice, Connection, Port};
use crate::{Error, Result};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

pub struct Device {
    /// By the number of their queue pair.
    connections: RwLock<FxHashMap<u32, Weak<Connection>>>,
    /// Held while completions are delivered, which keeps them in order.
    turn: Mutex<()>,
    /// Connections that failed while posting, until a poll announces it. Their callers go on to wait,
    /// and so to poll. Relaxed: the list has its lock.
    unannounced: Mutex<Vec<u32>>,
    has_unannounced: AtomicBool,
    /// Relaxed: it publishes nothing.
    had_traffic: AtomicBool,
    inline: usize,
    pool: Arc<Pool>,
    queues: Arc<Queues>,
}

impl Device {
    pub fn open(choice: &Choice) -> Result<Arc<Self>> {
        let verbs = Verbs::load()?;
        let domain = Domain::new(verbs, Port::choose(verbs, choice)?)?;
        let queues = Arc::new(Queues::new(domain.clone())?);
        // No query tells how much a device takes inline.
        let pair = QueuePair::new(&queues, MAX_INLINE)
            .or_else(|_| QueuePair::new(&queues, 32))
            .or_else(|_| QueuePair::new(&queues, 0))
            .map_err(Error::pinning("make a queue pair"))?;
        let device = Self {
            connections: RwLock::default(),
            turn: Mutex::default(),
            unannounced: Mutex::default(),
            has_unannounced: AtomicBool::new(false),
            had_traffic: AtomicBool::new(false),
            inline: pair.inline,
            pool: Pool::new(domain)?,
            queues,
        };
        rustix::io::ioctl_fionbio(device.async_events(), true)
            .map_err(Error::system("watch the device"))?;
        Ok(Arc::new(device))
    }

    pub fn domain(&self) -> &Arc<Domain> {
        &self.queues.domain
    }

    pub fn port(&self) -> &Port {
        &self.domain().port
    }

    pub fn largest_message(&self) -> usize {
        self.port().attributes.max_msg_sz as usize
    }

    pub fn has_connections(&self) -> bool {
        !self.connections.read().is_empty()
    }

    /// A connection whose queue pair is yet to be made ready.
    pub(crate) fn connection(
        self: &Arc<Self>,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> Result<Arc<Connection>> {
        // When a pair fails, each of its requests completes, signalled or not.
        let completions = (self.connections.read().len() + 1) * DEPTH;
        let pair = self
            .queues
            .reserve(completions)
            .and_then(|()| QueuePair::new(&self.queues, self.inline));
        let queue = SendQueue::new(
            pair.map_err(Error::pinning("make a queue pair"))?,
            Pages::new(self.pool.clone()),
        );
        let connection = Arc::new(Connection::new(self.clone(), queue, Box::new(on_change)));
        self.connections.write().insert(connection.number, Arc::downgrade(&connection));
        Ok(connection)
    }

    /// Its number may be another connection's by now.
    pub(super) fn forget(&self, connection: &Connection) {
        let mut connections = self.connections.write();
        if connections
            .get(&connection.number)
            .is_some_and(|known| std::ptr::eq(known.as_ptr(), connection))
        {
            connections.remove(&connection.number);
        }
    }

    #[inline]
    fn find(&self, number: u32) -> Option<Arc<Connection>> {
        self.connections.read().get(&number)?.upgrade()
    }

    fn all(&self) -> Vec<Arc<Connection>> {
        self.connections.read().values().filter_map(Weak::upgrade).collect()
    }

    #[cold]
    pub(super) fn report_failure(&self, number: u32) {
        let mut unannounced = self.unannounced.lock();
        if !unannounced.contains(&number) {
            unannounced.push(number);
        }
        self.has_unannounced.store(true, Relaxed);
    }

    /// Delivers some completions, and returns their number. It makes no system call.
    #[inline]
    pub fn poll(&self) -> usize {
        let Some(_turn) = self.turn.try_lock() else {
            // Whoever has the turn may share this core.
            std::thread::yield_now();
            return 0;
        };
        self.deliver()
    }

    fn deliver(&self) -> usize {
        if self.has_unannounced.load(Relaxed) && self.has_unannounced.swap(false, Relaxed) {
            let numbers = std::mem::take(&mut *self.unannounced.lock());
            numbers
                .into_iter()
                .filter_map(|number| self.find(number))
                .for_each(|failed| failed.fail(String::new()));
        }
        let mut room = [MaybeUninit::uninit(); 16];
        let outcome = self.queues.poll(&mut room).and_then(|completions| {
            completions.iter().try_for_each(|completion| self.deliver_one(completion))?;
            Ok(completions.len())
        });
        if !matches!(outcome, Ok(0)) {
            self.had_traffic.store(true, Relaxed);
        }
        outcome.inspect_err(|error| self.fail_all(error)).unwrap_or(0)
    }

    #[inline]
    fn deliver_one(&self, completion: &ibv_wc) -> std::io::Result<()> {
        let slot = self.queues.slot(completion.wr_id);
        match (self.find(completion.qp_num), completion.status, slot) {
            (None, ..) => {}
            (Some(connection), IBV_WC_SUCCESS, None) => connection.on_completion(completion.wr_id),
            (Some(connection), IBV_WC_SUCCESS, Some(slot)) => {
                // SAFETY: the device has written that much, and leaves the slot alone until it is posted.
                let data =
                    unsafe { std::slice::from_raw_parts(slot as _, completion.byte_len as usize) };
                connection.on_receive(data, u32::from_be(completion.imm_data));
            }
            (Some(connection), IBV_WC_RETRY_EXC_ERR, _) => {
                connection.fail("its RDMA device does not answer".into())
            }
            (Some(connection), status, _) => {
                connection.fail(describe(self.domain().verbs.ibv_wc_status_str, status));
            }
        }
        slot.map_or(Ok(()), |_| self.queues.post_receive(completion.wr_id))
    }

    fn fail_all(&self, cause: &dyn std::fmt::Display) {
        let cause = format!("{} has failed here: {cause}", self.port().device_name);
        self.all().iter().for_each(|connection| connection.fail(cause.clone()));
    }

    /// Delivers what has come so far, and then fails the connection.
    pub(crate) fn fail(&self, connection: &Connection, cause: String) {
        let _turn = self.turn.lock();
        // What a peer sent before it went is at the front, however much others send behind it.
        let mut budget = self.connections.read().len() * DEPTH + super::queues::SLOTS;
        while budget > 0
            && let delivered @ 1.. = self.deliver()
        {
            budget = budget.saturating_sub(delivered);
        }
        connection.fail(cause);
    }

    /// Has the next completion make [`Self::notifications`] readable. Returns false if some came first.
    pub(crate) fn arm(&self) -> bool {
        let _turn = self.turn.lock();
        if let Err(error) = self.queues.arm() {
            self.fail_all(&error);
        }
        self.deliver() == 0
    }

    /// Whether anything has completed since the last call.
    pub(crate) fn take_traffic(&self) -> bool {
        self.had_traffic.swap(false, Relaxed)
    }

    /// Makes every connection notice if its peer's device has gone. An idle one never would.
    pub(crate) fn ping_all(&self) {
        for connection in self.all() {
            if connection.is_ready()
                && let Err(error) = connection.signal(true)
            {
                self.fail(&connection, error.to_string());
            }
        }
    }

    pub(crate) fn notifications(&self) -> BorrowedFd<'_> {
        self.queues.notifications()
    }

    pub(crate) fn on_notification(&self) {
        self.queues.take_notification();
    }

    pub(crate) fn async_events(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps it open.
        unsafe { BorrowedFd::borrow_raw(self.port().context.async_fd) }
    }

    /// A port that goes down is left to the retries, since it may come back in time.
    pub(crate) fn on_async_event(&self) {
        let (verbs, mut event) = (self.domain().verbs, zeroed());
        // SAFETY: the context is open. An event's queue pair lives until it is acknowledged.
        let number = unsafe {
            if (verbs.ibv_get_async_event)(self.port().context.raw, &mut event) != 0 {
                return;
            }
            let is_of_pair = matches!(
                event.event_type,
                IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR
            );
            let number = is_of_pair.then(|| (*event.element).qp_num);
            (verbs.ibv_ack_async_event)(&mut event);
            number
        };
        let cause = describe(verbs.ibv_event_type_str, event.event_type);
        if let Some(connection) = number.and_then(|number| self.find(number)) {
            self.fail(&connection, cause);
        } else if matches!(
            event.event_type,
            IBV_EVENT_DEVICE_FATAL | IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR
        ) {
            let _turn = self.turn.lock();
            self.fail_all(&cause);
        }
    }
}
