//! Another process, reached over the network.

use super::Contact;
use super::network::Shared;
use super::rdma::queue_pair_of;
use crate::ProcessId;
use crate::endpoint::{Completion, End, Endpoint, Message, Sending};
use crate::verbs::Connection;
use std::sync::{Arc, OnceLock, Weak};

/// It has one endpoint, made on first use. Once that has failed it stays failed: there is no
/// telling which calls arrived.
pub struct Peer {
    contact: Contact,
    is_same_host: bool,
    network: Weak<Shared>,
    endpoint: OnceLock<Option<Arc<Endpoint>>>,
    failure: OnceLock<String>,
}

impl Peer {
    pub(super) fn new(contact: Contact, is_same_host: bool, network: Weak<Shared>) -> Self {
        Self { contact, is_same_host, network, endpoint: OnceLock::new(), failure: OnceLock::new() }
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
        payload: Option<(&[u8], &Arc<()>)>,
    ) -> bool {
        let Some(endpoint) = self.endpoint() else { return true };
        let room = &mut Vec::new();
        let compose = move || {
            room.resize(length, 0);
            fill(room);
            let hold = |token: Arc<()>| Box::new(move |_| drop(token)) as Completion;
            Message {
                header: room,
                copy_header: true,
                payload: payload.map_or(&[], |(bytes, _)| bytes),
                reply_length,
                completion: payload.map(|(_, token)| hold(token.clone())),
            }
        };
        // SAFETY: the header is copied, and the completion holds the payload's token.
        let sending = unsafe { endpoint.send(compose) };
        // Callers match replies to requests by their order, so they cannot go on past a gap.
        if sending == Sending::NoMemory {
            endpoint.abort(End::NoMemory);
        }
        sending != Sending::Full
    }
}
