//! Connects the messages that reach this process with its windows.

use super::serve::{Sender, serve};
use super::wire::{ReplyHeader, RequestHeader, Status};
use super::{Channel, Exposure, in_place};
use ferry_ffi::{Request, Result};
use ferry_transport::shm::Node;
use ferry_transport::{Arriving, Handler, ProcessId};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use zerocopy::{FromBytes, IntoBytes};

/// Names an exposure or a channel in messages. Keys count up, so a late message finds nothing.
pub type Key = u32;

pub struct Switchboard {
    node: Arc<Node>,
    on_departure: Box<dyn Fn() + Send + Sync>,
    exposures: RwLock<Directory<Exposure>>,
    channels: RwLock<Directory<Channel>>,
    /// Every channel with operations or a fault outstanding, and some that have since settled.
    backlog: List<Arc<Channel>>,
    /// Requests that wait for a thread inside MPI to complete them.
    finished: List<(Request, Result)>,
    /// Exposures in whose lock's queue a lost origin still has a place.
    orphaned: List<Key>,
}

struct Directory<T> {
    entries: FxHashMap<Key, Arc<T>>,
    last_key: Key,
}

impl<T> Default for Directory<T> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), last_key: 0 }
    }
}

impl<T> Directory<T> {
    fn add(&mut self, make: impl FnOnce(Key) -> T) -> (Key, Arc<T>) {
        self.last_key = self.last_key.wrapping_add(1);
        while self.entries.contains_key(&self.last_key) {
            self.last_key = self.last_key.wrapping_add(1);
        }
        let entry = Arc::new(make(self.last_key));
        self.entries.insert(self.last_key, entry.clone());
        (self.last_key, entry)
    }
}

/// A list that costs one load while it is empty.
struct List<T> {
    items: Mutex<Vec<T>>,
    /// Stored with Release under the lock, and loaded with Acquire: whoever finds the list empty
    /// also sees what was done with its items.
    has_items: AtomicBool,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { items: Mutex::default(), has_items: AtomicBool::new(false) }
    }
}

impl<T> List<T> {
    #[inline]
    fn is_empty(&self) -> bool {
        !self.has_items.load(Ordering::Acquire)
    }

    fn edit<R>(&self, edit: impl FnOnce(&mut Vec<T>) -> R) -> R {
        let mut items = self.items.lock();
        let result = edit(&mut items);
        self.has_items.store(!items.is_empty(), Ordering::Release);
        result
    }
}

impl Switchboard {
    /// The helper calls `on_departure` when a peer on this host has ended.
    pub fn new(node: Arc<Node>, on_departure: Box<dyn Fn() + Send + Sync>) -> Self {
        Self {
            node,
            on_departure,
            exposures: RwLock::default(),
            channels: RwLock::default(),
            backlog: List::default(),
            finished: List::default(),
            orphaned: List::default(),
        }
    }

    /// Lets requests reach the memory, until [`Self::withdraw`].
    pub fn expose(&self, exposure: Exposure) -> (Key, Arc<Exposure>) {
        self.exposures.write().add(|_| exposure)
    }

    /// Returns once no request is being applied to it.
    pub fn withdraw(&self, exposure: Key) {
        self.exposures.write().entries.remove(&exposure);
    }

    /// Lets replies reach the channel, until [`Self::close`].
    pub fn open(&self, make: impl FnOnce(Key) -> Channel) -> Arc<Channel> {
        self.channels.write().add(make).1
    }

    /// Returns once no reply is being delivered to it.
    pub fn close(&self, channel: &Arc<Channel>) {
        self.channels.write().entries.remove(&channel.key());
        self.backlog.edit(|backlog| backlog.retain(|other| !Arc::ptr_eq(other, channel)));
    }

    #[inline(never)]
    pub(super) fn add_to_backlog(&self, channel: Arc<Channel>) {
        self.backlog.edit(|backlog| backlog.push(channel));
    }

    #[inline]
    pub fn is_quiet(&self) -> bool {
        self.backlog.is_empty() && self.finished.is_empty()
    }

    /// The channels of one window that may have something outstanding.
    pub fn backlog_of(&self, window: Key) -> SmallVec<[Arc<Channel>; 8]> {
        self.backlog
            .edit(|all| all.iter().filter(|channel| channel.window == window).cloned().collect())
    }

