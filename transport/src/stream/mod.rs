//! One connection that carries calls, from its first message to its end. Nothing here does I/O:
//! that belongs to the [`Manager`] and the [`Lane`], which tests replace.
//!
//! Calls flow one way, from the side that dialled. So two processes that dial each other at once
//! have no race to settle, and a callee may stop reading while its replies are stuck, since a caller
//! always reads.

mod callee;
mod caller;
mod events;
mod fallback;
mod frame;
mod lane;

pub use caller::{Completion, Message, QUEUE_BYTES, SHORT_HEADER, WINDOW_BYTES};
pub use events::{EventSource, EventTable, EventToken};
pub use fallback::Fallback;
pub use frame::MAX_MESSAGE;
pub use lane::{Interest, LENT_FROM, Lane, Manager};

use crate::api::{Full, Handler, ProcessId, Rma};
use crate::primitives::Mutex;
use callee::Callee;
use caller::Caller;
use ferry_cabi::stack::on_own_stack;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use zerocopy::IntoBytes;

/// Why an endpoint or a message came to an end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum End {
    /// One side closed it, and the callee has had every call.
    #[error("the connection was closed")]
    Closed,
    #[error("the connection was closed by force")]
    Aborted,
    #[error("{0}")]
    Failed(String),
    /// Ends the one message. The callee has got it without its payload, or with zeros for the rest.
    #[error("the payload cannot be read")]
    BadAddress,
}

impl From<io::Error> for End {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Whoever uses an endpoint.
pub trait Owner: Send + Sync {
    /// Its methods may not call the endpoint.
    fn handler(&self) -> &dyn Handler;

    /// Called once, after every queued message has been completed.
    fn on_end(&self, endpoint: &Endpoint, end: &End);
}

pub struct Endpoint {
    pub peer: ProcessId,
    owner: Arc<dyn Owner>,
    /// Every event is handled under this lock, and the lanes are destroyed under it. An event that
    /// was on its way then finds the end, and nothing else.
    state: Mutex<Result<Live, End>>,
    /// Frames for whichever thread has the other lock to send. A thread that serves one endpoint must not
    /// wait for another's.
    notices: Mutex<Vec<u8>>,
    /// Whether a request has come. A dialler drops the connections that lose its race before it sends one.
    /// Relaxed: whoever relies on it has heard of the request.
    has_served: AtomicBool,
}

struct Live {
    manager: Box<dyn Manager>,
    /// `None` while connecting.
    lane: Option<Box<dyn Lane>>,
    role: Role,
    /// When a graceful close turns into a forced one.
    deadline: Option<Instant>,
}

/// The other end, and who takes its messages.
#[derive(Clone, Copy)]
struct Remote<'a> {
    id: ProcessId,
    handler: &'a dyn Handler,
    has_served: &'a AtomicBool,
}

enum Role {
    Caller(Caller),
    Callee(Callee),
}

impl Endpoint {
    /// The manager is first advanced by the first message, or by [`Self::try_connect`].
    pub fn caller(peer: ProcessId, manager: Box<dyn Manager>, owner: Arc<dyn Owner>) -> Self {
        Self::new(peer, manager, owner, Role::Caller(Caller::default()))
    }

    pub fn callee(peer: ProcessId, manager: Box<dyn Manager>, owner: Arc<dyn Owner>) -> Self {
        Self::new(peer, manager, owner, Role::Callee(Callee::default()))
    }

    fn new(peer: ProcessId, manager: Box<dyn Manager>, owner: Arc<dyn Owner>, role: Role) -> Self {
        Self {
            peer,
            owner,
            state: Mutex::new(Ok(Live { manager, lane: None, role, deadline: None })),
            notices: Mutex::new(Vec::new()),
            has_served: AtomicBool::new(false),
        }
    }

    pub fn end(&self) -> Option<End> {
        self.state.lock().as_ref().err().cloned()
    }

    /// Starts to connect if nothing has. Returns whether there is no need to wait for that.
    pub fn try_connect(&self) -> bool {
        let mut is_connected = true;
        self.step(|live| {
            if live.lane.is_none() {
                live.advance(self)?;
                is_connected = live.lane.is_some();
            }
            Ok(())
        });
        is_connected
    }

    /// See [`Lane::probe`].
    pub fn probe(&self) {
        self.step(|live| {
            live.lane.as_mut().map(|lane| lane.probe());
            Ok(())
        });
    }

    /// See [`Lane::open_rma`].
    pub fn open_rma(&self) -> Option<Box<dyn Rma>> {
        self.state.lock().as_ref().ok()?.lane.as_ref()?.open_rma()
    }

    /// Secures the memory for headers of up to `bytes`, for as long as the result lives, and for good up to
    /// [`SHORT_HEADER`]. A lack of memory then lasts only until the queue is sent.
    pub fn reserve(&self, bytes: usize) -> Result<Option<Arc<()>>, Full> {
        let Ok(Live { role: Role::Caller(caller), .. }) = &mut *self.state.lock() else {
            return Ok(None);
        };
        caller.reserve(bytes).then(|| Some(caller.reservations.clone())).ok_or(Full)
    }

