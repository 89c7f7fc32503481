//! Memory that the device may use.

pub mod bounce;
pub mod reserve;
pub mod word;

use super::config::Config;
use super::library::abi::*;
use super::library::{Owned, Verbs};
use super::port::Port;
use super::port::sizes::Sizes;
use crate::api::{Access, Key, Registration, RemoteAddress};
use crate::memory::Pages;
use crate::{Error, Result};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};
use std::io;
use std::sync::Arc;

/// A protection domain on the chosen port. Everything else is made from it.
pub struct Domain {
    pub raw: Owned<ibv_pd>,
    pub port: Port,
    pub verbs: &'static Verbs,
    pub config: Config,
    pub sizes: Sizes,
    /// Whether windows are left unpinned.
    pub pages_on_demand: bool,
}

/// A registration. Its keys die with it.
pub struct MemoryRegion {
    raw: Owned<ibv_mr>,
    _domain: Arc<Domain>,
}

/// A shorter write keeps its order. It may be the flag that says that earlier ones have come.
pub const RELAXED_FROM: usize = 8 << 10;

/// The same bytes of a [`Domain::export`], for a write that may pass earlier ones. Nothing else passes it.
pub fn relaxed(remote: RemoteAddress) -> RemoteAddress {
    let Key([start, _, second, _]) = remote.key;
    RemoteAddress { key: Key([start, second, second, 0]), ..remote }
}

/// `None` if there is no limit.
pub fn lockable_bytes() -> Option<usize> {
    getrlimit(Resource::Memlock).current.map(|bytes| bytes as usize)
}

impl Domain {
    pub fn new(verbs: &'static Verbs, port: Port, config: Config) -> Result<Arc<Self>> {
        // SAFETY: the context is open, and is dropped after the domain.
        let raw =
            unsafe { Owned::new((verbs.ibv_alloc_pd)(port.context.raw), verbs.ibv_dealloc_pd) };
        Ok(Arc::new(Self {
            raw: raw.map_err(Error::pinning("make a protection domain"))?,
            sizes: Sizes::new(&port.limits, port.attributes.max_msg_sz, lockable_bytes()),
            pages_on_demand: config.pages_on_demand && port.pages_on_demand(),
            port,
            verbs,
            config,
        }))
    }

    pub fn remote_access(&self) -> u32 {
        let atomics = if self.port.has_atomics() { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | atomics
    }

    /// A completion proves that local memory is written, in whatever order. Only remote access needs one.
    ///
    /// # Safety
    /// The memory must be usable as `access` says for as long as the region lives.
    pub unsafe fn region(
        self: &Arc<Self>,
        start: usize,
        bytes: usize,
        access: Access,
    ) -> Result<MemoryRegion> {
        // SAFETY: the memory is usable so.
        unsafe { self.region_in_order(start, bytes, access, access == Access::Remote) }
    }

    /// The same for peers, with a second key for [`relaxed`] if that is allowed. Under a limit on locked memory
    /// there is none, since each counts towards that.
    ///
    /// # Safety
    /// As for [`Self::region`].
    pub unsafe fn export(self: &Arc<Self>, start: usize, bytes: usize) -> Result<Registration> {
        // SAFETY: the memory is usable so, while the result holds both regions.
        let region =
            |is_strict| unsafe { self.region_in_order(start, bytes, Access::Remote, is_strict) };
        let (strict, has_second) = (
            region(true)?,
            self.config.relaxes_order && bytes >= RELAXED_FROM && lockable_bytes().is_none(),
        );
        let relaxed = has_second.then(|| region(false).ok()).flatten();
        let second_key = relaxed.as_ref().unwrap_or(&strict).raw.rkey;
        let mut registration = strict.registration(start, relaxed);
        registration.key.0[2] = second_key.into();
        Ok(registration)
    }

    unsafe fn region_in_order(
        self: &Arc<Self>,
        start: usize,
        bytes: usize,
        access: Access,
        is_strict: bool,
    ) -> Result<MemoryRegion> {
        let order =
            if self.config.relaxes_order && !is_strict { IBV_ACCESS_RELAXED_ORDERING } else { 0 };
        // SAFETY: the device uses the memory only as the flags allow, and while the region lives.
        let register = |flags| unsafe {
            self.adopt((self.verbs.ibv_reg_mr)(self.raw.raw, start, bytes, flags | order))
        };
        let flags = match access {
            Access::Source => 0,
            Access::Destination => IBV_ACCESS_LOCAL_WRITE,
            Access::Remote => self.remote_access(),
        };
        // No page is pinned or faulted in then.
        let is_on_demand = access == Access::Remote && self.pages_on_demand;
        let Some(Ok(region)) = is_on_demand.then(|| register(flags | IBV_ACCESS_ON_DEMAND)) else {
            return register(flags).map_err(Error::pinning(format!("register {bytes} bytes")));
        };
        // Or the device would fault once on each page that exists, too. It is only advice.
        if let Some(advise) = self.port.extensions().and_then(|table| table.advise_mr) {
            let advice = IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT;
            // SAFETY: the piece lies in a region of this domain.
            unsafe { advise(self.raw.raw, advice, 0, &mut region.piece(start, bytes), 1) };
        }
        Ok(region)
    }

    /// # Safety
    /// `raw` must be a new registration in this domain, or null with `errno` set.
    pub unsafe fn adopt(self: &Arc<Self>, raw: *mut ibv_mr) -> io::Result<MemoryRegion> {
        // SAFETY: the registration is new, and this call destroys such a one.
        let raw = unsafe { Owned::new(raw, self.verbs.ibv_dereg_mr)? };
        Ok(MemoryRegion { raw, _domain: self.clone() })
    }
}

impl MemoryRegion {
    /// Peers name its first byte by `address`. `memory` is dropped after it.
    pub fn registration(self, address: usize, memory: impl Send + Sync + 'static) -> Registration {
        let key = Key([address as u64, self.raw.rkey.into(), 0, 0]);
        Registration { key, local_key: self.raw.lkey.into(), _resources: Box::new((self, memory)) }
    }

    pub fn piece(&self, address: usize, bytes: usize) -> ibv_sge {
        ibv_sge { addr: address as u64, length: bytes as u32, lkey: self.raw.lkey }
    }
}

/// Registered memory of ferry's own, zeroed at first.
pub struct RegisteredBuffer {
    pub region: MemoryRegion,
    pub memory: Pages,
}

impl RegisteredBuffer {
    /// `bytes` must not be zero.
    pub fn new(domain: &Arc<Domain>, bytes: usize, access: Access) -> Result<Self> {
        // Whole pages, since a child may lack them, and must not lack its neighbours on the heap.
        let memory = Pages::private(bytes.next_multiple_of(page_size()));
        let memory = memory.map_err(Error::system("allocate a buffer"))?;
        // SAFETY: the region is dropped before the memory.
        Ok(Self { region: unsafe { domain.region(memory.range().start, bytes, access)? }, memory })
    }

    pub fn address(&self) -> usize {
        self.memory.range().start
    }
}
