//! Leaves a window to one of Open MPI's own components, on all ranks together, where that may serve it
//! better: with GPU memory, or across a fabric that ferry cannot drive.

use super::fabric::Fabric;
use super::local::Local;
use crate::gpu;
use crate::runtime::PeerTable;
use ferry_cabi::loader;
use ferry_ffi::delegate::{self, Candidate};
use ferry_ffi::{Created, Creation, HintState, Result, error, say_once};
use ferry_transport::Error;
use ferry_transport::api::Transport;
use std::fmt;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// What one rank knows that bears on stepping aside. Each is 0 or 1, but for the code of the fabric.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StepAsideFlags {
    pub is_on_device: u8,
    has_intel_gpu: u8,
    fabric: u8,
    asks_for_ferry: u8,
    /// For TCP, or for a certain RDMA device.
    asks_for_network: u8,
}

fn others<'a>(creation: &'a Creation) -> impl Iterator<Item = Candidate<'a>> {
    delegate::candidates(creation, "ferry")
}

impl StepAsideFlags {
    pub fn new(creation: &Creation, local: &Local) -> Self {
        let transports = &local.runtime.settings.transports;
        let may_use_rma = transports.allowed.iter().any(Transport::has_rma);
        Self {
            is_on_device: local.window.has_device_memory().into(),
            has_intel_gpu: (delegate::accelerator(creation.mpi) == Some("ze")).into(),
            fabric: Fabric::of_this_host().map_or(0, |it| it as u8),
            asks_for_ferry: delegate::is_only_component("ferry").into(),
            asks_for_network: (!may_use_rma || transports.names_device()).into(),
        }
    }
}

/// Why to step aside. It is the same on all ranks.
#[derive(Clone, Copy)]
pub struct Reason {
    is_on_device: bool,
    /// Open MPI then takes buffers that ferry cannot tell from the host's.
    has_intel_gpu: bool,
    /// The first rank that has such a fabric, if a slower way would take its place unasked.
    fabric: Option<(usize, Fabric)>,
    /// See [`PeerTable::fork_unsafe_rank`].
    fork_unsafe_rank: Option<usize>,
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.fabric {
            Some((rank, fabric)) => write!(
                formatter,
                "the host of rank {rank} has {}, which ferry cannot drive",
                fabric.name()
            ),
            None if self.fork_unsafe_rank.is_some() => write!(formatter, "{}", Error::ForkUnsafe),
            None if self.has_intel_gpu => formatter.write_str("ferry cannot reach Intel's GPUs"),
            None => formatter.write_str("the window has memory on a GPU"),
        }
    }
}

/// A component that accepts the window on one rank. An empty name ends the list.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ComponentPriority {
    name: [u8; 12],
    priority: i32,
}

/// Open MPI has had at most six components at a time.
const MOST_COMPONENTS: usize = 8;

fn short_name(candidate: Candidate) -> [u8; 12] {
    std::array::from_fn(|index| candidate.name().as_bytes().get(index).copied().unwrap_or(0))
}

impl Reason {
    pub fn find(
        table: &PeerTable,
        mut all: impl Iterator<Item = StepAsideFlags> + Clone,
    ) -> Option<Self> {
        let is_free = table.hosts.len() > 1 && all.clone().all(|it| it.asks_for_network == 0);
        let has_slow_way = table.transports.iter().any(|it| !it.is_local() && !it.has_rma());
        // Machines with the others often have a slower RoCE port too, for storage or management.
        let counts = |&it: &Fabric| it != Fabric::Iwarp || has_slow_way;
        let fabric_of = |(rank, it): (usize, StepAsideFlags)| {
            Some((rank, Fabric::from_code(it.fabric).filter(counts)?))
        };
        let reason = Self {
            is_on_device: all.clone().any(|it| it.is_on_device != 0),
            has_intel_gpu: all.clone().any(|it| it.has_intel_gpu != 0),
            fabric: is_free.then(|| all.clone().enumerate().find_map(fabric_of)).flatten(),
            fork_unsafe_rank: table.fork_unsafe_rank.filter(|_| is_free),
        };
        let has_any = reason.is_on_device || reason.has_intel_gpu || reason.is_about_network();
        (has_any && all.all(|it| it.asks_for_ferry == 0)).then_some(reason)
    }

    fn is_about_network(self) -> bool {
        self.fabric.is_some() || self.fork_unsafe_rank.is_some()
    }

    /// Tells the user if a slower way takes the place of a fabric.
    pub fn note_staying(self, creation: &Creation, table: &PeerTable) {
        if self.is_about_network() && creation.comm.rank == 0 {
            let slowest = table.transports.iter().last().map_or("", Transport::title);
            say_once!(
                "{self}, and no other component can serve this window, so it crosses hosts by \
                 {slowest}; --mca osc ferry asks for that"
            );
        }
    }
}

/// Collective. The components that can serve the window on every rank, best first.
pub fn candidates<'a>(creation: &'a Creation) -> Result<Vec<Candidate<'a>>> {
    let mut priorities = <[ComponentPriority; MOST_COMPONENTS]>::new_zeroed();
    let accepted = others(creation)
        .map(|it| (it, ComponentPriority { name: short_name(it), priority: it.priority() }))
        .filter(|&(it, own)| own.priority >= 0 && is_able(it, creation));
    priorities.iter_mut().zip(accepted).for_each(|(place, (_, own))| *place = own);
    let all = creation.comm.all_gather(priorities)?;
    let lowest_priority = |name| {
        let of_rank = |priorities: &[ComponentPriority; MOST_COMPONENTS]| {
            priorities.iter().find(|it| it.name == name).map(|it| it.priority)
        };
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
        ("ucx", Some(kind)) => !loader::paths_of(&format!("libuct_{kind}.so")).is_empty(),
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

#[cfg(test)]
mod tests {
    use super::*;
    use ferry_transport::api::Transports;

    #[test]
    fn verbs_between_the_hosts_keeps_a_window_only_beside_iwarp() {
        let mut table = PeerTable::default();
        table.hosts = vec![vec![0], vec![1]];
        table.transports = Transports::default().with(Transport::Verbs);
        for fabric in [Fabric::Efa, Fabric::Slingshot, Fabric::OmniPath, Fabric::Iwarp] {
            let all =
                [0, fabric as u8].map(|fabric| StepAsideFlags { fabric, ..Default::default() });
            assert_eq!(Reason::find(&table, all.into_iter()).is_none(), fabric == Fabric::Iwarp);
        }
    }
}
