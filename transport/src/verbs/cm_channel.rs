//! The one rdma_cm event channel of a device. It sorts the events by identifier.

use super::library::abi::*;
use super::library::{Owned, RdmaCm, checked, describe};
use crate::connect::Reactor;
use crate::stream::{EventTable, EventToken};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{io, ptr};

/// How many events one turn takes, so that a crowd of callers does not starve the others.
const EVENTS_IN_TURN: usize = 64;

pub struct CmChannel {
    inboxes: Mutex<FxHashMap<usize, Inbox>>,
    events: Arc<EventTable>,
    pub raw: Owned<rdma_event_channel, ()>,
    pub cm: &'static RdmaCm,
}

pub type OnFailure = Arc<dyn Fn(String) + Send + Sync>;

/// The events of one identifier.
#[derive(Default)]
pub struct Inbox {
    events: VecDeque<Result<Event, String>>,
    /// Announces each.
    pub token: Option<u64>,
    /// Told first of one that ends the attempt or the connection.
    pub on_failure: Option<OnFailure>,
}

pub enum Event {
    AddressResolved,
    RouteResolved,
    /// For a listener: a new identifier, and the caller's private data.
    Request(Id, Vec<u8>),
    /// The listener's private data.
    Response(Vec<u8>),
}

/// An identifier with an inbox. Destroying it refuses its caller, or disconnects.
pub struct Id {
    pub raw: Owned<rdma_cm_id>,
    pub channel: Arc<CmChannel>,
}

impl Id {
    /// # Safety
    /// `raw` must be a new identifier of the channel.
    pub unsafe fn adopt(channel: &Arc<CmChannel>, raw: *mut rdma_cm_id) -> io::Result<Self> {
        // SAFETY: the identifier is new, and this call destroys such a one.
        let raw = unsafe { Owned::new(raw, channel.cm.rdma_destroy_id)? };
        channel.inboxes.lock().insert(raw.raw as usize, Inbox::default());
        Ok(Self { raw, channel: channel.clone() })
    }

    pub fn with_inbox<T>(&self, work: impl FnOnce(&mut Inbox) -> T) -> T {
        work(self.channel.inboxes.lock().get_mut(&(self.raw.raw as usize)).expect("see `adopt`"))
    }

    /// The next event that calls for something. One that ends the attempt or the connection is an error.
    pub fn next_event(&self) -> io::Result<Option<Event>> {
        self.with_inbox(|inbox| inbox.events.pop_front()).transpose().map_err(io::Error::other)
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // The inbox may hold identifiers, so it is dropped after the table is unlocked.
        let inbox = self.channel.inboxes.lock().remove(&(self.raw.raw as usize));
        drop(inbox);
    }
}

impl CmChannel {
    /// Its events are delivered for as long as the token lives.
    pub fn open(reactor: &Reactor) -> io::Result<(Arc<Self>, EventToken)> {
        let cm = RdmaCm::load().map_err(io::Error::other)?;
        // SAFETY: the channel is new, and keeps its descriptor open.
        let (raw, descriptor) = unsafe {
            let raw = Owned::new((cm.rdma_create_event_channel)(), cm.rdma_destroy_event_channel)?;
            let descriptor = BorrowedFd::borrow_raw(raw.fd);
            (raw, descriptor)
        };
        rustix::io::ioctl_fionbio(descriptor, true)?;
        let channel =
            Arc::new(Self { inboxes: Mutex::default(), events: reactor.events.clone(), raw, cm });
        let own = channel.clone();
        let on_event = move || _ = (0..EVENTS_IN_TURN).all(|_| own.deliver_one());
        Ok((channel, reactor.watch(descriptor, on_event)?))
    }

    /// Returns whether there was an event.
    fn deliver_one(self: &Arc<Self>) -> bool {
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is live.
        if checked(unsafe { (self.cm.rdma_get_cm_event)(self.raw.raw, &mut raw) }).is_err() {
            return false;
        }
        // SAFETY: the event is valid until it is acknowledged. Destroying its identifier waits for
        // that, so no other has the same address meanwhile.
        let (owner, mut event) = unsafe { self.interpret(&*raw) };
        let failure = event.as_ref().and_then(|event| event.as_ref().err().cloned());
        let mut inboxes = self.inboxes.lock();
        let inbox = inboxes.get_mut(&(owner as usize)).filter(|_| event.is_some());
        let (token, on_failure) = inbox.map_or((None, None), |inbox| {
            inbox.events.extend(event.take());
            (inbox.token, inbox.on_failure.clone())
        });
        drop(inboxes);
        // SAFETY: nothing refers to it any more. A request that nobody took is dropped after this.
        unsafe { (self.cm.rdma_ack_cm_event)(raw) };
        if let Some((on_failure, cause)) = on_failure.zip(failure) {
            on_failure(cause);
        }
        token.inspect(|&token| self.events.deliver(token));
        true
    }

    /// Returns whose event it is, and what it means unless it calls for nothing.
    ///
    /// # Safety
    /// It must be unacknowledged, and be passed here once.
    unsafe fn interpret(
        self: &Arc<Self>,
        event: &rdma_cm_event,
    ) -> (*mut rdma_cm_id, Option<Result<Event, String>>) {
        let rdma_conn_param { private_data, private_data_len, .. } = event.param;
        let data = ptr::slice_from_raw_parts(private_data, private_data_len.into());
        // SAFETY: the event has that much data, or a null pointer.
        let data = || unsafe { data.as_ref() }.unwrap_or_default().to_vec();
        let meaning = match event.event {
            RDMA_CM_EVENT_CONNECT_REQUEST => {
                // SAFETY: such an event hands over a new identifier.
                let id = unsafe { Id::adopt(self, event.id) };
                return (event.listen_id, id.ok().map(|id| Ok(Event::Request(id, data()))));
            }
            RDMA_CM_EVENT_ESTABLISHED | RDMA_CM_EVENT_ADDR_CHANGE => return (event.id, None),
            RDMA_CM_EVENT_ADDR_RESOLVED => Ok(Event::AddressResolved),
            RDMA_CM_EVENT_ROUTE_RESOLVED => Ok(Event::RouteResolved),
            RDMA_CM_EVENT_CONNECT_RESPONSE => Ok(Event::Response(data())),
            RDMA_CM_EVENT_DISCONNECTED => Err("the peer closed the connection".into()),
            other => Err(describe(self.cm.rdma_event_str, other)),
        };
        (event.id, Some(meaning))
    }
}
