//! What ferry needs of a GPU runtime.

use crate::memory::layout::Run;
use ferry_ffi::{Result, error};
use ferry_transport::api::Direction;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::NonNull;
use std::rc::Rc;

/// The most that is staged at a time, for each buffer.
pub const PIECE: usize = 1 << 20;

/// Looks a symbol up in a runtime's library.
pub type Find<'a> = &'a dyn Fn(&str) -> Option<NonNull<c_void>>;

pub trait GpuRuntime {
    /// As Open MPI, UCX and the MPI Forum name it.
    fn kind(&self) -> &'static str;

    /// `None` for the host's memory. This neither starts the runtime nor needs a context.
    fn describe(&self, address: usize) -> Option<Attributes>;

    /// Runs `work` with that memory's context or device as the thread's, which is then as before.
    fn enter(&self, memory: &Attributes, work: &dyn Fn() -> Result) -> Result;

    /// Gives `work` a stream of the current device, and waits for that also if `work` fails.
    fn on_stream(&self, work: &dyn Fn(usize) -> Result) -> Result;

    /// Starts a put to the device, or a get from it.
    ///
    /// # Safety
    /// The copy must stay valid on both sides until the stream has been waited for.
    unsafe fn start(&self, direction: Direction, copy: &Copy, stream: usize) -> Result;
}

#[derive(Default)]
pub struct Attributes {
    pub device: c_int,
    /// CUDA's. Memory from a pool or from `cuMemCreate` has none.
    pub context: usize,
    /// Of the whole allocation.
    pub start: usize,
    pub size: usize,
}

/// A run on the device, whose blocks lie together on the host. Several blocks rise and do not overlap.
pub struct Copy {
    pub host: usize,
    pub device: Run,
}

pub struct Allocation {
    pub runtime: Rc<dyn GpuRuntime>,
    pub attributes: Attributes,
    /// What one call may copy.
    pub range: Range<usize>,
}

impl Allocation {
    pub fn of(runtime: &Rc<dyn GpuRuntime>, address: usize) -> Option<Self> {
        let attributes = runtime.describe(address)?;
        let range = attributes.start..attributes.start + attributes.size;
        // HIP reports only the low 32 bits of a size.
        let range = if range.contains(&address) { range } else { address..address + PIECE };
        Some(Self { runtime: runtime.clone(), attributes, range })
    }
}

/// Turns the code from one of a runtime's calls into a result.
pub fn checked(call: &str, code: c_int) -> Result {
    if code == 0 { Ok(()) } else { Err(error!(Other, "{call} failed with code {code}")) }
}
