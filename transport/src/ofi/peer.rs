//! What is known of another process, and when it counts as lost.

use super::abi::fi_addr_t;
use super::endpoint::Post;
use super::stream::{Kind, Message, Stream};
use crate::api::{LayerAddress, Link, ProcessId};
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// How long the provider gets to take a frame for a peer that it has reached before, or to give back the program's
/// buffers once a peer is lost. efa may never do that.
pub const GRACE: Duration = Duration::from_secs(5);
/// Only sending shows that a peer is lost.
const PING_INTERVAL: Duration = Duration::from_millis(250);

/// All that is held for a process until it is used.
pub struct Contact {
    pub id: ProcessId,
    pub name: LayerAddress,
    /// It carries nothing, and is connected only to ask whether the process is alive.
    pub socket: Option<Arc<dyn Link>>,
    /// Whether anything has reached it. Relaxed: it only chooses a path.
    pub is_reached: AtomicBool,
    /// Set once its last messages have been handled.
    pub failure: OnceLock<String>,
}

pub struct Peer {
    pub contact: Arc<Contact>,
    /// `None` if the provider has refused it.
    pub address: Option<fi_addr_t>,
    pub stream: Stream,
    /// The slots that are filled, and that the provider has not yet taken.
    pub ready: VecDeque<(usize, Post)>,
    /// How many it has, and how many of those work on the program's memory.
    pub slots: usize,
    pub slots_in_place: usize,
    /// Whether it is in the worker's list of those that need another turn.
    pub is_listed: bool,
    pub has_said_goodbye: bool,
    /// Why it is lost, and since when.
    pub loss: Option<(String, Instant)>,
    pub is_loss_reported: bool,
    pub refused_since: Option<Instant>,
    next_ping: Instant,
}

impl Peer {
    pub fn new(contact: Arc<Contact>, address: Result<fi_addr_t, String>) -> Self {
        let now = Instant::now();
        Self {
            contact,
            address: address.as_ref().ok().copied(),
            stream: Stream::default(),
            ready: VecDeque::new(),
            slots: 0,
            slots_in_place: 0,
            is_listed: false,
            has_said_goodbye: false,
            loss: address.err().map(|why| (why, now)),
            is_loss_reported: false,
            refused_since: None,
            next_ping: now,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.slots == 0 && !self.stream.has_frames()
    }

    pub fn ping_if_due(&mut self) {
        let now = Instant::now();
        if now >= self.next_ping
            && self.loss.is_none()
            && self.ready.is_empty()
            && !self.stream.has_frames()
        {
            self.next_ping = now + PING_INTERVAL;
            self.stream.push(Message::new(Kind::Empty, Vec::new()));
        }
    }

    pub fn say_goodbye(&mut self) {
        if !std::mem::replace(&mut self.has_said_goodbye, true) {
            self.stream.push(Message::new(Kind::Goodbye, Vec::new()));
        }
    }

    pub fn note_loss(&mut self, why: String) {
        self.loss.get_or_insert((why, Instant::now()));
    }

    /// Counts a refusal that no full queue explains. A provider that connects refuses for ever if nobody listens.
    /// Once that has lasted, it says so now and then.
    pub fn note_refusal(&mut self, timeout: Duration) -> Option<String> {
        let limit =
            if self.contact.is_reached.load(Relaxed) { timeout.min(GRACE) } else { timeout };
        let since = self.refused_since.get_or_insert_with(Instant::now);
        (since.elapsed() >= limit).then(|| {
            *since += PING_INTERVAL;
            format!("libfabric has not reached it for {} s", limit.as_secs())
        })
    }

    /// Gives the cause once, when no buffer of the program's is in use any more.
    pub fn take_loss(&mut self) -> Option<String> {
        let (why, since) = self.loss.as_ref().filter(|_| !self.is_loss_reported)?;
        self.is_loss_reported = self.slots_in_place == 0 || since.elapsed() > GRACE;
        self.is_loss_reported.then(|| why.clone())
    }
}
