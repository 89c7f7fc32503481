//! Order by collectives. Each of the program's is followed by one of ferry's on the same communicator,
//! which takes the clocks only where the program's takes data.

use super::communicators::Communicator;
use crate::{clock, windows};
use ferry_ffi::InsideMpi;
use ferry_ffi::two_sided::{Flow, ROOT, Transfer};
use parking_lot::Mutex;

/// Those of collectives that were complete at once, for which the program may never wait.
static UNAWAITED: Mutex<Vec<(u64, Transfer)>> = Mutex::new(Vec::new());

/// `call` is about to enter a collective.
pub fn enter(mpi: InsideMpi, call: &'static str, communicator: &Communicator, flow: Flow) {
    let own = clock::own_rank();
    let position = |rank| communicator.peers().iter().position(|&it| it == rank);
    let hears = |rank| match flow {
        Flow::FromRoot(root) if root != ROOT && communicator.world_rank(root) != Some(own) => false,
        Flow::ToRoot(root) => communicator.world_rank(root) == Some(rank),
        Flow::ToHigherRanks => position(rank) > position(own),
        _ => position(rank).is_some(),
    };
    windows::before_telling(mpi, call, hears);
}

/// To follow the program's call, if this rank has taken part in that. It `blocks` if that does: a
/// nonblocking one could be taken for a part of a pending `MPI_Comm_idup`.
pub fn start(communicator: &Communicator, flow: Flow, blocks: bool) -> Option<Transfer> {
    communicator.handle.spread(flow, clock::values(), blocks).ok()
}

pub fn finish(mpi: InsideMpi, transfer: Option<Transfer>) {
    let (values, length) = (transfer.map(Transfer::finish), clock::length().max(1));
    let entries = values.as_ref().map(|it| it.chunks(length).flat_map(clock::entries).collect());
    windows::learn(mpi, entries);
}

pub fn leave(communicator: &Communicator, transfer: Option<Transfer>) {
    let mut unawaited = UNAWAITED.lock();
    unawaited.extend(transfer.map(|it| (communicator.number, it)));
    unawaited.retain_mut(|(_, it)| !it.is_complete());
}

/// The communicator is about to be freed, or without one all are.
pub fn finish_unawaited(communicator: Option<&Communicator>) {
    let all = std::mem::take(&mut *UNAWAITED.lock());
    for (number, transfer) in all {
        match communicator.is_none_or(|it| it.number == number) {
            true => _ = transfer.finish(),
            false => UNAWAITED.lock().push((number, transfer)),
        }
    }
}
