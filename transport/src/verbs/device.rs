//! An open device: it makes connections, and delivers completions and events to them.

use super::abi::*;
use super::bounce::{Pages, Pool};
use super::config::Config;
use super::connection::{Connection, ConnectionTable};
use super::library::{Verbs, describe};
use super::memory::Domain;
use super::port::Port;
use super::queue_pair::{DEPTH, MAX_INLINE, QueuePair};
use super::queues::{Queues, SLOTS};
use super::send_queue::SendQueue;
use crate::connect::{CompletionQueue, READ, Reactor};
use crate::stream::{EventToken, Source};
use crate::{Error, Result};
use parking_lot::Mutex;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Device {
    connections: Arc<ConnectionTable>,
    /// Held while completions are delivered, which keeps them in order.
    delivery: Mutex<()>,
    /// Relaxed: it publishes nothing.
    had_traffic: AtomicBool,
    inline: usize,
    pool: Arc<Pool>,
    queues: Arc<Queues>,
}

impl Device {
    pub fn open(config: &Config) -> Result<Arc<Self>> {
        let verbs = Verbs::load()?;
        let domain = Domain::new(verbs, Port::choose(verbs, config)?, config.clone())?;
        let queues = Arc::new(Queues::new(domain.clone())?);
        // No query tells how much a device takes inline.
        let pair = QueuePair::new(&queues, MAX_INLINE)
            .or_else(|_| QueuePair::new(&queues, 32))
            .or_else(|_| QueuePair::new(&queues, 0))
            .map_err(Error::pinning("make a queue pair"))?;
        let device = Self {
            connections: Arc::default(),
            delivery: Mutex::default(),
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

    /// A connection whose queue pair is yet to be made ready. Its events carry `token`.
    pub fn connection(&self, reactor: &Reactor, token: u64) -> io::Result<Arc<Connection>> {
        // When a pair fails, each of its requests completes, signalled or not.
        let completions = (self.connections.count() + 1) * DEPTH;
        let pair = self
            .queues
            .reserve(completions)
            .and_then(|()| QueuePair::new(&self.queues, self.inline));
        let pair = pair.map_err(Error::pinning("make a queue pair")).map_err(io::Error::other)?;
        let (queue, events) =
            (SendQueue::new(pair, Pages::new(self.pool.clone())), reactor.events.clone());
        let on_change = Box::new(move || events.deliver(token));
        Ok(Connection::new(self.domain().clone(), &self.connections, queue, on_change))
    }

    fn deliver(&self) -> usize {
        self.connections.announce_failures();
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

    fn deliver_one(&self, completion: &ibv_wc) -> io::Result<()> {
        let slot = self.queues.slot(completion.wr_id);
        match (self.connections.find(completion.qp_num), completion.status, slot) {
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
        self.connections.all().iter().for_each(|connection| connection.fail(cause.clone()));
    }

    /// Delivers what has come so far, and then fails the connection.
    pub(crate) fn fail(&self, connection: &Connection, cause: String) {
        let _delivering = self.delivery.lock();
        // What a peer sent before it went is at the front, however much others send behind it.
        let mut budget = self.connections.count() * DEPTH + SLOTS;
        while budget > 0
            && let delivered @ 1.. = self.deliver()
        {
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
        if let Some(connection) = number.and_then(|number| self.connections.find(number)) {
            self.fail(&connection, cause);
        } else if matches!(
            event.event_type,
            IBV_EVENT_DEVICE_FATAL | IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR
        ) {
            let _delivering = self.delivery.lock();
            self.fail_all(&cause);
        }
    }
}

impl CompletionQueue for Device {
    fn watch(self: Arc<Self>, reactor: &Reactor) -> io::Result<Vec<EventToken>> {
        let watch = |descriptor: BorrowedFd, on_event| {
            let token = reactor.events.reserve();
            reactor.events.register(token.number(), Arc::new(DeviceEvents(self.clone(), on_event)));
            reactor.add(descriptor, token.number(), READ).map(|()| token)
        };
        Ok(vec![
            watch(self.queues.notifications(), |device| device.queues.take_notification())?,
            watch(self.async_events(), Self::on_async_event)?,
        ])
    }

    fn poll(&self) -> usize {
        let Some(_delivering) = self.delivery.try_lock() else {
            // The thread that is delivering may share this core.
            std::thread::yield_now();
            return 0;
        };
        self.deliver()
    }

    fn has_connections(&self) -> bool {
        self.connections.count() > 0
    }

    fn arm(&self) -> bool {
        let _delivering = self.delivery.lock();
        if let Err(error) = self.queues.arm() {
            self.fail_all(&error);
        }
        self.deliver() == 0
    }

    fn take_traffic(&self) -> bool {
        self.had_traffic.swap(false, Relaxed)
    }

    fn ping_all(&self) {
        for connection in self.connections.all() {
            if connection.is_ready()
                && let Err(error) = connection.signal(true)
            {
                self.fail(&connection, error.to_string());
            }
        }
    }
}

struct DeviceEvents(Arc<Device>, fn(&Device));

impl Source for DeviceEvents {
    fn on_event(&self) {
        self.1(&self.0);
    }
}
