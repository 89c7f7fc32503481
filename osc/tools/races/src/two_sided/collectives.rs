//! Order by collectives. Each of the program's is followed by one of ferry's on the same communicator,
//! which takes the clocks only where the program's takes data.

use super::communicators::Communicator;
use crate::{clock, windows};
use ferry_cabi::interpose::Call;
use ferry_ffi::InsideMpi;
use ferry_ffi::two_sided::{Flow, Transfer};
use parking_lot::Mutex;

/// Bytes of clocks that a rank takes in to keep them apart, which is enough for 256 ranks. Past that, a
/// count of zero from one rank counts as data.
const MOST_GATHERED: usize = 1 << 20;

/// The index of the argument that says how much a rank receives. It does not wait for those that send it
/// nothing, and so does not hear from them.
#[derive(Clone, Copy)]
pub enum Counts {
    None,
    One(usize),
    /// A list, by sender.
    Each(usize),
    /// A list, by receiver.
    Own(usize),
}

/// Those on their way to this rank.
pub struct Clocks {
    transfer: Transfer,
    are_heard: Vec<bool>,
}

/// Those of collectives that were complete at once, for which the program may never wait.
static UNAWAITED: Mutex<Vec<(u64, Transfer)>> = Mutex::new(Vec::new());

/// `call` is about to enter a collective.
pub fn enter(mpi: InsideMpi, call: &'static str, communicator: &Communicator, flow: Flow) {
    let own = clock::own_rank();
    let position = |rank| communicator.peers().iter().position(|&it| it == rank);
    let hears = |rank| match flow {
        Flow::FromRoot(root) if !communicator.is_root(root) => false,
        Flow::ToRoot(root) => communicator.world_rank(root) == Some(rank),
        Flow::ToHigherRanks => position(rank) > position(own),
        _ => position(rank).is_some(),
    };
    windows::before_telling(mpi, call, hears);
}

/// To follow the program's call, if this rank has taken part in that. It `blocks` if that does: a
/// nonblocking one could be taken for a part of a pending `MPI_Comm_idup`.
///
/// # Safety
/// `call` must be the program's, with that flow and those counts.
pub unsafe fn start(
    call: &Call,
    communicator: &Communicator,
    flow: Flow,
    counts: Counts,
    blocks: bool,
) -> Option<Clocks> {
    let (values, own) = (clock::values(), clock::own_rank());
    // Every rank of the job has this many values, so they all choose alike.
    let ranks = communicator.peers().len().max(communicator.members.len());
    let is_wanted =
        matches!(counts, Counts::Each(_)) && ranks * size_of_val(&*values) <= MOST_GATHERED;
    let apart = match flow {
        Flow::ToNeighbors => Some(communicator.handle.sources()),
        Flow::ToRoot(root) if is_wanted && !communicator.is_root(root) => Some(0),
        _ => is_wanted.then(|| communicator.peers().len()),
    };
    // SAFETY: the call has a count for each rank that sends to this one, or for each member.
    let is_zero = |at, index| unsafe {
        match call.has_suffix {
            true => call.arguments.read::<i64>(at, index) == 0,
            false => call.arguments.read::<i32>(at, index) == 0,
        }
    };
    let is_heard = |source| match counts {
        Counts::None => true,
        Counts::One(at) if call.has_suffix => call.arguments.0[at] != 0,
        Counts::One(at) => call.arguments.int(at) != 0,
        Counts::Each(at) => apart.is_none() || !is_zero(at, source),
        Counts::Own(at) => {
            !communicator.members.iter().position(|&it| it == own).is_some_and(|it| is_zero(at, it))
        }
    };
    let are_heard = (0..apart.unwrap_or(1)).map(is_heard).collect();
    // SAFETY: only calls to all, to a root or to neighbours have a count for each, and they were counted above.
    let transfer = unsafe { communicator.handle.spread(flow, values, apart, blocks) }.ok()?;
    Some(Clocks { transfer, are_heard })
}

pub fn finish(mpi: InsideMpi, clocks: Option<Clocks>) {
    let entries = clocks.map(|Clocks { transfer, are_heard }| {
        let values = transfer.finish();
        let heard = values.chunks(clock::length().max(1)).zip(are_heard).filter(|it| it.1);
        heard.flat_map(|it| clock::entries(it.0)).collect()
    });
    windows::learn(mpi, entries);
}

pub fn leave(communicator: &Communicator, clocks: Option<Clocks>) {
    let mut unawaited = UNAWAITED.lock();
    unawaited.extend(clocks.map(|it| (communicator.number, it.transfer)));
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
