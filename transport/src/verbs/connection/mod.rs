//! One connected queue pair. It carries two streams of bytes each way, and one-sided operations, in
//! the order in which they are added.

mod delivery;
pub mod flow;
pub mod rma;
pub mod streams;
mod table;

pub use table::ConnectionTable;

use super::memory::Domain;
use super::queues::pair::{PairAddress, QueuePair};
use super::queues::sends::{Added, SendQueue};
use crate::api::{Full, Serial};
use flow::STREAMS;
use parking_lot::Mutex;
use std::io::{self, ErrorKind, IoSlice};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use streams::Streams;

/// What an operation on a failed connection gets. It never completes.
const NEVER: Serial = Serial::MAX;

/// Says that reading or writing a stream may get further. No lock of the connection is held meanwhile.
pub type OnChange = Box<dyn Fn() + Send + Sync>;

pub struct Connection {
    state: Mutex<State>,
    /// Stored with Release once a request's data is delivered; loaded with Acquire by whoever waits.
    completed: AtomicU64,
    on_change: [OnceLock<OnChange>; STREAMS],
    /// Called when the peer uses a stream that nothing here watches.
    pub on_unwatched: OnceLock<OnChange>,
    pub number: u32,
    pub domain: Arc<Domain>,
    table: Arc<ConnectionTable>,
}

struct State {
    /// `None` once destroyed.
    queue: Option<SendQueue>,
    streams: Streams,
    /// For each stream, whether room in the queue or credit would let it get further.
    is_blocked: [bool; STREAMS],
    /// The stream that is first to hear of room. They take turns.
    first: usize,
    is_ready: bool,
    failure: Option<String>,
}

impl State {
    fn fail(&mut self, cause: String) {
        if let (None, Some(queue)) = (&self.failure, &mut self.queue) {
            queue.halt();
            self.failure = Some(cause);
        }
    }

    /// Runs `work` unless the connection has failed, and fails it if that does.
    fn work<T>(
        &mut self,
        work: impl FnOnce(&mut SendQueue, &mut Streams) -> io::Result<T>,
    ) -> io::Result<T> {
        let (None, Some(queue)) = (&self.failure, &mut self.queue) else {
            return Err(self.error());
        };
        work(queue, &mut self.streams).inspect_err(|error| self.fail(error.to_string()))
    }

    fn error(&self) -> io::Error {
        io::Error::other(self.failure.clone().unwrap_or_default())
    }
}

impl Connection {
    pub fn new(table: &Arc<ConnectionTable>, queue: SendQueue, window: u32) -> Arc<Self> {
        let mut streams = Streams::default();
        streams.flow.own.window = window;
        let connection = Arc::new(Self {
            number: queue.pair.number(),
            domain: queue.pair.domain.clone(),
            state: Mutex::new(State {
                queue: Some(queue),
                streams,
                // Its connection manager waits for the greeting.
                is_blocked: [true, false],
                first: 0,
                is_ready: false,
                failure: None,
            }),
            completed: AtomicU64::new(0),
            on_change: Default::default(),
            on_unwatched: OnceLock::new(),
            table: table.clone(),
        });
        table.insert(&connection);
        connection
    }

    pub fn watch(&self, stream: usize, on_change: OnChange) {
        self.on_change[stream].get_or_init(|| on_change);
    }

    /// `random` picks the first packet's number, so that none from an earlier connection fits.
    pub fn address(&self, random: u32) -> io::Result<PairAddress> {
        self.quietly(|queue, _| Ok(queue.pair.address(random)))
    }

    pub fn make_ready(&self, connect: impl FnOnce(&QueuePair) -> io::Result<()>) -> io::Result<()> {
        let mut state = self.state.lock();
        state.work(|queue, _| connect(&queue.pair))?;
        state.is_ready = true;
        Ok(())
    }

    pub fn is_ready(&self) -> bool {
        self.state.lock().is_ready
    }

    /// The caller's first send. Its completion proves the path to the caller, and its arrival to the
    /// callee.
    pub fn greet(&self) -> io::Result<Serial> {
        self.quietly(|queue, streams| streams.send_header(queue).and_then(|()| queue.signal()))
    }

    pub fn has_been_greeted(&self) -> io::Result<bool> {
        self.quietly(|_, streams| Ok(streams.flow.has_heard()))
    }

    /// For callers that `on_change` may wait for. The next poll announces a failure.
    fn quietly<T>(
        &self,
        work: impl FnOnce(&mut SendQueue, &mut Streams) -> io::Result<T>,
    ) -> io::Result<T> {
        let outcome = self.state.lock().work(work);
        outcome.inspect_err(|_| self.table.note_failure(self.number))
    }

    /// Adds a request to the send queue. It may wait in a batch until that is posted.
    pub fn add(&self, work: impl FnOnce(&mut SendQueue) -> Added) -> Result<Serial, Full> {
        self.quietly(|queue, _| work(queue)).unwrap_or(Some(NEVER)).ok_or(Full)
    }

    /// Only reads, atomics and operations without a copy are sure to be seen completing.
    pub fn has_completed(&self, serial: Serial) -> bool {
        self.completed.load(Ordering::Acquire) >= serial
    }

    /// Has a request completed, which fails if the peer is gone.
    pub fn ping(&self) -> io::Result<Serial> {
        self.quietly(|queue, _| queue.ping())
    }

    /// Whether the peer's device has all that was added, and knows of every close. Sees to that if not.
    pub fn try_deliver(&self) -> io::Result<bool> {
        self.quietly(|queue, streams| {
            streams.update_peer(queue)?;
            Ok(self.has_completed(queue.signal()?) && !streams.flow.owes_header())
        })
    }

    /// Changes how many sends the peer may have under way.
    pub fn set_window(&self, window: u32) {
        _ = self.quietly(|queue, streams| {
            streams.flow.own.window = window;
            streams.update_peer(queue)
        });
    }

    pub fn write(&self, stream: usize, parts: &[IoSlice]) -> io::Result<usize> {
        let total: usize = parts.iter().map(|part| part.len()).sum();
        let mut state = self.state.lock();
        let written = state.work(|queue, streams| streams.write(queue, stream, parts))?;
        state.is_blocked[stream] = written < total;
        if written == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(written) }
    }

    /// What came before a close or a failure is read first.
    pub fn read(&self, stream: usize, room: &mut [u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        match state.streams.read(stream, room) {
            0 if state.streams.flow.theirs.is_closed[stream] => Ok(0),
            0 if state.failure.is_some() => Err(state.error()),
            0 => Err(ErrorKind::WouldBlock.into()),
            read => Ok(read),
        }
    }

    /// Tells the peer, behind what has been written.
    pub fn close(&self, closed: impl IntoIterator<Item = usize>) {
        _ = self.quietly(|queue, streams| {
            closed.into_iter().for_each(|stream| streams.close(stream));
            streams.update_peer(queue)
        });
    }

    pub fn check(&self) -> io::Result<()> {
        self.state.lock().work(|_, _| Ok(()))
    }

    /// After this, no memory of an outstanding operation is touched.
    pub fn halt(&self) {
        self.state.lock().fail("the connection was closed".into());
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.table.remove(self);
    }
}
