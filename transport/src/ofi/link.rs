//! The link to another process, and its queues of remote memory accesses.

use super::endpoint::{Endpoint, Post, PostKind};
use super::operations::{Buffer, Operations};
use super::peer::{Contact, Peer};
use super::stream::{Kind, Message};
use super::worker::{Work, Worker};
use crate::Result;
use crate::api::*;
use ferry_cabi::stack::on_own_stack;
use parking_lot::Mutex;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// What the provider, its helper and its links have in common. The flags are relaxed: a stale one costs only time.
pub struct Shared {
    pub endpoint: Arc<Endpoint>,
    pub worker: Mutex<Worker>,
    /// Since the helper last looked.
    pub had_traffic: AtomicBool,
    /// Whether the helper sleeps until the provider has work, so that the program need not poll.
    pub is_quiet: AtomicBool,
    /// An event counter that ends the helper's sleep.
    pub doorbell: OwnedFd,
}

impl Shared {
    /// For work that may start something. The program's stack may be too small for a provider.
    pub fn work<T>(&self, work: impl FnOnce(&mut Worker) -> T) -> T {
        let outcome = on_own_stack(|| work(&mut self.worker.lock()));
        self.had_traffic.store(true, Relaxed);
        if self.is_quiet.load(Relaxed) {
            self.is_quiet.store(false, Relaxed);
            self.ring();
        }
        outcome
    }

    pub fn ring(&self) {
        // It fails only if it has been rung without end.
        _ = rustix::io::write(&self.doorbell, &1_u64.to_ne_bytes());
    }
}

#[derive(Clone)]
pub struct OfiLink {
    pub shared: Arc<Shared>,
    pub contact: Arc<Contact>,
}

impl OfiLink {
    fn with_peer<T>(&self, change: impl FnOnce(&mut Peer) -> T) -> T {
        self.shared
            .work(|worker| worker.with_peer(self.contact.id, change))
            .expect("a link keeps its contact")
    }
}

impl Link for OfiLink {
    fn id(&self) -> ProcessId {
        self.contact.id
    }

    /// A batch fits one frame.
    fn sizes(&self) -> MessageSizes {
        MessageSizes {
            piece: 64 << 10,
            batch: 15 << 10,
            batch_entries: usize::MAX,
            batched: 8 << 10,
            reserved: usize::MAX,
            lent_from: usize::MAX,
        }
    }

    fn try_call(
        &self,
        length: usize,
        reply_length: usize,
        fill: Fill,
        payload: Option<Payload>,
    ) -> Result<(), Full> {
        let payload = payload.map_or(&[][..], Payload::bytes);
        let has_credit = |peer: &Peer| {
            peer.loss.is_some() || peer.stream.has_credit(length + payload.len(), reply_length)
        };
        self.shared
            .worker
            .lock()
            .peers
            .get(&self.contact.id)
            .is_none_or(has_credit)
            .then_some(())
            .ok_or(Full)?;
        // Without the lock, since a fault on the program's buffer may take long. So each thread may exceed the credit once.
        let mut bytes = Vec::with_capacity(length + payload.len());
        bytes.resize(length, 0);
        fill(&mut bytes);
        bytes.extend_from_slice(payload);
        let request = Message { kind: Kind::Request, reply_length, bytes };
        self.with_peer(|peer| peer.loss.is_none().then(|| peer.stream.push(request)));
        Ok(())
    }

    fn wake(&self) {
        self.with_peer(Peer::ping_if_due);
    }

    fn probe_for_loss(&self) -> bool {
        self.wake();
        self.failure().is_some()
    }

    fn failure(&self) -> Option<&str> {
        self.contact.failure.get().map(String::as_str)
    }

    fn is_connected(&self) -> bool {
        self.contact.is_reached.load(Relaxed)
    }

    fn try_connect(&self) -> bool {
        self.is_connected() || self.probe_for_loss()
    }

    fn open_rma(&self) -> Option<Box<dyn Rma>> {
        Some(Box::new(Queue { link: self.clone(), operations: Arc::default() }))
    }
}

struct Queue {
    link: OfiLink,
    operations: Arc<Operations>,
}

impl Rma for Queue {
    fn domain(&self) -> &dyn RmaDomain {
        &*self.link.shared.endpoint
    }

    unsafe fn try_issue(&self, remote: RemoteAddress, op: &mut RmaOp) -> Result<(), Full> {
        let (direction, bytes) = match op {
            RmaOp::Put(bytes, _) => (Direction::Put, *bytes),
            RmaOp::Get(bytes, _) => (Direction::Get, *bytes),
            RmaOp::InPlace(direction, _, local) => (*direction, local.len()),
            RmaOp::Atomic(..) => unreachable!("the domain has no atomics"),
        };
        let (Key([key, first, start, _]), offset) = (remote.key, remote.offset as u64);
        let span = start + offset..start + offset + bytes as u64;
        let kind = match direction {
            Direction::Put => PostKind::Write(first + offset, key),
            Direction::Get => PostKind::Read(first + offset, key),
        };
        let (Self { link: OfiLink { shared, contact }, operations }, endpoint) =
            (self, &self.link.shared.endpoint);
        if contact.failure.get().is_some() {
            operations.add_failed();
            return Ok(());
        }
        (!operations.would_meet(direction, &span)).then_some(()).ok_or(Full)?;
        let slot = shared.worker.lock().take_slot(contact.id).ok_or(Full)?;
        let (post, buffer, fetched) = match op {
            RmaOp::Put(_, fill) => {
                let post = endpoint.buffer(slot, bytes, kind);
                // SAFETY: the slot is this operation's.
                fill(unsafe { std::slice::from_raw_parts_mut(post.local.0 as _, bytes) });
                (post, Buffer::None, Some(0))
            }
            RmaOp::Get(_, deliver) => {
                (endpoint.buffer(slot, bytes, kind), Buffer::Fetch(deliver()), Some(bytes))
            }
            RmaOp::InPlace(_, registration, local) => {
                let post = Post {
                    kind,
                    local: (local.start, bytes),
                    descriptor: registration.local_key as usize,
                };
                (post, Buffer::InPlace(Arc::clone(registration)), None)
            }
            RmaOp::Atomic(..) => unreachable!("it has no direction"),
        };
        let needs_proof = direction == Direction::Put && !endpoint.delivers_writes;
        let proof = needs_proof.then_some(PostKind::Read(first + offset + bytes as u64 - 1, key));
        let (queue, serial) = (operations.clone(), operations.add(direction, span, buffer));
        let work = Work::Rma { queue, serial, fetched, proof };
        // SAFETY: the caller keeps the local memory valid for that long.
        shared.work(|worker| unsafe { worker.start(contact.id, slot, post, work) });
        Ok(())
    }

    /// A write completes only once it is delivered.
    fn try_flush(&self, at_target: bool) -> Result<Serial, Full> {
        Ok(self.operations.last(at_target))
    }

    fn has_completed(&self, serial: Serial) -> bool {
        self.operations.has_completed(serial)
    }

    fn leave_flush_to_message(&self) {}

    fn halt(&self, discards: bool) {
        self.operations.halt(discards);
    }
}
