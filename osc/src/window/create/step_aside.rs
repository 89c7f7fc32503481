//! Leaves a window to one of Open MPI's own components, on all ranks together, where that may serve it
//! better: with GPU memory, or across a fabric that ferry cannot drive.

use super::fabric::Fabric;
use super::local::Local;
use crate::gpu;
use crate::runtime::PeerTable;
use ferry_ffi::delegate::{self, Candidate};
use ferry_ffi::{Created, Creation, HintState, Result, error, say_once};
use ferry_transport::api::Transport;
use std::fmt;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// What one rank knows that bears on stepping aside. Each is 0 or 1, but for the code of the fabric.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Circumstances {
    pub is_on_device: u8,
    has_intel_gpu: u8,
    fabric: u8,
    asks_for_ferry: u8,
    asks_for_tcp: u8,
}

fn others<'a>(creation: &'a Creation) -> impl Iterator<Item = Candidate<'a>> {
    delegate::candidates(creation, "ferry")
}

impl Circumstances {
    pub fn new(creation: &Creation, local: &Local) -> Self {
        let allowed = local.runtime.settings.transports.allowed;
        Self {
            is_on_device: local.window.has_device_memory().into(),
            has_intel_gpu: (delegate::accelerator(creation.mpi) == Some("ze")).into(),
            fabric: Fabric::of_this_host().map_or(0, |it| it as u8),
            asks_for_ferry: others(creation).next().is_none().into(),
            asks_for_tcp: (!allowed.iter().any(Transport::has_rma)).into(),
        }
    }
}

/// Why to step aside. It is the same on all ranks.
#[derive(Clone, Copy)]
pub struct Reason {
    is_on_device: bool,
    /// Open MPI then takes buffers that ferry cannot tell from the host's.
    has_intel_gpu: bool,
    /// The first rank that has such a fabric, if TCP would take its place unasked.
    fabric: Option<(usize, Fabric)>,
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.fabric {
            Some((rank, fabric)) => write!(
                formatter,
                "the host of rank {rank} has {}, which ferry cannot drive",
                fabric.name()
            ),
            None if self.has_intel_gpu => formatter.write_str("ferry cannot reach Intel's GPUs"),
            None => formatter.write_str("the window has memory on a GPU"),
        }
    }
}

/// A component that accepts the window on one rank. An empty name ends the list.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Bid {
    name: [u8; 12],
    priority: i32,
}

/// Open MPI has had at most six components at a time.
const MOST_BIDS: usize = 8;

fn short_name(candidate: Candidate) -> [u8; 12] {
    std::array::from_fn(|index| candidate.name().as_bytes().get(index).copied().unwrap_or(0))
}

impl Reason {
    pub fn find(
        table: &PeerTable,
        mut all: impl Iterator<Item = Circumstances> + Clone,
    ) -> Option<Self> {
        let may_avoid_tcp = table.hosts.len() > 1
            && table.transports.has(Transport::Tcp)
            && all.clone().all(|it| it.asks_for_tcp == 0);
        let fabric_of =
            |(rank, it): (usize, Circumstances)| Some((rank, Fabric::from_code(it.fabric)?));
        let reason = Self {
            is_on_device: all.clone().any(|it| it.is_on_device != 0),
            has_intel_gpu: all.clone().any(|it| it.has_intel_gpu != 0),
            fabric: may_avoid_tcp.then(|| all.clone().enumerate().find_map(fabric_of)).flatten(),
        };
        let has_any = reason.is_on_device || reason.has_intel_gpu || reason.fabric.is_some();
        (has_any && all.all(|it| it.asks_for_ferry == 0)).then_some(reason)
    }

    /// Tells the user if TCP takes the place of a fabric.
    pub fn note_staying(self, creation: &Creation) {
        if self.fabric.is_some() && creation.comm.rank == 0 {
            say_once!(
                "{self}, and no other component can serve this window, so it crosses hosts by TCP; \
                 osc_ferry_transports=shm,tcp asks for that"
            );
        }
    }
}

/// Collective. The components that can serve the window on every rank, best first.
pub fn candidates<'a>(creation: &'a Creation) -> Result<Vec<Candidate<'a>>> {
    let mut bids = <[Bid; MOST_BIDS]>::new_zeroed();
    let accepted = others(creation)
        .map(|it| (it, Bid { name: short_name(it), priority: it.priority() }))
        .filter(|&(it, bid)| bid.priority >= 0 && is_able(it, creation));
    bids.iter_mut().zip(accepted).for_each(|(place, (_, bid))| *place = bid);
    let all = creation.comm.all_gather(bids)?;
    let lowest_priority = |name| {
        let of_rank =
            |bids: &[Bid; _]| bids.iter().find(|it| it.name == name).map(|it| it.priority);
        all.iter().map(of_rank).min()?
    };
    let mut common: Vec<_> =
        others(creation).filter_map(|it| Some((lowest_priority(short_name(it))?, it))).collect();
    common.sort_by_key(|&(priority, it)| (-priority, it.name()));
    Ok(common.into_iter().map(|(_, it)| it).collect())
}

/// Components accept windows that they then refuse, or crash on.
fn is_able(candidate: Candidate, creation: &Creation) -> bool {
    let own_kind = gpu::kind_of(creation.base).filter(|_| creation.size > 0);
    match (candidate.name(), own_kind) {
        ("pt2pt", _) if creation.mpi.is_multithreaded() => false,
        (_, None) => true,
        // It declines device memory that its transports cannot reach, if it knows it for that.
        ("rdma", Some(kind)) => delegate::accelerator(creation.mpi) == Some(kind),
        ("ucx", Some(kind)) => gpu::has_library(&format!("libuct_{kind}.so")),
        _ => false,
    }
}

/// Collective. Gives each candidate its turn, and the window the user's `hints` alone before each and
/// after the last. `None` if all of them fail on every rank.
pub fn hand_over<'a>(
    creation: &Creation,
    candidates: &[Candidate<'a>],
    mut hints: HintState,
) -> Result<Option<(Created, Candidate<'a>)>> {
    creation.win.swap_hints(&mut hints);
    for &candidate in candidates {
        hints = creation.win.fresh_hints(true)?;
        let outcome = candidate.create();
        let failures = creation.comm.all_gather(u8::from(outcome.is_err()))?;
        match failures.iter().position(|&it| it != 0) {
            None => return Ok(Some((outcome?, candidate))),
            Some(_) if !failures.contains(&0) => creation.win.swap_hints(&mut hints),
            // The others' parts stay behind: freeing them would wait for this rank.
            Some(rank) => {
                let name = candidate.name();
                let error = error!(Other, "osc/{name} could not create the window on rank {rank}");
                error.print();
                return Err(error);
            }
        }
    }
    Ok(None)
}
