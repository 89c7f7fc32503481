//! A window of any flavor, addressed in bytes.

use crate::error::{Result, checked};
use mpi::collective::SystemOperation;
use mpi::raw::AsRaw;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use mpi_sys::*;
use std::ffi::{CStr, c_void};
use std::mem::zeroed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Create,
    Allocate,
    Dynamic,
    Shared,
    /// Created on memory from `MPI_Alloc_mem`, except on the last rank.
    CreateOnAllocMem,
    /// The same, attached in three regions.
    DynamicOnAllocMem,
}

/// Memory that the program gives to a window, as zeros.
enum Given {
    Ordinary(Vec<u64>),
    AllocMem(*mut c_void),
}

impl Given {
    fn new(bytes: usize, is_alloc_mem: bool) -> Self {
        if !is_alloc_mem || bytes == 0 {
            return Self::Ordinary(vec![0; bytes.div_ceil(8)]);
        }
        let mut base = std::ptr::null_mut::<c_void>();
        // SAFETY: the output is writable, and so are that many bytes of the block.
        unsafe {
            checked(MPI_Alloc_mem(bytes as MPI_Aint, RSMPI_INFO_NULL, (&raw mut base).cast()))
                .expect("it falls back on malloc");
            base.write_bytes(0, bytes);
        }
        Self::AllocMem(base)
    }

    fn base(&mut self) -> *mut c_void {
        match self {
            Self::Ordinary(words) => words.as_mut_ptr().cast(),
            Self::AllocMem(base) => *base,
        }
    }
}

impl Drop for Given {
    fn drop(&mut self) {
        if let Self::AllocMem(base) = *self {
            // SAFETY: it is from `MPI_Alloc_mem`, and its window is gone.
            unsafe { MPI_Free_mem(base) };
        }
    }
}

pub struct Window {
    pub raw: MPI_Win,
    pub flavor: Flavor,
    base: *mut u8,
    bytes: usize,
    /// The displacement of each rank's first byte.
    firsts: Vec<MPI_Aint>,
    _given: Given,
}

// SAFETY: a shared reference gives out only the handle, which MPI lets threads share.
unsafe impl Sync for Window {}

impl Flavor {
    /// The last does not span hosts.
    pub const ALL: [Self; 6] = [
        Self::Create,
        Self::Allocate,
        Self::Dynamic,
        Self::CreateOnAllocMem,
        Self::DynamicOnAllocMem,
        Self::Shared,
    ];
}

impl Window {
    /// Collective. If the communicator returns errors, so does the window, and a failure to create
    /// it is one on every rank. Panics unless ferry serves the window.
    pub fn new(comm: &SimpleCommunicator, flavor: Flavor, bytes: usize) -> Result<Self> {
        use Flavor::*;
        let is_given = !matches!(flavor, Allocate | Shared);
        let is_dynamic = matches!(flavor, Dynamic | DynamicOnAllocMem);
        let is_alloc_mem =
            matches!(flavor, CreateOnAllocMem | DynamicOnAllocMem) && comm.rank() + 1 < comm.size();
        let mut given = Given::new(if is_given { bytes } else { 0 }, is_alloc_mem);
        let (mut base, size, group) = (given.base(), bytes as MPI_Aint, comm.as_raw());
        // SAFETY: the outputs are writable, and `given` outlives the window.
        let raw = unsafe {
            let (mut raw, info, new_base) = (zeroed(), RSMPI_INFO_NULL, (&raw mut base).cast());
            checked(match flavor {
                Create | CreateOnAllocMem => MPI_Win_create(base, size, 1, info, group, &mut raw),
                Allocate => MPI_Win_allocate(size, 1, info, group, new_base, &mut raw),
                Dynamic | DynamicOnAllocMem => MPI_Win_create_dynamic(info, group, &mut raw),
                Shared => MPI_Win_allocate_shared(size, 1, info, group, new_base, &mut raw),
            })?;
            let mut handler = zeroed();
            MPI_Comm_get_errhandler(group, &mut handler);
            MPI_Win_set_errhandler(raw, handler);
            MPI_Errhandler_free(&mut handler);
            raw
        };
        let first = if is_dynamic { base as MPI_Aint } else { 0 };
        let mut firsts = vec![0; comm.size() as usize];
        comm.all_gather_into(&first, &mut firsts[..]);
        let window = Self { raw, flavor, base: base.cast(), bytes, firsts, _given: given };
        assert!(window.transports().is_some(), "ferry does not serve the window");
        if is_dynamic {
            window.attach_everywhere(comm)?;
        }
        Ok(window)
    }

    fn attach_everywhere(&self, comm: &SimpleCommunicator) -> Result {
        let regions = if self.flavor == Flavor::Dynamic { 1 } else { 3 };
        let attach = |index: usize| {
            let [start, end] = [index, index + 1].map(|edge| self.bytes * edge / regions);
            // SAFETY: the window owns that memory.
            unsafe {
                MPI_Win_attach(self.raw, self.base.add(start).cast(), (end - start) as MPI_Aint)
            }
        };
        let code = (0..regions).map(attach).max().unwrap_or(0);
        let mut worst = 0;
        comm.all_reduce_into(&code, &mut worst, SystemOperation::max());
        checked(code).and(checked(worst))
    }

    /// The value of the info key `ferry_transports`.
    pub fn transports(&self) -> Option<String> {
        // SAFETY: the window is live, and `value` has room for 63 characters and their end.
        unsafe {
            let (mut info, mut found, mut value) = (zeroed(), 0, [0; 64]);
            MPI_Win_get_info(self.raw, &mut info);
            MPI_Info_get(info, c"ferry_transports".as_ptr(), 63, value.as_mut_ptr(), &mut found);
            MPI_Info_free(&mut info);
            (found != 0).then(|| CStr::from_ptr(value.as_ptr()).to_string_lossy().into())
        }
    }

    pub fn displacement(&self, rank: i32, offset: usize) -> MPI_Aint {
        self.firsts[rank as usize] + offset as MPI_Aint
    }

    /// This rank's memory, between epochs.
    pub fn memory(&mut self) -> &mut [u8] {
        // SAFETY: the window has that many bytes, and no epoch is open.
        unsafe { std::slice::from_raw_parts_mut(self.base, self.bytes) }
    }

    /// Runs `access` between two fences.
    pub fn fenced(&self, access: impl FnOnce() -> Result) -> Result {
        // SAFETY: the window is live.
        checked(unsafe { MPI_Win_fence(0, self.raw) })?;
        access()?;
        // SAFETY: likewise.
        checked(unsafe { MPI_Win_fence(MPI_MODE_NOSUCCEED as i32, self.raw) })
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: the window is live, and every rank drops it.
        checked(unsafe { MPI_Win_free(&mut self.raw) }).expect("freeing a window");
    }
}
