//! One connected queue pair. It carries a stream of bytes each way, and one-sided operations, in
//! the order in which they are added.

mod table;

pub use table::ConnectionTable;

use super::memory::Domain;
use super::queue_pair::{Address, QueuePair};
use super::send_queue::SendQueue;
use super::stream::Stream;
use crate::api::{Full, Serial};
use parking_lot::Mutex;
use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// What an operation on a failed connection gets. It never completes.
const NEVER: Serial = Serial::MAX;

pub struct Connection {
    state: Mutex<State>,
    /// Stored with Release once a request's data is delivered; loaded with Acquire by whoever waits.
    completed: AtomicU64,
    /// Whether completions matter to `on_change`. Relaxed: set under the lock of `state` if that
    /// has to be seen, and a stale true costs a call.
    is_blocked: AtomicBool,
    /// Says that reading or writing may get further. No lock of the connection is held meanwhile.
    on_change: Box<dyn Fn() + Send + Sync>,
    pub(super) number: u32,
    pub(super) domain: Arc<Domain>,
    table: Arc<ConnectionTable>,
}

struct State {
    /// `None` once destroyed.
    queue: Option<SendQueue>,
    stream: Stream,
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
        work: impl FnOnce(&mut SendQueue, &mut Stream) -> io::Result<T>,
    ) -> io::Result<T> {
        let (None, Some(queue)) = (&self.failure, &mut self.queue) else {
            return Err(self.error());
        };
        work(queue, &mut self.stream).inspect_err(|error| self.fail(error.to_string()))
    }

    fn error(&self) -> io::Error {
        io::Error::other(self.failure.clone().unwrap_or_default())
    }
}

impl Connection {
    pub(super) fn new(
        domain: Arc<Domain>,
        table: &Arc<ConnectionTable>,
        queue: SendQueue,
        on_change: Box<dyn Fn() + Send + Sync>,
    ) -> Arc<Self> {
        let connection = Arc::new(Self {
            number: queue.pair.number(),
            state: Mutex::new(State {
                queue: Some(queue),
                stream: Stream::default(),
                is_ready: false,
                failure: None,
            }),
            completed: AtomicU64::new(0),
            is_blocked: AtomicBool::new(true),
            on_change,
            domain,
            table: table.clone(),
        });
        table.insert(&connection);
        connection
    }

    /// `random` picks the first packet's number, so that none from an earlier connection fits.
    pub(crate) fn address(&self, random: u32) -> io::Result<Address> {
        self.quietly(|queue| Ok(queue.pair.address(random)))
    }

    pub(crate) fn make_ready(
        &self,
        connect: impl FnOnce(&QueuePair) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut state = self.state.lock();
        state.work(|queue, _| connect(&queue.pair))?;
        state.is_ready = true;
        Ok(())
    }

    pub(super) fn is_ready(&self) -> bool {
        self.state.lock().is_ready
    }

    /// For callers that `on_change` may wait for: they get the failure, and it is not told.
    fn quietly<T>(&self, work: impl FnOnce(&mut SendQueue) -> io::Result<T>) -> io::Result<T> {
        self.state.lock().work(|queue, _| work(queue))
    }

    /// Adds a request to the send queue. It may wait in a batch until that is posted.
    pub fn add(
        &self,
        work: impl FnOnce(&mut SendQueue) -> io::Result<Option<Serial>>,
    ) -> Result<Serial, Full> {
        let serial = self.quietly(work).unwrap_or_else(|_| {
            self.table.note_failure(self.number);
            Some(NEVER)
        });
        serial.ok_or(Full)
    }

    /// Only reads, atomics and operations without a copy are sure to be seen completing.
    pub fn has_completed(&self, serial: Serial) -> bool {
        self.completed.load(Ordering::Acquire) >= serial
    }

    /// Has everything so far completed, and at least one request if `even_if_idle`.
    pub(crate) fn signal(&self, even_if_idle: bool) -> io::Result<Serial> {
        self.quietly(if even_if_idle { SendQueue::ping } else { SendQueue::signal })
    }

    pub(crate) fn write(&self, parts: &[IoSlice]) -> io::Result<usize> {
        let total: usize = parts.iter().map(|part| part.len()).sum();
        let mut state = self.state.lock();
        let written = state.work(|queue, stream| stream.write(queue, parts))?;
        self.is_blocked.store(written < total, Ordering::Relaxed);
        if written == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(written) }
    }

    /// What came before a failure is read first.
    pub(crate) fn read(&self, room: &mut [u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        match state.stream.read(room) {
            0 if state.failure.is_some() => Err(state.error()),
            0 => Err(ErrorKind::WouldBlock.into()),
            read => Ok(read),
        }
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        self.quietly(|_| Ok(()))
    }

    /// After this, no memory of an outstanding operation is touched.
    pub fn halt(&self) {
        self.state.lock().fail("the connection was closed".into());
    }

    /// Frees the queue pair, whoever still holds the connection.
    pub(crate) fn destroy(&self) {
        self.halt();
        self.state.lock().queue = None;
        self.table.remove(self);
    }

    /// Only under the device's delivery lock, as are the methods below.
    pub(super) fn fail(&self, cause: String) {
        self.state.lock().fail(cause);
        self.announce();
    }

    pub(super) fn on_completion(&self, serial: Serial) {
        let retired = self.state.lock().work(|queue, stream| {
            queue.retire(serial);
            self.completed.store(serial, Ordering::Release);
            stream.return_credits(queue)
        });
        if retired.is_err() || self.is_blocked.load(Ordering::Relaxed) {
            self.announce();
        }
    }

    pub(super) fn on_receive(&self, data: &[u8], credits: u32) {
        struct SpillOnDrop<'a>(&'a Connection);

        impl Drop for SpillOnDrop<'_> {
            fn drop(&mut self) {
                self.0.state.lock().stream.spill();
            }
        }

        let _spill = SpillOnDrop(self);
        // SAFETY: the stream lets go of the data before this returns or unwinds. A failure is for
        // the announcement to report.
        let _ = self.state.lock().work(|_, stream| unsafe { stream.receive(data, credits) });
        self.announce();
    }

    /// Calls `on_change` for as long as that reads on, as a level-triggered event would.
    fn announce(&self) {
        let mut unread = usize::MAX;
        loop {
            (self.on_change)();
            let mut state = self.state.lock();
            let is_well = state.work(|queue, stream| stream.return_credits(queue)).is_ok();
            let before = std::mem::replace(&mut unread, state.stream.unread());
            if unread == before || (unread == 0 && is_well) {
                return;
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.table.remove(self);
    }
}
