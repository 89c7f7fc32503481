//! Takes the messages that reach this process to its windows and its origins.

use super::origin::{Backlog, Origin};
use super::target::TargetWindow;
use super::wire::{OriginId, ReplyHeader, RequestHeader, Status, WindowId};
use ferry_transport::api::{Handler, ProcessId, SendReply, Sender};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use zerocopy::{FromBytes, IntoBytes};

pub struct Dispatcher {
    pub backlog: Arc<Backlog>,
    on_departure: fn(),
    windows: RwLock<Directory<TargetWindow>>,
    origins: RwLock<Directory<Origin>>,
}

struct Directory<T> {
    entries: FxHashMap<u32, Arc<T>>,
    last_id: u32,
}

impl<T> Default for Directory<T> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), last_id: 0 }
    }
}

impl<T> Directory<T> {
    fn add(&mut self, make: impl FnOnce(u32) -> T) -> Arc<T> {
        self.last_id = self.last_id.wrapping_add(1);
        while self.entries.contains_key(&self.last_id) {
            self.last_id = self.last_id.wrapping_add(1);
        }
        let entry = Arc::new(make(self.last_id));
        self.entries.insert(self.last_id, entry.clone());
        entry
    }
}

impl Dispatcher {
    /// A helper calls `on_departure` when a peer on this host has ended.
    pub fn new(on_departure: fn()) -> Self {
        let (backlog, windows, origins) = Default::default();
        Self { backlog, on_departure, windows, origins }
    }

    /// Lets requests reach the window, until [`Self::remove_window`].
    pub fn add_window(&self, mut window: TargetWindow) -> Arc<TargetWindow> {
        self.windows.write().add(|id| {
            window.id = id;
            window
        })
    }

    /// Returns once no request is being applied to it.
    pub fn remove_window(&self, id: WindowId) {
        self.windows.write().entries.remove(&id);
    }

    /// Lets replies reach the origin, until [`Self::remove_origin`].
    pub fn add_origin(&self, make: impl FnOnce(OriginId) -> Origin) -> Arc<Origin> {
        self.origins.write().add(make)
    }

    /// Returns once no reply is being delivered to it.
    pub fn remove_origin(&self, origin: &Arc<Origin>) {
        self.origins.write().entries.remove(&origin.header.origin);
        self.backlog.remove(origin);
    }
}

impl Handler for Dispatcher {
    fn serve(&self, from: Sender, request: &[u8], reply: &mut [u8]) {
        let (head, results) = reply.split_at_mut(reply.len().min(size_of::<ReplyHeader>()));
        let (header, operations) = RequestHeader::read_from_prefix(request).unwrap_or_default();
        let mut outcome = ReplyHeader::done(header.origin);
        match self.windows.read().entries.get(&header.window) {
            Some(window) => window.serve(from, operations, results, &mut outcome),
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

    fn serve_in_place(&self, request: &[u8], length: usize, send: SendReply) -> Option<()> {
        let (header, operation) = RequestHeader::read_from_prefix(request).ok()?;
        let head = [ReplyHeader::done(header.origin).as_bytes(), (Status::Done as u64).as_bytes()]
            .concat();
        let (bytes, send) = (length.checked_sub(head.len())?, |body: &[u8]| send(&head, body));
        self.windows.read().entries.get(&header.window)?.get_in_place(operation, bytes, send)
    }

    fn on_reply(&self, from: ProcessId, reply: &[u8]) {
        let Ok((header, results)) = ReplyHeader::read_from_prefix(reply) else { return };
        if let Some(origin) = self.origins.read().entries.get(&header.origin) {
            origin.on_reply(from, &header, results);
        }
    }

    /// Releases its locks, so that the other ranks can go on.
    fn on_lost(&self, process: ProcessId) {
        self.windows.read().entries.values().for_each(|window| window.on_lost(process));
    }

    fn on_departure(&self) {
        (self.on_departure)();
    }

    fn on_tcp_fallback(&self, message: &str) {
        ferry_ffi::say_once!("{message}");
    }

    fn on_accept_failed(&self, cause: &std::io::Error) {
        ferry_ffi::say!("cannot accept connections, so other ranks will lose this one: {cause}");
    }

    fn on_tick(&self) -> bool {
        self.windows.read().entries.values().filter(|window| window.on_tick()).count() > 0
    }
}