    /// Sends batches that nobody has flushed, and wakes targets that keep requests waiting.
    #[inline]
    pub fn tend_backlog(&self) {
        if !self.backlog.is_empty() {
            self.backlog.edit(|backlog| backlog.retain(|channel| channel.tend(self)));
        }
    }

    pub(super) fn finish(&self, request: Request, outcome: Result) {
        self.finished.edit(|finished| finished.push((request, outcome)));
    }

    /// For threads inside MPI only. Returns how many there were.
    #[inline]
    pub fn complete_requests(&self) -> usize {
        if self.finished.is_empty() {
            return 0;
        }
        let complete = |(request, outcome): (Request, Result)| request.complete(outcome);
        self.finished.edit(|finished| finished.drain(..).map(complete).count())
    }
}

impl Handler for Switchboard {
    fn serve(&self, from: ProcessId, request: &[u8], reply: &mut [u8]) {
        let (head, results) = reply.split_at_mut(reply.len().min(size_of::<ReplyHeader>()));
        let (header, operations) = RequestHeader::read_from_prefix(request).unwrap_or_default();
        let mut outcome = ReplyHeader::done(header.channel);
        match self.exposures.read().entries.get(&header.exposure) {
            Some(exposure) => serve(
                exposure,
                Sender { id: from, node: Some(&self.node) },
                operations,
                results,
                &mut outcome,
            ),
            None => {
                outcome.status = Status::NoSuchWindow as u32;
                results.fill(0);
            }
        }
        match head.len() == size_of::<ReplyHeader>() {
            true => head.copy_from_slice(outcome.as_bytes()),
            false => head.fill(0),
        }
    }

    fn serve_in_place(
        &self,
        request: &[u8],
        length: usize,
        send: &mut dyn FnMut(&[u8], &[u8]),
    ) -> bool {
        let (header, operations) = RequestHeader::read_from_prefix(request).unwrap_or_default();
        let exposures = self.exposures.read();
        let served = exposures.entries.get(&header.exposure).and_then(|exposure| {
            in_place::send_get(exposure, header.channel, operations, length, send)
        });
        served.is_some()
    }

    fn on_reply(&self, from: ProcessId, reply: &[u8]) {
        let Ok((header, results)) = ReplyHeader::read_from_prefix(reply) else { return };
        if let Some(channel) = self.channels.read().entries.get(&header.channel) {
            channel.on_reply(self, from, &header, results);
        }
    }

    fn on_request_arriving(&self, request: &mut dyn Arriving) {
        let Ok((header, _)) = RequestHeader::read_from_prefix(request.start()) else { return };
        if let Some(exposure) = self.exposures.read().entries.get(&header.exposure) {
            in_place::receive_put(exposure, request);
        }
    }

    fn on_reply_arriving(&self, from: ProcessId, reply: &mut dyn Arriving) {
        let Ok((header, _)) = ReplyHeader::read_from_prefix(reply.start()) else { return };
        if let Some(channel) = self.channels.read().entries.get(&header.channel) {
            channel.on_reply_arriving(from, reply);
        }
    }

    /// Releases its locks, so that the other ranks can go on.
    fn on_lost(&self, process: ProcessId) {
        let exposures = self.exposures.read();
        let is_orphaned = |exposure: &Exposure| {
            exposure.lock_proxy.lock().unlock(exposure.control.lock(), process)
        };
        let orphaned = exposures.entries.iter().filter(|(_, exposure)| is_orphaned(exposure));
        self.orphaned.edit(|keys| keys.extend(orphaned.map(|(&key, _)| key)));
    }

    fn on_departure(&self) {
        (self.on_departure)();
    }

    fn on_detour(&self, why: &str) {
        ferry_ffi::say_once!("verbs does not reach every rank, so TCP is tried: {why}");
    }

    fn on_deaf(&self, cause: &std::io::Error) {
        ferry_ffi::say(format_args!(
            "cannot accept connections, so other ranks will lose this one: {cause}"
        ));
    }

    fn on_tick(&self) -> bool {
        let exposures = self.exposures.read();
        let is_orphaned = |exposure: &Arc<Exposure>| {
            exposure.lock_proxy.lock().retire_orphans(exposure.control.lock())
        };
        self.orphaned
            .edit(|keys| keys.retain(|key| exposures.entries.get(key).is_some_and(is_orphaned)));
        !self.orphaned.is_empty()
    }
}
