//! The link to another process over the network.

use crate::api::{Fill, Full, Link, MessageSizes, Payload, ProcessId, Reservation, Rma};
use crate::stream::{Completion, End, Endpoint, LENT_FROM, Message, SHORT_HEADER};
use crate::{Error, Result};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// It gives `None` once the network has stopped.
type Dial = Box<dyn Fn() -> Option<Arc<Endpoint>> + Send + Sync>;

/// It has one endpoint, made on first use. Once that has failed it stays failed: there is no
/// telling which calls arrived.
pub struct NetworkLink {
    id: ProcessId,
    dial: Dial,
    endpoint: OnceLock<Option<Arc<Endpoint>>>,
    /// Relaxed: it only spares the endpoint's lock.
    has_connected: AtomicBool,
    failure: OnceLock<String>,
}

impl NetworkLink {
    pub fn new(id: ProcessId, dial: Dial) -> Self {
        let (endpoint, has_connected, failure) = Default::default();
        Self { id, dial, endpoint, has_connected, failure }
    }

    pub fn fail(&self, cause: &End) {
        self.failure.get_or_init(|| cause.to_string());
        if let Some(endpoint) = self.endpoint.get_or_init(|| None) {
            endpoint.abort(cause.clone());
        }
    }

    pub fn existing_endpoint(&self) -> Option<&Arc<Endpoint>> {
        self.endpoint.get()?.as_ref()
    }

    fn endpoint(&self) -> Option<&Arc<Endpoint>> {
        self.endpoint.get_or_init(&self.dial).as_ref()
    }
}

impl Link for NetworkLink {
    fn id(&self) -> ProcessId {
        self.id
    }

    /// A message costs a system call on each side, which is more than copying a whole batch.
    fn sizes(&self) -> MessageSizes {
        MessageSizes {
            piece: 256 << 10,
            batch: 16 << 10,
            batch_entries: usize::MAX,
            batched: 8 << 10,
            reserved: SHORT_HEADER,
            lent_from: LENT_FROM,
        }
    }

    fn reserve(&self, length: usize) -> Result<Reservation> {
        let bytes = length.max(SHORT_HEADER);
        let held = self.endpoint().map_or(Ok(None), |endpoint| endpoint.reserve(bytes));
        held.map_err(|_| Error::NoMemory { bytes })
    }

    fn try_call(
        &self,
        length: usize,
        reply_length: usize,
        fill: Fill,
        payload: Option<Payload>,
    ) -> Result<(), Full> {
        let Some(endpoint) = self.endpoint() else { return Ok(()) };
        let completion = payload.map(|payload| -> Completion {
            let token = payload.hold();
            Box::new(move |outcome| token.note(outcome == Err(End::BadAddress)))
        });
        let payload = payload.map_or(&[][..], Payload::bytes);
        // SAFETY: the completion holds the payload's token.
        unsafe { endpoint.try_send(Message { length, fill, payload, reply_length, completion }) }
    }

    /// Connects if nothing has yet, since only a connection shows that the peer is lost.
    fn probe_for_loss(&self) -> bool {
        self.endpoint().filter(|_| self.try_connect()).inspect(|endpoint| endpoint.probe());
        self.failure().is_some()
    }

    fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    fn is_connected(&self) -> bool {
        self.existing_endpoint().is_some()
    }

    fn try_connect(&self) -> bool {
        if !self.has_connected.load(Relaxed) && self.endpoint().is_none_or(|it| it.try_connect()) {
            self.has_connected.store(true, Relaxed);
        }
        self.has_connected.load(Relaxed)
    }

    fn open_rma(&self) -> Option<Box<dyn Rma>> {
        self.existing_endpoint()?.open_rma()
    }
}