    /// Sends a call, or queues it behind the earlier ones while the endpoint connects, is out of credit or
    /// finds its lane full. Without room or memory for that, it drops the message unwritten.
    ///
    /// # Safety
    /// The payload must stay valid and unchanged until the message is completed.
    pub unsafe fn try_send(&self, message: Message) -> Result<(), Full> {
        let (mut message, mut is_first) = (Some(message), Ok(false));
        self.step(|live| {
            let (Role::Caller(caller), None) = (&mut live.role, live.deadline) else {
                return Ok(());
            };
            // SAFETY: the sender keeps the payload.
            is_first = message.take().map_or(Ok(false), |it| unsafe { caller.try_submit(it) });
            match live.lane.as_deref_mut() {
                Some(lane) if is_first == Ok(true) => caller
                    .transmit(lane)
                    .or_else(|end| live.recover(end).and_then(|()| live.advance(self))),
                Some(_) => Ok(()),
                None => live.advance(self),
            }
        });
        if let Some(complete) = message.and_then(|it| it.completion) {
            complete(Err(self.end().unwrap_or(End::Closed)));
        }
        is_first.map(drop)
    }

    pub fn has_served(&self) -> bool {
        self.has_served.load(Relaxed)
    }

    /// For a callee: see [`Provider::notify`](crate::api::Provider::notify). A handler may call this.
    pub fn notify(&self, request: &[u8]) {
        let prefix = frame::Prefix::of_notice(request.len());
        self.notices.lock().extend(prefix.as_bytes().iter().chain(request));
        self.send_notices();
    }

    /// Follows each release of the lock on the state.
    fn send_notices(&self) {
        while !self.notices.lock().is_empty() {
            let Some(mut state) = self.state.try_lock() else { return };
            let frames = std::mem::take(&mut *self.notices.lock());
            if let Ok(Live { role: Role::Callee(callee), lane: Some(lane), .. }) = &mut *state {
                _ = callee.send_notices(&mut **lane, &frames);
            }
        }
    }

    /// Takes no more messages, and ends once the queued ones are sent and answered, or by force
    /// after `grace`. A callee ends at once.
    pub fn close(&self, grace: Duration) {
        self.step(|live| {
            live.deadline.get_or_insert_with(|| Instant::now() + grace);
            match &mut live.role {
                Role::Caller(caller) if live.lane.is_some() || !caller.is_idle() => {
                    caller.say_goodbye()
                }
                _ => return Err(End::Closed),
            }
            live.advance(self)
        });
    }

    /// Ends it now. Queued messages are completed with `end`.
    pub fn abort(&self, end: End) {
        self.step(|_| Err(end));
    }

    /// Runs `work` unless the endpoint has ended, and ends it if that fails.
    fn step(&self, work: impl FnOnce(&mut Live) -> Result<(), End>) {
        let mut state = self.state.lock();
        let Ok(live) = &mut *state else { return };
        let Err(end) = work(live) else {
            let is_callee = matches!(live.role, Role::Callee(_));
            drop(state);
            return if is_callee {
                self.send_notices()
            };
        };
        if let Ok(Live { manager, lane, role, .. }) =
            std::mem::replace(&mut *state, Err(end.clone()))
        {
            // The manager goes here and now, and with it the token by which events come.
            drop(manager);
            if let Some(lane) = lane {
                lane.discard();
            }
            if let Role::Caller(caller) = role {
                caller.purge(&end);
            }
        }
        drop(state);
        self.owner.on_end(self, &end);
    }
}

impl Live {
    /// Does whatever can be done without waiting.
    fn advance(&mut self, endpoint: &Endpoint) -> Result<(), End> {
        loop {
            if self.lane.is_none() {
                self.lane = on_own_stack(|| self.manager.connect())?;
            }
            let Some(lane) = self.lane.as_deref_mut() else { return Ok(()) };
            let Endpoint { peer: id, owner, has_served, .. } = endpoint;
            let peer = Remote { id: *id, handler: owner.handler(), has_served };
            let outcome = match &mut self.role {
                Role::Caller(caller) => caller.advance(lane, peer),
                Role::Callee(callee) => callee.advance(lane, peer),
            };
            match outcome {
                Ok(()) => return Ok(()),
                Err(end) => self.recover(end)?,
            }
        }
    }

    /// Starts the queue again on another lane, if this one failed before it carried anything.
    fn recover(&mut self, end: End) -> Result<(), End> {
        let is_unused = matches!(&self.role, Role::Caller(caller) if !caller.has_sent);
        if !is_unused || !self.manager.has_another_lane() {
            return Err(end);
        }
        if let Some(lane) = self.lane.take() {
            lane.discard();
        }
        Ok(())
    }
}

impl EventSource for Endpoint {
    fn on_event(&self) {
        self.step(|live| live.advance(self));
    }

    fn on_tick(&self, now: Instant) -> bool {
        let mut is_busy = false;
        self.step(|live| {
            if live.deadline.is_some_and(|deadline| now >= deadline) {
                return Err(End::Aborted);
            }
            is_busy = live.manager.check(now)? || live.deadline.is_some();
            is_busy |= match &mut live.role {
                Role::Caller(caller) => {
                    caller.trim()
                        | (!caller.is_idle() && live.lane.as_mut().is_some_and(|it| it.probe()))
                }
                Role::Callee(callee) => callee.trim(),
            };
            Ok(())
        });
        is_busy
    }
}
