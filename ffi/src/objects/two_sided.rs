//! Messages and collectives of a tool's own, and what it must know to read the program's.

use super::group::OwnedGroup;
use crate::error::checked;
use crate::library::abi::Handle;
use crate::library::{ompi, symbols};
use crate::{Result, modex};
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::LazyLock;

pub const ANY_SOURCE: i32 = -1;
pub const ANY_TAG: i32 = -1;
/// The root's own argument in a collective between two groups.
pub const ROOT: i32 = -4;
pub const ERR_TRUNCATE: i32 = 15;
pub(crate) const CART: i32 = 1;
pub(crate) const GRAPH: i32 = 2;
pub(crate) const DIST_GRAPH: i32 = 3;

/// `MPI_Status`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    error: i32,
    pub cancelled: i32,
    pub(crate) bytes: usize,
}

ferry_cabi::symbols! {
    /// The blocking collectives are given a request like their twins, and ignore it.
    Calls {
        PMPI_Allgather(*const u64, c_int, Handle, *mut u64, c_int, Handle, Handle, *mut Handle) -> c_int;
        PMPI_Allreduce(*const u64, *mut u64, c_int, Handle, Handle, Handle, *mut Handle) -> c_int;
        PMPI_Bcast(*mut u64, c_int, Handle, c_int, Handle, *mut Handle) -> c_int;
        PMPI_Cartdim_get(Handle, *mut c_int) -> c_int;
        PMPI_Comm_dup(Handle, *mut Handle) -> c_int;
        PMPI_Comm_remote_group(Handle, *mut Handle) -> c_int;
        PMPI_Comm_test_inter(Handle, *mut c_int) -> c_int;
        PMPI_Dist_graph_neighbors_count(Handle, *mut c_int, *mut c_int, *mut c_int) -> c_int;
        PMPI_Gather(*const u64, c_int, Handle, *mut u64, c_int, Handle, c_int, Handle, *mut Handle) -> c_int;
        PMPI_Graph_neighbors_count(Handle, c_int, *mut c_int) -> c_int;
        PMPI_Iallgather(*const u64, c_int, Handle, *mut u64, c_int, Handle, Handle, *mut Handle) -> c_int;
        PMPI_Iallreduce(*const u64, *mut u64, c_int, Handle, Handle, Handle, *mut Handle) -> c_int;
        PMPI_Ibcast(*mut u64, c_int, Handle, c_int, Handle, *mut Handle) -> c_int;
        PMPI_Igather(*const u64, c_int, Handle, *mut u64, c_int, Handle, c_int, Handle, *mut Handle) -> c_int;
        PMPI_Ineighbor_allgather(*const u64, c_int, Handle, *mut u64, c_int, Handle, Handle, *mut Handle) -> c_int;
        PMPI_Improbe(c_int, c_int, Handle, *mut c_int, *mut Handle, *mut Status) -> c_int;
        PMPI_Ireduce(*const u64, *mut u64, c_int, Handle, Handle, c_int, Handle, *mut Handle) -> c_int;
        PMPI_Iscan(*const u64, *mut u64, c_int, Handle, Handle, Handle, *mut Handle) -> c_int;
        PMPI_Isend(*const u8, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int;
        PMPI_Mrecv(*mut u8, c_int, Handle, *mut Handle, *mut Status) -> c_int;
        PMPI_Neighbor_allgather(*const u64, c_int, Handle, *mut u64, c_int, Handle, Handle, *mut Handle) -> c_int;
        PMPI_Reduce(*const u64, *mut u64, c_int, Handle, Handle, c_int, Handle, *mut Handle) -> c_int;
        PMPI_Scan(*const u64, *mut u64, c_int, Handle, Handle, Handle, *mut Handle) -> c_int;
        PMPI_Send(*const u8, c_int, Handle, c_int, c_int, Handle) -> c_int;
        PMPI_Test(*mut Handle, *mut c_int, *mut Status) -> c_int;
        PMPI_Topo_test(Handle, *mut c_int) -> c_int;
        PMPI_Wait(*mut Handle, *mut Status) -> c_int;
    }
    data {
        ompi_mpi_comm_null: Handle,
        ompi_mpi_comm_self: Handle,
        ompi_mpi_op_max: Handle,
        ompi_mpi_int64_t: Handle,
        ompi_request_null: Handle,
    }
}

static CALLS: LazyLock<Calls> =
    LazyLock::new(|| Calls::resolve(symbols::find).expect("every MPI 3.1 has these calls"));

/// Whether the handle is `MPI_REQUEST_NULL`, or the one that all requests share that are complete at once.
pub fn is_placeholder(request: usize) -> bool {
    [CALLS.ompi_request_null, ompi().symbols.ompi_request_empty].contains(&(request as Handle))
}

/// Who hears from whom in a collective.
#[derive(Clone, Copy)]
pub enum Flow {
    AllToAll,
    FromRoot(i32),
    ToRoot(i32),
    ToHigherRanks,
    ToNeighbors,
}

/// Any communicator, for a thread inside MPI.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CommHandle(pub(crate) usize);

/// Values on their way.
pub struct Transfer<T = u64> {
    request: Handle,
    sent: Vec<T>,
    received: Vec<T>,
}

// SAFETY: any thread inside MPI may complete a request.
unsafe impl<T: Send> Send for Transfer<T> {}

impl CommHandle {
    /// `None` for `MPI_COMM_NULL`.
    ///
    /// # Safety
    /// But for comparisons, the result may be used only inside MPI, and while it is a live communicator.
    pub unsafe fn new(handle: usize) -> Option<Self> {
        (handle != CALLS.ompi_mpi_comm_null.addr()).then_some(Self(handle))
    }

    /// `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
    ///
    /// # Safety
    /// As for [`Self::new`].
    pub unsafe fn predefined() -> [Self; 2] {
        [ompi().symbols.ompi_mpi_comm_world, CALLS.ompi_mpi_comm_self].map(|it| Self(it.addr()))
    }

    pub(crate) fn raw(self) -> Handle {
        self.0 as Handle
    }

    /// Collective.
    pub fn duplicate(self) -> Result<Self> {
        let mut copy = null_mut();
        // SAFETY: the communicator is live, and the copy is an output.
        checked("MPI_Comm_dup", unsafe { (CALLS.PMPI_Comm_dup)(self.raw(), &mut copy) })?;
        Ok(Self(copy.addr()))
    }

    /// The ranks in `MPI_COMM_WORLD` of this process's group, and of the other one if there are two.
    /// `None` if any member has none.
    pub fn members(self) -> Option<(Vec<u32>, Option<Vec<u32>>)> {
        let job = modex::own_name().job;
        let ranks = |group: OwnedGroup| {
            let ranks = group.names().map(|it| (it.job == job).then_some(it.rank));
            ranks.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())
        };
        let (mut is_inter, mut remote) = (0, null_mut());
        // SAFETY: the communicator is live, and only one between two groups is asked for the other.
        unsafe {
            let local = ranks(OwnedGroup::of(self.raw()).ok()?)?;
            (CALLS.PMPI_Comm_test_inter)(self.raw(), &mut is_inter);
            if is_inter == 0 {
                return Some((local, None));
            }
            checked("", (CALLS.PMPI_Comm_remote_group)(self.raw(), &mut remote)).ok()?;
            Some((local, Some(ranks(OwnedGroup(remote))?)))
        }
    }

    pub fn start_sending_bytes(self, bytes: Vec<u8>, rank: u32, tag: i32) -> Result<Transfer<u8>> {
        let (mut request, byte) = (null_mut(), ompi().symbols.ompi_mpi_byte);
        // SAFETY: the transfer keeps the bytes until it is complete.
        let code = unsafe {
            let (from, count) = (bytes.as_ptr(), bytes.len() as c_int);
            (CALLS.PMPI_Isend)(from, count, byte, rank as c_int, tag, self.raw(), &mut request)
        };
        checked("MPI_Isend", code).map(|()| Transfer { request, sent: bytes, received: Vec::new() })
    }

    /// It may wait for the receiver. At most 2 GiB are sent.
    pub fn send_bytes(self, bytes: &[u8], rank: u32, tag: i32) {
        let (count, byte) =
            (bytes.len().try_into().unwrap_or(c_int::MAX), ompi().symbols.ompi_mpi_byte);
        // SAFETY: there are that many bytes.
        unsafe { (CALLS.PMPI_Send)(bytes.as_ptr(), count, byte, rank as c_int, tag, self.raw()) };
    }

    /// The next such message, if it has come.
    pub fn try_receive_bytes(self, rank: u32, tag: i32) -> Option<Vec<u8>> {
        let (mut has_come, mut message, mut status) = (0, null_mut(), Status::default());
        // SAFETY: the bytes have room for the message that was found, which no other thread can take.
        unsafe {
            (CALLS.PMPI_Improbe)(
                rank as c_int,
                tag,
                self.raw(),
                &mut has_come,
                &mut message,
                &mut status,
            );
            let mut bytes = (has_come != 0).then(|| vec![0; status.bytes])?;
            let (count, byte) = (bytes.len() as c_int, ompi().symbols.ompi_mpi_byte);
            (CALLS.PMPI_Mrecv)(bytes.as_mut_ptr(), count, byte, &mut message, &mut status);
            Some(bytes)
        }
    }

    pub fn receive_bytes(self, rank: u32, tag: i32) -> Vec<u8> {
        std::iter::repeat_with(|| self.try_receive_bytes(rank, tag))
            .flatten()
            .next()
            .unwrap_or_default()
    }

    /// Starts a collective that gives each rank the words of those that it hears from: the greatest at
    /// each place, or one list after another if they are kept `apart`. No word may pass `i64::MAX`.
    ///
    /// # Safety
    /// Words from neighbours must be kept apart, and others only on their way to all or to a root.
    /// `apart` must be the number of ranks that send to this one.
    pub unsafe fn spread(
        self,
        flow: Flow,
        words: Vec<u64>,
        apart: Option<usize>,
        blocks: bool,
    ) -> Result<Transfer> {
        let mut transfer = Transfer {
            request: CALLS.ompi_request_null,
            received: words.repeat(apart.unwrap_or(1)),
            sent: words,
        };
        let (from, to) = (transfer.sent.as_ptr(), transfer.received.as_mut_ptr());
        let (count, word, form) =
            (transfer.sent.len() as c_int, CALLS.ompi_mpi_int64_t, usize::from(blocks));
        let (max, comm, request) = (CALLS.ompi_mpi_op_max, self.raw(), &raw mut transfer.request);
        // SAFETY: the transfer keeps both lists, of the lengths that each call needs, until it is complete.
        let code = unsafe {
            match flow {
                Flow::AllToAll if apart.is_some() => [CALLS.PMPI_Iallgather, CALLS.PMPI_Allgather]
                    [form](
                    from, count, word, to, count, word, comm, request,
                ),
                Flow::ToRoot(root) if apart.is_some() => [CALLS.PMPI_Igather, CALLS.PMPI_Gather]
                    [form](
                    from, count, word, to, count, word, root, comm, request,
                ),
                Flow::AllToAll => [CALLS.PMPI_Iallreduce, CALLS.PMPI_Allreduce][form](
                    from, to, count, word, max, comm, request,
                ),
                Flow::FromRoot(root) => [CALLS.PMPI_Ibcast, CALLS.PMPI_Bcast][form](
                    to, count, word, root, comm, request,
                ),
                Flow::ToRoot(root) => [CALLS.PMPI_Ireduce, CALLS.PMPI_Reduce][form](
                    from, to, count, word, max, root, comm, request,
                ),
                Flow::ToHigherRanks => [CALLS.PMPI_Iscan, CALLS.PMPI_Scan][form](
                    from, to, count, word, max, comm, request,
                ),
                Flow::ToNeighbors => {
                    let calls = [CALLS.PMPI_Ineighbor_allgather, CALLS.PMPI_Neighbor_allgather];
                    calls[form](from, count, word, to, count, word, comm, request)
                }
            }
        };
        checked("a collective of ferry's own", code).map(|()| transfer)
    }

    /// How many neighbours send to this rank.
    pub fn sources(self) -> usize {
        let (comm, [mut kind, mut rank, mut count]) = (self.raw(), [0; 3]);
        // SAFETY: the communicator is live, and each call suits its topology.
        unsafe {
            (CALLS.PMPI_Topo_test)(comm, &mut kind);
            (ompi().symbols.PMPI_Comm_rank)(comm, &mut rank);
            match kind {
                CART => (CALLS.PMPI_Cartdim_get)(comm, &mut count),
                GRAPH => (CALLS.PMPI_Graph_neighbors_count)(comm, rank, &mut count),
                DIST_GRAPH => {
                    (CALLS.PMPI_Dist_graph_neighbors_count)(comm, &mut count, &mut 0, &mut 0)
                }
                _ => 0,
            };
        }
        count as usize * if kind == CART { 2 } else { 1 }
    }
}

impl<T> Transfer<T> {
    pub fn is_complete(&mut self) -> bool {
        let mut is_complete = 0;
        // SAFETY: the request is this one's, or by now `MPI_REQUEST_NULL`.
        unsafe { (CALLS.PMPI_Test)(&mut self.request, &mut is_complete, null_mut()) };
        is_complete != 0
    }

    /// Waits, and returns what has come.
    pub fn finish(mut self) -> Vec<T> {
        // SAFETY: as in `is_complete`.
        unsafe { (CALLS.PMPI_Wait)(&mut self.request, null_mut()) };
        std::mem::take(&mut self.received)
    }
}

impl<T> Drop for Transfer<T> {
    /// Open MPI may still use the values of one that is not complete.
    fn drop(&mut self) {
        if !is_placeholder(self.request.addr()) {
            std::mem::forget([&mut self.sent, &mut self.received].map(std::mem::take));
        }
    }
}
