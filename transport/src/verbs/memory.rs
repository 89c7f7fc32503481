//! Memory that the device may use.

use super::abi::*;
use super::config::Config;
use super::library::{Owned, Verbs};
use super::port::Port;
use crate::api::{Access, Registration, RemoteKey};
use crate::{Error, Result};
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::io;
use std::sync::Arc;

/// A protection domain on the chosen port. Everything else is made from it.
pub struct Domain {
    pub(super) raw: Owned<ibv_pd>,
    pub(super) port: Port,
    pub(super) verbs: &'static Verbs,
    pub(super) config: Config,
}

/// A registration. Its keys die with it.
pub struct Region {
    raw: Owned<ibv_mr>,
    _domain: Arc<Domain>,
}

impl Domain {
    pub(super) fn new(verbs: &'static Verbs, port: Port, config: Config) -> Result<Arc<Self>> {
        // SAFETY: the context is open, and is dropped after the domain.
        let raw =
            unsafe { Owned::new((verbs.ibv_alloc_pd)(port.context.raw), verbs.ibv_dealloc_pd) };
        Ok(Arc::new(Self {
            raw: raw.map_err(Error::pinning("make a protection domain"))?,
            port,
            verbs,
            config,
        }))
    }

    pub(super) fn remote_access(&self) -> u32 {
        let atomics = if self.port.has_atomics() { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | atomics
    }

    /// # Safety
    /// The memory must be usable as `access` says for as long as the region lives.
    pub unsafe fn region(
        self: &Arc<Self>,
        start: usize,
        bytes: usize,
        access: Access,
    ) -> Result<Region> {
        let flags = match access {
            Access::Source => 0,
            Access::Destination => IBV_ACCESS_LOCAL_WRITE,
            Access::Remote => self.remote_access(),
        };
        // SAFETY: passed on.
        let region =
            unsafe { self.adopt((self.verbs.ibv_reg_mr)(self.raw.raw, start, bytes, flags)) };
        region.map_err(Error::pinning(format!("register {bytes} bytes")))
    }

    /// # Safety
    /// `raw` must be a new registration in this domain, or null with `errno` set.
    pub(super) unsafe fn adopt(self: &Arc<Self>, raw: *mut ibv_mr) -> io::Result<Region> {
        // SAFETY: passed on.
        let raw = unsafe { Owned::new(raw, self.verbs.ibv_dereg_mr)? };
        Ok(Region { raw, _domain: self.clone() })
    }
}

impl Region {
    /// Peers name its first byte by `address`. `memory` is dropped after it.
    pub fn registration(self, address: usize, memory: impl Send + Sync + 'static) -> Registration {
        let remote_key = RemoteKey([address as u64, self.raw.rkey.into()]);
        Registration {
            remote_key,
            local_key: self.raw.lkey.into(),
            _resources: Box::new((self, memory)),
        }
    }

    pub(super) fn piece(&self, address: usize, bytes: usize) -> ibv_sge {
        ibv_sge { addr: address as u64, length: bytes as u32, lkey: self.raw.lkey }
    }
}

/// Registered memory of ferry's own, zeroed at first.
pub struct Buffer {
    pub(super) region: Region,
    memory: Allocation,
}

struct Allocation(usize, Layout);

impl Buffer {
    /// `bytes` must not be zero.
    pub(super) fn new(domain: &Arc<Domain>, bytes: usize, access: Access) -> Result<Self> {
        let layout = Layout::from_size_align(bytes, bytes.next_power_of_two().min(4096))
            .expect("ferry's buffers are small");
        // SAFETY: the layout has a size.
        let start = std::ptr::NonNull::new(unsafe { alloc_zeroed(layout) });
        let start =
            start.ok_or(io::ErrorKind::OutOfMemory).map_err(Error::system("allocate a buffer"))?;
        let memory = Allocation(start.as_ptr() as usize, layout);
        // SAFETY: the region is dropped before the memory.
        Ok(Self { region: unsafe { domain.region(memory.0, bytes, access)? }, memory })
    }

    pub(super) fn address(&self) -> usize {
        self.memory.0
    }

    pub(super) fn registration(self) -> Registration {
        self.region.registration(self.memory.0, self.memory)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { dealloc(self.0 as *mut u8, self.1) };
    }
}
