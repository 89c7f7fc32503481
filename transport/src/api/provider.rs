//! One rule for reaching memory: its owner exports a range and gets a key, and another process imports
//! that key over its link to the owner.

use super::{Fabrics, Link, ProcessId, Registration, RmaDomain, Transport};
use crate::{Helper, Result};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// A process's end of one or more transports. `registry` lists those that exist.
pub trait Provider: Send + Sync {
    fn address(&self) -> Address;

    /// The same link each time. Each side must have connected before either calls the other.
    fn connect(&self, address: &Address, is_same_host: bool) -> Result<Arc<dyn Link>>;

    /// Makes a key for [`Link::import`]. The program may have mapped other pages over its own memory.
    ///
    /// # Safety
    /// Other processes may read and write the bytes for as long as the result lives.
    unsafe fn export(&self, bytes: Range<usize>, is_programs: bool) -> Result<Registration>;

    /// Sends a request with no reply to a process that has called this one, the way that replies go. It is in
    /// no order with this process's own calls. It never waits, so a [`Handler`](super::Handler) may use it.
    /// Returns false if there is no such way.
    fn notify(&self, _caller: ProcessId, _request: &[u8]) -> bool {
        false
    }

    /// Handles its messages and completions on one of the program's threads, and returns their number.
    fn poll(&self) -> usize;

    /// Sleeps until a poll would find something, if it can, and for that long at most. Returns whether one would.
    fn sleep(&self, _longest: Duration) -> bool {
        false
    }

    /// Counts as a poll, if a few loads show that one would find nothing.
    fn try_idle_poll(&self) -> bool {
        false
    }

    /// Has them handled while the program computes, if that takes a thread that it does not have anyway.
    fn start_helper(self: Arc<Self>) -> Result<Option<Helper>> {
        Ok(None)
    }

    /// Tells `forget` which processes have ended, and then drops the links to those that nothing holds.
    fn forget_ended(&self, forget: &dyn Fn(&[ProcessId]));

    /// Unmaps all imports that are not in use.
    fn drop_reserve(&self) {}

    /// The error tells the user why it has no remote memory access.
    fn rma_domain(&self) -> Result<&dyn RmaDomain, &str>;

    /// For the user: the device that carries that transport, if there is a choice.
    fn device_name(&self, _transport: Transport) -> Option<String> {
        None
    }
}

/// Those of one process.
pub struct Providers {
    /// For its own host. It exports at no cost, so its keys are published unasked.
    pub local: Arc<dyn Provider>,
    /// For other hosts, once it has started. Its exports may pin memory, so its keys are asked for.
    pub remote: OnceLock<Arc<dyn Provider>>,
    /// Whether messages may come. Relaxed: it is set before the window that needs it is used.
    pub are_polled: AtomicBool,
}

impl Providers {
    pub fn new(local: Arc<dyn Provider>) -> Arc<Self> {
        Arc::new(Self { local, remote: OnceLock::new(), are_polled: false.into() })
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<dyn Provider>> {
        std::iter::once(&self.local).chain(self.remote.get())
    }

    #[inline(always)]
    pub fn poll(&self) -> usize {
        if !self.are_polled.load(Relaxed) {
            return 0;
        }
        self.local.poll() + self.remote.get().map_or(0, |remote| remote.poll())
    }
}

/// All that another process needs to connect. Zeros say that there is no such provider.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Address {
    pub id: ProcessId,
    pub fabrics: Fabrics,
    /// Whether its remote memory access has atomics.
    pub has_atomics: u16,
    /// Whether it does without a device, since a `fork` would corrupt pinned memory.
    pub is_fork_unsafe: u16,
    opaque: [u64; 44],
    /// For a provider that works beside the one whose address is the rest.
    pub layer: LayerAddress,
}

/// libfabric's `FI_NAME_MAX`.
pub type LayerAddress = [u8; 64];

impl Address {
    pub fn new<T: IntoBytes + Immutable>(id: ProcessId, opaque: T) -> Self {
        let mut address = Self { id, ..Self::new_zeroed() };
        address.opaque.as_mut_bytes()[..size_of::<T>()].copy_from_slice(opaque.as_bytes());
        address
    }

    /// What its provider has put in.
    pub fn opaque<T: FromBytes>(&self) -> T {
        T::read_from_prefix(self.opaque.as_bytes()).expect("it was put in").0
    }
}
