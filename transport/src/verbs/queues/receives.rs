//! The slots into which sends are received: in one queue for all connections, if the device has that.

use crate::Result;
use crate::api::Access;
use crate::verbs::library::abi::*;
use crate::verbs::library::{Owned, checked};
use crate::verbs::memory::{Domain, RegisteredBuffer};
use crate::verbs::port::sizes::SLOT_BYTES;
use std::sync::Arc;
use std::{io, ptr};

/// Marks the id of a receive, since a failed completion does not say what it was.
const RECEIVE: u64 = 1 << 63;

pub fn is_receive(id: u64) -> bool {
    id & RECEIVE != 0
}

pub struct Slots {
    buffer: RegisteredBuffer,
    pub count: usize,
}

impl Slots {
    pub fn new(domain: &Arc<Domain>, count: usize) -> Result<Self> {
        Ok(Self {
            buffer: RegisteredBuffer::new(domain, count * SLOT_BYTES, Access::Destination)?,
            count,
        })
    }

    pub fn ids(&self) -> impl Iterator<Item = u64> + use<> {
        (0..self.count as u64).map(|slot| RECEIVE | slot)
    }

    pub fn address(&self, id: u64) -> usize {
        let slot = (id ^ RECEIVE) as usize;
        assert!(slot < self.count);
        self.buffer.address() + slot * SLOT_BYTES
    }

    /// # Safety
    /// `post` must be the call for `queue`, which must be destroyed before the slots. The slot may
    /// not be read until its next completion.
    pub unsafe fn post<Q>(
        &self,
        id: u64,
        queue: *mut Q,
        post: Post<Q, ibv_recv_wr>,
    ) -> io::Result<()> {
        let mut piece = self.buffer.region.piece(self.address(id), SLOT_BYTES);
        let mut request =
            ibv_recv_wr { wr_id: id, next: ptr::null_mut(), sg_list: &mut piece, num_sge: 1 };
        // SAFETY: the call is for that queue, which copies the request.
        checked(unsafe {
            post.ok_or(io::ErrorKind::Unsupported)?(queue, &mut request, &mut ptr::null_mut())
        })
    }
}

pub struct SharedReceives {
    pub raw: Owned<ibv_srq>,
    pub slots: Slots,
    domain: Arc<Domain>,
}

impl SharedReceives {
    /// `None` if the device has no such queue. Some say so only when asked for one.
    pub fn new(domain: &Arc<Domain>) -> Result<Option<Arc<Self>>> {
        let (verbs, wanted) = (domain.verbs, domain.sizes.shared_slots);
        let attr = ibv_srq_attr { max_wr: wanted as u32, max_sge: 1, srq_limit: 0 };
        let mut request = ibv_srq_init_attr { srq_context: 0, attr };
        // SAFETY: the domain is live, and is dropped after the queue.
        let create = || unsafe {
            Owned::new((verbs.ibv_create_srq)(domain.raw.raw, &mut request), verbs.ibv_destroy_srq)
        };
        let Some(Ok(raw)) = (wanted > 0).then(create) else { return Ok(None) };
        let slots = Slots::new(domain, wanted.min(request.attr.max_wr as usize))?;
        let receives = Self { raw, slots, domain: domain.clone() };
        let posted = receives.slots.ids().try_for_each(|id| receives.post(id));
        posted.map_err(crate::Error::system("post receives"))?;
        Ok(Some(Arc::new(receives)))
    }

    /// Hands the slot of a receive's id to the device.
    pub fn post(&self, id: u64) -> io::Result<()> {
        // SAFETY: the queue is dropped first. A slot is read only between its completion and this.
        unsafe { self.slots.post(id, self.raw.raw, self.domain.port.context.ops.post_srq_recv) }
    }
}
