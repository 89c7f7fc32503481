//! Another process, reached over the network.

use super::Contact;
use super::network::Shared;
use super::rdma::queue_pair_of;
use crate::endpoint::{Completion, End, Endpoint, Message, SHORT_HEADER, Sending};
use crate::verbs::Connection;
use crate::{Error, PayloadToken, ProcessId, Reservation, Result};
use smallvec::SmallVec;
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

thread_local! {
    /// Where requests are written that are too long for the stack.
    static LONG_REQUEST: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// It has one endpoint, made on first use. Once that has failed it stays failed: there is no
/// telling which calls arrived.
pub struct Peer {
    contact: Contact,
    is_same_host: bool,
    network: Weak<Shared>,
    endpoint: OnceLock<Option<Arc<Endpoint>>>,
    failure: OnceLock<String>,
    /// Whether the room for short requests is reserved. Relaxed: the endpoint's lock orders its use.
    has_short_room: AtomicBool,
}

impl Peer {
    pub(super) fn new(contact: Contact, is_same_host: bool, network: Weak<Shared>) -> Self {
        Self {
            contact,
            is_same_host,
            network,
            endpoint: OnceLock::new(),
            failure: OnceLock::new(),
            has_short_room: AtomicBool::new(false),
        }
    }

    pub fn id(&self) -> ProcessId {
        self.contact.id()
    }

    #[inline]
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub(super) fn fail(&self, cause: &End) {
        self.failure.get_or_init(|| cause.to_string());
        if let Some(endpoint) = self.endpoint.get_or_init(|| None) {
            endpoint.abort(cause.clone());
        }
    }

    /// Whether calling it would need no further connection.
    pub fn is_dialled(&self) -> bool {
        self.existing_endpoint().is_some()
    }

    pub(super) fn existing_endpoint(&self) -> Option<&Arc<Endpoint>> {
        self.endpoint.get()?.as_ref()
    }

    fn endpoint(&self) -> Option<&Arc<Endpoint>> {
        self.endpoint
            .get_or_init(|| self.network.upgrade()?.endpoint(&self.contact, self.is_same_host))
            .as_ref()
    }

    /// The queue pair that carries its calls, if one does. That is settled once a call is answered.
    pub fn queue_pair(&self) -> Option<Arc<Connection>> {
        queue_pair_of(self.existing_endpoint()?)
    }

    /// Connects if nothing has yet, since only a connection shows that the peer is lost.
    pub fn watch(&self) {
        if self.endpoint.get().is_none()
            && let Some(endpoint) = self.endpoint()
        {
            endpoint.connect();
        }
    }

    /// See [`crate::Link::reserve`].
    #[inline]
    pub fn reserve(&self, length: usize) -> Result<Reservation> {
        match length <= SHORT_HEADER && self.has_short_room.load(Relaxed) {
            true => Ok(Reservation::default()),
            false => self.reserve_anew(length.max(SHORT_HEADER)),
        }
    }

    fn reserve_anew(&self, length: usize) -> Result<Reservation> {
        let no_memory = || Error::NoMemory { bytes: length };
        if length > SHORT_HEADER {
            let grow =
                |room: &mut Vec<u8>| room.try_reserve_exact(length.saturating_sub(room.len()));
            LONG_REQUEST.with_borrow_mut(grow).map_err(|_| no_memory())?;
        }
        let held = self.endpoint().map_or(Ok(None), |endpoint| endpoint.reserve(length));
        let _held = held.map_err(|_| no_memory())?;
        self.has_short_room.store(true, Relaxed);
        Ok(Reservation { _held })
    }

    /// Sends a request of `length` bytes that `fill` writes, and then `payload`. Returns false if
    /// the queue is full. A request to a failed peer is dropped.
    ///
    /// # Safety
    /// The payload must stay valid and unchanged for as long as its token has other owners.
    pub unsafe fn try_call(
        &self,
        length: usize,
        reply_length: usize,
        fill: impl FnOnce(&mut [u8]),
        payload: Option<(&[u8], &Arc<PayloadToken>)>,
    ) -> bool {
        let Some(endpoint) = self.endpoint() else { return true };
        // SAFETY: passed on.
        let send = |room: &mut [u8]| unsafe { send(endpoint, room, reply_length, fill, payload) };
        if length <= SHORT_HEADER {
            let mut room = SmallVec::<[u8; SHORT_HEADER]>::new();
            room.resize(length, 0);
            return send(&mut room);
        }
        LONG_REQUEST.with_borrow_mut(|room| {
            room.resize(room.len().max(length), 0);
            send(&mut room[..length])
        })
    }
}

/// # Safety
/// As for [`Peer::try_call`].
unsafe fn send(
    endpoint: &Endpoint,
    room: &mut [u8],
    reply_length: usize,
    fill: impl FnOnce(&mut [u8]),
    payload: Option<(&[u8], &Arc<PayloadToken>)>,
) -> bool {
    let hold = |token: Arc<PayloadToken>| -> Completion {
        Box::new(move |outcome| token.note(outcome == Err(End::BadAddress)))
    };
    let mut fill = Some(fill);
    loop {
        let (room, unused_fill) = (&mut *room, &mut fill);
        let compose = move || {
            let header = room;
            if let Some(fill) = unused_fill.take() {
                fill(header);
            }
            Message {
                header,
                copy_header: true,
                payload: payload.map_or(&[], |(bytes, _)| bytes),
                reply_length,
                completion: payload.map(|(_, token)| hold(token.clone())),
            }
        };
        // SAFETY: the header is copied, and the completion holds the payload's token.
        match unsafe { endpoint.send(compose) } {
            Sending::Taken => return true,
            Sending::Full if fill.is_some() => return false,
            // A request that is written must go, since replies are matched by their order. The
            // reserved room comes back as soon as the queue is sent.
            Sending::Full | Sending::NoMemory => {
                endpoint.connect();
                std::thread::yield_now();
            }
        }
    }
}
