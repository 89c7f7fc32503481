//! What the connections of a process share: one epoll set, and whether it has traffic.

use super::hot_socket::HotSocket;
use super::splice::Splicer;
use crate::api::ProcessId;
use crate::stream::{EventTable, EventToken, Interest};
use ferry_cabi::stack::OwnStack;
use parking_lot::Mutex;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub const READ: Interest = Interest { read: true, write: false };
pub const WRITE: Interest = Interest { read: false, write: true };

/// The event of `Reactor::later`. No source has this token.
const LATER: u64 = 0;

const IDLE: u8 = 0;
const ACTIVE: u8 = 2;

pub struct Reactor {
    pub process: ProcessId,
    /// How long a peer's host may stay silent.
    pub timeout: Duration,
    pub events: Arc<EventTable>,
    /// Each lane that is being drained holds a reference.
    pub drains: Arc<()>,
    pub hot_socket: HotSocket,
    pub splicer: Splicer,
    /// Level-triggered, so an event that is not handled in full comes again.
    epoll: OwnedFd,
    /// Ends the helper's sleep.
    wakeup: OwnedFd,
    /// The tokens of [`Self::deliver_later`], and what makes epoll report them.
    later: (Mutex<Vec<u64>>, OwnedFd),
    /// Held while events are delivered, so that one thread does it at a time. Inside is when
    /// epoll was last asked, and the stack to deliver on.
    delivery: Mutex<(Instant, OwnStack)>,
    /// Raised to `ACTIVE` by traffic and lowered step by step by the helper. Relaxed: it publishes
    /// nothing, and its changes are read-modify-writes, so none is lost.
    activity: AtomicU8,
}

fn flags(interest: Interest) -> EventFlags {
    let mut flags = EventFlags::empty();
    flags.set(EventFlags::IN, interest.read);
    flags.set(EventFlags::OUT, interest.write);
    flags
}

impl Reactor {
    pub fn new(process: ProcessId, timeout: Duration) -> io::Result<Self> {
        let new_signal = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let (epoll, later) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, new_signal()?);
        epoll::add(&epoll, &later, EventData::new_u64(LATER), EventFlags::IN)?;
        Ok(Self {
            process,
            timeout,
            events: Arc::default(),
            drains: Arc::new(()),
            hot_socket: HotSocket::default(),
            splicer: Splicer::default(),
            epoll,
            wakeup: new_signal()?,
            later: (Mutex::default(), later),
            delivery: Mutex::new((Instant::now(), OwnStack::default())),
            activity: AtomicU8::new(IDLE),
        })
    }

    pub fn add(&self, socket: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        self.note_traffic();
        Ok(epoll::add(&self.epoll, socket, EventData::new_u64(token), flags(interest))?)
    }

    /// Calls `on_event` while the descriptor is readable, for as long as the result lives.
    pub fn watch(
        &self,
        descriptor: impl AsFd,
        on_event: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<EventToken> {
        let token = self.events.reserve();
        self.events.register(token.number(), Arc::new(on_event));
        self.add(descriptor, token.number(), READ).map(|()| token)
    }

    pub fn change(&self, socket: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        Ok(epoll::modify(&self.epoll, socket, EventData::new_u64(token), flags(interest))?)
    }

    /// Closing a socket is not enough, since a forked child may hold it too.
    pub fn remove(&self, socket: impl AsFd) {
        // It fails only for a socket that is not in the set.
        let _ = epoll::delete(&self.epoll, socket);
    }

    /// Delivers the events that are ready, or for a moment only the hot socket's, and returns their
    /// number.
    pub fn deliver(&self) -> usize {
        let Some(mut delivery) = self.delivery.try_lock() else {
            // The thread that is delivering may share this core.
            std::thread::yield_now();
            return 0;
        };
        let (last_asked, stack) = &mut *delivery;
        let (now, read) = (Instant::now(), |token| self.events.deliver(token));
        stack.run(|| match self.hot_socket.try_read(now - *last_asked, read) {
            Some(false) => 0,
            Some(true) => {
                self.note_traffic();
                1
            }
            None => {
                *last_asked = now;
                self.deliver_ready()
            }
        })
    }

    fn deliver_ready(&self) -> usize {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 32];
        // Not rustix's call, which leaves an unused argument undefined, to valgrind's dismay.
        // SAFETY: there is room for that many events.
        let found = unsafe {
            libc::epoll_wait(self.epoll.as_raw_fd(), events.as_mut_ptr(), events.len() as _, 0)
        };
        // It fails only when a signal interrupts it.
        let events = &events[..found.max(0) as usize];
        if !events.is_empty() {
            self.note_traffic();
        }
        for event in events {
            match event.u64 {
                LATER => {
                    let _ = rustix::io::read(&self.later.1, &mut [0; 8]);
                    let tokens = std::mem::take(&mut *self.later.0.lock());
                    tokens.into_iter().for_each(|token| self.events.deliver(token));
                }
                token => self.events.deliver(token),
            }
        }
        events.len()
    }

    /// For a caller that holds one endpoint's lock, and has news for another.
    pub fn deliver_later(&self, token: u64) {
        self.later.0.lock().push(token);
        // It fails only if such an event is pending already.
        let _ = rustix::io::write(&self.later.1, &1_u64.to_ne_bytes());
        self.note_traffic();
    }

    /// Sleeps until an event, a wake-up or the timeout.
    pub fn sleep(&self, timeout: Option<Duration>) {
        let mut watched = [&self.wakeup, &self.epoll].map(|fd| PollFd::new(fd, PollFlags::IN));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // Whatever ends the sleep, the caller looks for work again.
        let _ = poll(&mut watched, timeout.as_ref());
        if !watched[0].revents().is_empty() {
            let _ = rustix::io::read(&self.wakeup, &mut [0; 8]);
        }
    }

    /// For the program's threads. Returns whether there is an event, which the next poll then delivers.
    pub fn await_event(&self, longest: Duration) -> bool {
        let mut watched = [PollFd::new(&self.epoll, PollFlags::IN)];
        let has_event = poll(&mut watched, Timespec::try_from(longest).ok().as_ref()) == Ok(1);
        if has_event {
            self.note_traffic();
        }
        has_event
    }

    pub fn wake(&self) {
        // It fails only if a wake-up is pending already.
        let _ = rustix::io::write(&self.wakeup, &1_u64.to_ne_bytes());
    }

    /// Notes traffic, which starts the timers and has the program's own threads poll.
    pub fn note_traffic(&self) {
        if self.activity.load(Relaxed) != ACTIVE && self.activity.swap(ACTIVE, Relaxed) == IDLE {
            self.wake();
        }
    }

    /// Returns whether there was traffic since the last call.
    pub fn take_traffic(&self) -> bool {
        self.activity.fetch_update(Relaxed, Relaxed, |activity| activity.checked_sub(1))
            == Ok(ACTIVE)
    }

    pub fn had_recent_traffic(&self) -> bool {
        self.activity.load(Relaxed) != IDLE
    }
}
