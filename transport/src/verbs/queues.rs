//! The completion queue and the receive queue that all connections of a device share.

use super::abi::*;
use super::library::{Owned, checked};
use super::memory::{Buffer, Domain};
use crate::api::Access;
use crate::{Error, Result};
use parking_lot::Mutex;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::Arc;

/// The longest send.
pub const SLOT_BYTES: usize = 8 << 10;
/// When all are in use the senders' NICs pause and try again, so nothing is lost.
pub const SLOTS: usize = 256;
/// Marks the id of a receive, since a failed completion does not say what it was.
const RECEIVE: u64 = 1 << 63;

pub struct Queues {
    pub receives: Owned<ibv_srq>,
    slots: Buffer,
    pub completions: Owned<ibv_cq>,
    capacity: Mutex<usize>,
    channel: Owned<ibv_comp_channel>,
    pub domain: Arc<Domain>,
}

impl Queues {
    pub fn new(domain: Arc<Domain>) -> Result<Self> {
        let (verbs, context) = (domain.verbs, domain.port.context.raw);
        let capacity = domain.port.limits.max_cqe.min(4095);
        let slots = Buffer::new(&domain, SLOTS * SLOT_BYTES, Access::Destination)?;
        let attr = ibv_srq_attr { max_wr: SLOTS as u32, max_sge: 1, srq_limit: 0 };
        // SAFETY: each is made from live objects, and the fields are dropped in the opposite order.
        let create = || unsafe {
            let channel = (verbs.ibv_create_comp_channel)(context);
            let channel = Owned::new(channel, verbs.ibv_destroy_comp_channel)?;
            let completions = (verbs.ibv_create_cq)(context, capacity, 0, channel.raw, 0);
            let completions = Owned::new(completions, verbs.ibv_destroy_cq)?;
            let receives = (verbs.ibv_create_srq)(
                domain.raw.raw,
                &mut ibv_srq_init_attr { srq_context: 0, attr },
            );
            let receives = Owned::new(receives, verbs.ibv_destroy_srq)?;
            let capacity = Mutex::new(capacity as usize);
            let queues = Self { receives, slots, completions, capacity, channel, domain };
            rustix::io::ioctl_fionbio(queues.notifications(), true)?;
            (0..SLOTS as u64).try_for_each(|slot| queues.post_receive(RECEIVE | slot))?;
            io::Result::Ok(queues)
        };
        create().map_err(Error::pinning("make the device's queues"))
    }

    /// Readable once a completion has come after [`Self::arm`].
    pub fn notifications(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps it open.
        unsafe { BorrowedFd::borrow_raw(self.channel.fd) }
    }

    /// Makes room for `completions` of sends, as far as the device has it.
    pub fn reserve(&self, completions: usize) -> io::Result<()> {
        let most = self.domain.port.limits.max_cqe as usize;
        let wanted = ((SLOTS + completions + 1).next_power_of_two() - 1).min(most);
        let mut capacity = self.capacity.lock();
        if wanted > *capacity {
            // SAFETY: the queue is live, and providers lock it against polls.
            checked(unsafe {
                (self.domain.verbs.ibv_resize_cq)(self.completions.raw, wanted as _)
            })?;
            *capacity = wanted;
        }
        Ok(())
    }

    /// Fills the front of `room`.
    pub fn poll<'a>(
        &self,
        room: &'a mut [std::mem::MaybeUninit<ibv_wc>],
    ) -> io::Result<&'a [ibv_wc]> {
        let poll = self.domain.port.context.ops.poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the call writes as many entries as it says, and at most as many as there is room for.
        unsafe {
            let found = poll(self.completions.raw, room.len() as _, room.as_mut_ptr().cast());
            let found = usize::try_from(found).map_err(|_| io::ErrorKind::InvalidData)?;
            Ok(std::slice::from_raw_parts(room.as_ptr().cast(), found))
        }
    }

    pub fn arm(&self) -> io::Result<()> {
        let arm = self.domain.port.context.ops.req_notify_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the queue is live.
        checked(unsafe { arm(self.completions.raw, 0) })
    }

    pub fn take_notification(&self) {
        let (verbs, mut queue) = (self.domain.verbs, ptr::null_mut());
        // SAFETY: the channel is live, and names its one queue if it has an event.
        unsafe {
            if (verbs.ibv_get_cq_event)(self.channel.raw, &mut queue, &mut 0) == 0 {
                (verbs.ibv_ack_cq_events)(queue, 1);
            }
        }
    }

    /// The address of the slot that a completion has filled, if it is a receive's.
    pub fn slot(&self, id: u64) -> Option<usize> {
        (id & RECEIVE != 0).then(|| self.slots.address() + (id ^ RECEIVE) as usize * SLOT_BYTES)
    }

    /// Hands the slot of a receive's id to the device.
    pub fn post_receive(&self, id: u64) -> io::Result<()> {
        let post = self.domain.port.context.ops.post_srq_recv.ok_or(io::ErrorKind::Unsupported)?;
        let slot = self.slot(id).ok_or(io::ErrorKind::InvalidInput)?;
        let mut piece = self.slots.region.piece(slot, SLOT_BYTES);
        let mut request =
            ibv_recv_wr { wr_id: id, next: ptr::null_mut(), sg_list: &mut piece, num_sge: 1 };
        // SAFETY: the slot is registered, and is not read until its next completion.
        checked(unsafe { post(self.receives.raw, &mut request, &mut ptr::null_mut()) })
    }
}
