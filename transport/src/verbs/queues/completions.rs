//! The completion queues of a device. Not every device can resize one, so more are made as
//! connections come, each as large as all before it.

use crate::verbs::library::abi::*;
use crate::verbs::library::{Owned, checked};
use crate::verbs::memory::Domain;
use parking_lot::RwLock;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{io, ptr};

/// mlx5 adds an entry, and rounds up to a power of two.
const FIRST: usize = 4095;

pub struct Completions {
    /// Each connection holds a reference to its own.
    queues: RwLock<Vec<Arc<CompletionQueue>>>,
    channel: Arc<CompletionChannel>,
    vector: i32,
}

struct CompletionChannel {
    raw: Owned<ibv_comp_channel>,
    domain: Arc<Domain>,
}

pub struct CompletionQueue {
    pub raw: Owned<ibv_cq>,
    entries: usize,
    channel: Arc<CompletionChannel>,
}

impl Completions {
    /// The processes of a host take turns with the device's interrupts.
    pub fn new(domain: &Arc<Domain>, local_rank: usize) -> io::Result<Self> {
        let (verbs, context) = (domain.verbs, &domain.port.context);
        // SAFETY: the context is open, and is dropped after the channel.
        let raw = unsafe {
            Owned::new((verbs.ibv_create_comp_channel)(context.raw), verbs.ibv_destroy_comp_channel)
        };
        let channel = Arc::new(CompletionChannel { raw: raw?, domain: domain.clone() });
        let vector = (local_rank % context.num_comp_vectors.max(1) as usize) as i32;
        let completions = Self { queues: RwLock::default(), channel, vector };
        rustix::io::ioctl_fionbio(completions.notifications(), true)?;
        Ok(completions)
    }

    /// A queue with room for all the `shared` receives, and for `each` entries of every connection
    /// that has it: when a pair fails, all its requests complete, signalled or not.
    pub fn share(&self, shared: usize, each: usize) -> io::Result<Arc<CompletionQueue>> {
        let mut queues = self.queues.write();
        // The list's own reference stands for the new connection.
        let has_room = |queue: &&Arc<CompletionQueue>| {
            shared + each * Arc::strong_count(queue) <= queue.entries
        };
        if let Some(queue) = queues.iter().find(has_room) {
            return Ok(queue.clone());
        }
        let CompletionChannel { raw: channel, domain } = &*self.channel;
        let so_far: usize = queues.iter().map(|queue| queue.entries).sum();
        let create = |wanted: usize| {
            let entries = wanted.min(domain.port.limits.max_cqe as usize);
            let (verbs, context) = (domain.verbs, domain.port.context.raw);
            // SAFETY: the channel and its context are live, and are dropped after the queue.
            let raw = unsafe {
                let raw = (verbs.ibv_create_cq)(context, entries as _, 0, channel.raw, self.vector);
                Owned::new(raw, verbs.ibv_destroy_cq)?
            };
            let channel = self.channel.clone();
            io::Result::Ok(Arc::new(CompletionQueue { raw, entries, channel }))
        };
        // Locked memory may be left for a small one only.
        let queue = create(so_far.max(FIRST)).or_else(|_| create(shared + each))?;
        // The helper may be asleep, having armed the others.
        queue.arm()?;
        queues.push(queue.clone());
        Ok(queue)
    }

    /// Readable once a completion has come after [`Self::arm`].
    pub fn notifications(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps it open.
        unsafe { BorrowedFd::borrow_raw(self.channel.raw.fd) }
    }

    /// Passes some completions of each queue to `deliver`, and returns their number.
    pub fn poll(&self, deliver: impl Fn(&ibv_wc) -> io::Result<()>) -> io::Result<usize> {
        let poll =
            self.channel.domain.port.context.ops.poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        let (mut room, mut total) = ([MaybeUninit::<ibv_wc>::uninit(); 16], 0);
        // Delivering may add a queue, so the list is not held meanwhile.
        for queue in (0..).map_while(|index| self.queues.read().get(index).map(|it| it.raw.raw)) {
            // SAFETY: no queue is removed. The call writes as many entries as it says, within the room.
            let found = unsafe {
                let found = poll(queue, room.len() as _, room.as_mut_ptr().cast());
                let found = usize::try_from(found).map_err(|_| io::ErrorKind::InvalidData)?;
                std::slice::from_raw_parts(room.as_ptr().cast::<ibv_wc>(), found)
            };
            found.iter().try_for_each(&deliver)?;
            total += found.len();
        }
        Ok(total)
    }

    pub fn arm(&self) -> io::Result<()> {
        self.queues.read().iter().try_for_each(|queue| queue.arm())
    }

    pub fn take_notification(&self) {
        let (verbs, mut queue) = (self.channel.domain.verbs, ptr::null_mut());
        // SAFETY: the channel is live, and names one of its queues if it has an event.
        unsafe {
            if (verbs.ibv_get_cq_event)(self.channel.raw.raw, &mut queue, &mut 0) == 0 {
                (verbs.ibv_ack_cq_events)(queue, 1);
            }
        }
    }
}

impl CompletionQueue {
    fn arm(&self) -> io::Result<()> {
        let arm = self.channel.domain.port.context.ops.req_notify_cq;
        // SAFETY: the queue is live.
        checked(unsafe { arm.ok_or(io::ErrorKind::Unsupported)?(self.raw.raw, 0) })
    }
}
