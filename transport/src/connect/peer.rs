//! Another process, reached over the network.

use crate::api::{
    Fill, Full, Link, MessageSizes, Payload, PayloadToken, ProcessId, Reservation, Rma,
};
use crate::stream::{Completion, End, Endpoint, Message, SHORT_HEADER, Sending};
use crate::{Error, Result};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// Longer requests would not leave room for a user-level thread's calls.
const ON_STACK: usize = 256;

thread_local! {
    /// Where requests are written that are too long for the stack.
    static LONG_REQUEST: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

fn with_long_request<T>(work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    // The thread's own is gone if the program calls MPI from an exit handler.
    let mut room = LONG_REQUEST.try_with(Cell::take).unwrap_or_default();
    let outcome = work(&mut room);
    _ = LONG_REQUEST.try_with(|own| own.set(room));
    outcome
}

/// It gives `None` once the network has stopped.
type Dial = Box<dyn Fn() -> Option<Arc<Endpoint>> + Send + Sync>;

/// It has one endpoint, made on first use. Once that has failed it stays failed: there is no
/// telling which calls arrived.
pub struct Peer {
    id: ProcessId,
    dial: Dial,
    endpoint: OnceLock<Option<Arc<Endpoint>>>,
    /// Relaxed: it only spares the endpoint's lock.
    has_connected: AtomicBool,
    failure: OnceLock<String>,
}

impl Peer {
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

impl Link for Peer {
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
        }
    }

    fn reserve(&self, length: usize) -> Result<Reservation> {
        let bytes = length.max(SHORT_HEADER);
        let grow = |room: &mut Vec<u8>| room.try_reserve_exact(bytes.saturating_sub(room.len()));
        with_long_request(grow).map_err(|_| Error::NoMemory { bytes })?;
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
        if let Some(room) = [0; ON_STACK].get_mut(..length) {
            return send(endpoint, room, reply_length, fill, payload);
        }
        with_long_request(|room| {
            room.resize(room.len().max(length), 0);
            send(endpoint, &mut room[..length], reply_length, fill, payload)
        })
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

fn send(
    endpoint: &Endpoint,
    room: &mut [u8],
    reply_length: usize,
    fill: Fill,
    payload: Option<Payload>,
) -> Result<(), Full> {
    let complete = |token: Arc<PayloadToken>| -> Completion {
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
                payload: payload.map_or(&[], Payload::bytes),
                reply_length,
                completion: payload.map(|payload| complete(payload.hold())),
            }
        };
        // SAFETY: the header is copied, and the completion holds the payload's token.
        match unsafe { endpoint.send(compose) } {
            Sending::Taken => return Ok(()),
            Sending::Full if fill.is_some() => return Err(Full),
            // A request that is written must go, since replies are matched by their order. The
            // reserved room comes back as soon as the queue is sent.
            Sending::Full | Sending::NoMemory => {
                endpoint.connect();
                std::thread::yield_now();
            }
        }
    }
}
