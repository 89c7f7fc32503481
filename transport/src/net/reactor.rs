//! One epoll set, and whether anything is going on in it.

use super::favourite::Favourite;
use crate::endpoint::{Interest, Route, Routes};
use parking_lot::Mutex;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub const READ: Interest = Interest { read: true, write: false };
pub const WRITE: Interest = Interest { read: false, write: true };

const COLD: u8 = 0;
const HOT: u8 = 2;

pub struct Reactor {
    pub routes: Arc<Routes>,
    /// Each lane that is being drained holds a reference.
    pub drains: Arc<()>,
    pub favourite: Favourite,
    /// Level-triggered, so an event that is not handled in full comes again.
    epoll: OwnedFd,
    /// Ends the helper's sleep.
    alarm: OwnedFd,
    /// Held while events are delivered, so that one thread does it at a time. Inside is when
    /// epoll was last asked.
    turn: Mutex<Instant>,
    /// Raised to `HOT` by traffic and lowered step by step by the helper. Relaxed: it publishes
    /// nothing, and its changes are read-modify-writes, so none is lost.
    warmth: AtomicU8,
}

fn flags(interest: Interest) -> EventFlags {
    let mut flags = EventFlags::empty();
    flags.set(EventFlags::IN, interest.read);
    flags.set(EventFlags::OUT, interest.write);
    flags
}

impl Reactor {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            routes: Routes::new(),
            drains: Arc::new(()),
            favourite: Favourite::default(),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            alarm: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            turn: Mutex::new(Instant::now()),
            warmth: AtomicU8::new(COLD),
        })
    }

    pub fn add(&self, socket: impl AsFd, route: &Route, interest: Interest) -> io::Result<()> {
        self.stir();
        Ok(epoll::add(&self.epoll, socket, EventData::new_u64(route.token()), flags(interest))?)
    }

    pub fn change(&self, socket: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        Ok(epoll::modify(&self.epoll, socket, EventData::new_u64(token), flags(interest))?)
    }

    /// Closing a socket is not enough, since a forked child may hold it too.
    pub fn remove(&self, socket: impl AsFd) {
        // It fails only for a socket that is not in the set.
        let _ = epoll::delete(&self.epoll, socket);
    }

    /// Delivers the events that are ready, or for a moment only the favourite's, and returns their
    /// number.
    pub fn deliver(&self) -> usize {
        let Some(mut last_asked) = self.turn.try_lock() else {
            // Whoever has the turn may share this core.
            std::thread::yield_now();
            return 0;
        };
        let (now, read) = (Instant::now(), |token| self.routes.deliver(token));
        match self.favourite.try_read(now - *last_asked, read) {
            Some(false) => 0,
            Some(true) => {
                self.stir();
                1
            }
            None => {
                *last_asked = now;
                self.deliver_ready()
            }
        }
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
            self.stir();
        }
        events.iter().map(|event| self.routes.deliver(event.u64)).count()
    }

    /// Sleeps until an event, the alarm or the timeout.
    pub fn sleep(&self, timeout: Option<Duration>) {
        let mut watched = [&self.alarm, &self.epoll].map(|fd| PollFd::new(fd, PollFlags::IN));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // Whatever ends the sleep, the caller looks for work again.
        let _ = poll(&mut watched, timeout.as_ref());
        if !watched[0].revents().is_empty() {
            let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        }
    }

    pub fn wake(&self) {
        // It fails only if the alarm is ringing already.
        let _ = rustix::io::write(&self.alarm, &1_u64.to_ne_bytes());
    }

    /// Notes traffic, which starts the timers and has the program's own threads poll.
    #[inline]
    pub fn stir(&self) {
        if self.warmth.load(Relaxed) != HOT && self.warmth.swap(HOT, Relaxed) == COLD {
            self.wake();
        }
    }

    /// Returns whether there was traffic since the last call.
    pub fn cool(&self) -> bool {
        self.warmth.fetch_update(Relaxed, Relaxed, |warmth| warmth.checked_sub(1)) == Ok(HOT)
    }

    #[inline]
    pub fn is_warm(&self) -> bool {
        self.warmth.load(Relaxed) != COLD
    }
}
