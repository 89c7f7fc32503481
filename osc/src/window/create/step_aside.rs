//! Leaves a window to one of Open MPI's own components, on all ranks together, where that may serve it
//! better: with GPU memory, or across a fabric that ferry cannot drive or has not run on.

use super::flags::Flags;
use super::local::Local;
use crate::gpu;
use crate::runtime::{PeerTable, Runtime};
use crate::settings::Checks;
use ferry_cabi::loader;
use ferry_ffi::delegate::{self, Candidate};
use ferry_ffi::{Created, Creation, HintState, Result, error, say_once};
use ferry_transport::Error;
use ferry_transport::api::Transport;
use ferry_transport::fabric::Fabric;
use std::fmt;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

fn others<'a>(creation: &'a Creation) -> impl Iterator<Item = Candidate<'a>> {
    delegate::candidates(creation, "ferry")
}

/// What this rank knows that bears on stepping aside.
pub fn flags(creation: &Creation, local: &Local) -> Flags {
    let settings = &local.runtime.settings;
    let spans_hosts =
        Fabric::of_this_host().is_some() && creation.comm.spans_hosts().unwrap_or(false);
    Flags::IS_ON_DEVICE.when(local.window.has_device_memory())
        | Flags::HAS_INTEL_GPU.when(delegate::accelerator(creation.mpi) == Some("ze"))
        | Flags::ASKS_FOR_FERRY.when(delegate::is_only_component("ferry"))
        | Flags::ASKS_FOR_NETWORK.when(settings.transports.names_network())
        | Flags::USES_TOOL.when(settings.profile.stats || settings.checks == Checks::Races)
        | Flags::SPANS_HOSTS.when(spans_hosts)
}

/// Why to step aside. It is the same on all ranks.
#[derive(Clone, Copy)]
pub enum Reason {
    /// The first rank that has such a fabric, if a slower way would take its place unasked.
    Fabric(usize, Fabric),
    /// See [`PeerTable::is_fork_unsafe`].
    ForkUnsafe,
    IntelGpu,
    DeviceMemory,
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fabric(rank, fabric) => {
                let how = if fabric.is_for_ofi() { "has not run on" } else { "cannot drive" };
                write!(formatter, "the host of rank {rank} has {fabric}, which ferry {how}")
            }
            Self::ForkUnsafe => write!(formatter, "{}", Error::ForkUnsafe),
            Self::IntelGpu => formatter.write_str("ferry cannot reach Intel's GPUs"),
            Self::DeviceMemory => formatter.write_str("the window has memory on a GPU"),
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

/// Whether the ranks cross hosts by nothing but the transport for a fabric.
fn uses_only_fabric(table: &PeerTable) -> bool {
    table.transports.iter().all(|it| it.is_local() || it.is_for_fabrics())
}

impl Reason {
    /// What is known before any transport starts. An endpoint of ferry's could take a context of the NIC that
    /// another component needs.
    pub fn foresee(any: Flags, fabrics: impl Iterator<Item = u16>) -> Option<Self> {
        let stays = Flags::ASKS_FOR_FERRY | Flags::ASKS_FOR_NETWORK | Flags::USES_TOOL;
        let counts = |it: &Fabric| {
            it.is_for_ofi() && any.contains(Flags::SPANS_HOSTS) && !any.intersects(stays)
        };
        Self::first_fabric(fabrics, counts)
    }

    fn first_fabric(
        fabrics: impl Iterator<Item = u16>,
        counts: impl Fn(&Fabric) -> bool,
    ) -> Option<Self> {
        fabrics.enumerate().find_map(|(rank, code)| {
            Some(Self::Fabric(rank, Fabric::from_repr(code).filter(&counts)?))
        })
    }

    /// `any` holds the flags of all ranks, and `fabrics` the code of each one's.
    pub fn find(table: &PeerTable, any: Flags, fabrics: impl Iterator<Item = u16>) -> Option<Self> {
        let is_free = table.hosts.len() > 1 && !any.contains(Flags::ASKS_FOR_NETWORK);
        let has_slow_way = table.transports.iter().any(|it| !it.is_local() && !it.has_rma());
        // Machines with the others often have a slower RoCE port too, for storage or management.
        let counts =
            |it: &Fabric| is_free && !uses_only_fabric(table) && (it.is_for_ofi() || has_slow_way);
        match Self::first_fabric(fabrics, counts) {
            _ if any.contains(Flags::ASKS_FOR_FERRY) => None,
            Some(reason) => Some(reason),
            None if is_free && table.is_fork_unsafe => Some(Self::ForkUnsafe),
            None if any.contains(Flags::HAS_INTEL_GPU) => Some(Self::IntelGpu),
            None => any.contains(Flags::IS_ON_DEVICE).then_some(Self::DeviceMemory),
        }
    }

    /// Tells the user if a slower way takes the place of a fabric.
    pub fn note_staying(self, creation: &Creation, table: &PeerTable, runtime: &Runtime) {
        let is_slower =
            matches!(self, Self::Fabric(..) | Self::ForkUnsafe) && !uses_only_fabric(table);
        if is_slower && creation.comm.rank == 0 {
            let why = runtime
                .why_no_rma()
                .filter(|_| matches!(self, Self::Fabric(_, it) if it.is_for_ofi()));
            let why = why.map_or(String::new(), |why| format!(" ({why})"));
            let slowest = table.transports.iter().last().map_or("", Transport::title);
            say_once!(
                "{self}, and no other component can serve this window, so it crosses hosts by \
                 {slowest}{why}; --mca osc ferry asks for that"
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
            let reason = Reason::find(&table, Flags::empty(), [0, fabric as u16].into_iter());
            assert_eq!(reason.is_none(), fabric == Fabric::Iwarp);
        }
    }
}
