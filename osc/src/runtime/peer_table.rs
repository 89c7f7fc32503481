//! How to reach each rank of a communicator. It is worked out for the first window, and remembered.

use super::progress::ProgressAgent;
use super::survey::transports_in_use;
use super::{Runtime, transport_error};
use crate::shared::MAX_RANKS_ON_HOST;
use ferry_ffi::{Comm, Result, error};
use ferry_transport::api::{Address, Link, ProcessId, Providers, Transport, Transports};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

#[derive(Default)]
pub struct PeerTable {
    pub fingerprint: u64,
    pub rank: usize,
    /// `None` for this rank itself.
    pub routes: Vec<Option<Route>>,
    /// The ranks whose shared memory this one maps, itself among them.
    pub mapped: Vec<usize>,
    /// Whether those are more than the host has cores.
    pub is_oversubscribed: bool,
    /// The ranks of each host.
    pub hosts: Vec<Vec<usize>>,
    /// The sets of ranks that map each other: the hosts, unless shared memory is ruled out.
    pub local_groups: Vec<Vec<usize>>,
    /// Those that any two of its ranks use.
    pub transports: Transports,
    /// The way through the NIC to each rank in `mapped`, if all ranks can use atomics on one fabric.
    pub loopbacks: Vec<Arc<dyn Link>>,
    /// Whether a rank does without its RDMA device, since a `fork` would corrupt pinned memory.
    pub is_fork_unsafe: bool,
    /// Whether it is for shared windows, which map their memory whatever the transports are.
    pub(super) is_for_sharing: bool,
    mapped_arenas: Mutex<MappedArenas>,
}

/// This process's arenas that every rank in `PeerTable::mapped` has mapped.
#[derive(Default)]
struct MappedArenas {
    serials: FxHashSet<u32>,
    /// The sum of all ranks' `Heap::unmappings` at the time. Any other sum voids the list.
    unmappings: u32,
}

pub struct Route {
    pub link: Arc<dyn Link>,
    pub transport: Transport,
    pub is_same_host: bool,
}

/// What each rank first tells the others.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Introduction {
    address: Address,
    /// The same for the processes that were launched together, and so end together.
    job: u64,
    allowed: Transports,
    spans_hosts: u32,
}

/// All that is known of a rank before it is connected to.
pub struct Member {
    pub host: usize,
    pub allowed: Transports,
    pub local: Address,
    /// Zeros if it has no such provider, or no rank needs one.
    pub remote: Address,
}

impl PeerTable {
    /// The same on every rank, and different for any other list of processes. Their ids are
    /// random, so a quick hash will do.
    pub fn fingerprint(members: impl Iterator<Item = ProcessId>) -> u64 {
        let mut hasher = rustc_hash::FxHasher::default();
        members.for_each(|member| hasher.write_u64(member));
        hasher.finish()
    }

    /// Collective. It may fail on some ranks only, so the caller must get them to agree.
    pub fn form(comm: &Comm, runtime: &Runtime, is_for_sharing: bool) -> Result<Self> {
        let allowed =
            if is_for_sharing { Transports::LOCAL } else { runtime.settings.transports.allowed };
        runtime.forget_ended();
        let all = comm.all_gather(Introduction {
            address: runtime.providers.local.address(),
            job: FxBuildHasher.hash_one(std::env::var_os("PMIX_NAMESPACE")),
            allowed,
            spans_hosts: comm.spans_hosts()?.into(),
        })?;
        let host_of = match all.iter().any(|member| member.spans_hosts != 0) {
            true => comm.all_gather(comm.first_rank_on_host()?)?,
            false => vec![0; all.len()],
        };
        check_hosts(&host_of, is_for_sharing)?;
        let is_local = |rank: usize| all[rank].allowed.has_local() && host_of[rank] == host_of[0];
        let remote = match all.len() == 1 || (0..all.len()).all(is_local) {
            true => vec![Address::new_zeroed(); all.len()],
            false => exchange_remote_addresses(comm, runtime, &all)?,
        };
        let member = |rank: usize| Member {
            host: host_of[rank],
            allowed: all[rank].allowed,
            local: all[rank].address,
            remote: remote[rank],
        };
        let members = Vec::from_iter((0..all.len()).map(member));
        let why_no_rma =
            allowed.iter().any(Transport::has_rma).then(|| runtime.why_no_rma_to_peer());
        let table = Self::connect(comm.rank, &members, &runtime.providers, why_no_rma)?;
        for &rank in table.mapped.iter().filter(|&&rank| all[rank].job != all[comm.rank].job) {
            table.link(rank).inspect(|link| link.expect_to_be_outlived());
            // The helper stays after its lease, and unmaps the peer if that ends first.
            drop(ProgressAgent::lease(runtime)?);
        }
        Ok(Self { is_for_sharing, ..table })
    }

    /// Connects the rank `own` to each other member, by the first provider that reaches it.
    pub fn connect(
        own: usize,
        all: &[Member],
        providers: &Providers,
        why_no_rma: Option<&str>,
    ) -> Result<Self> {
        // Ranks with the same number reach each other by the local provider.
        let local_group = |rank: usize| {
            if all[rank].allowed.has_local() { all[rank].host } else { all.len() + rank }
        };
        let groups = Vec::from_iter((0..all.len()).map(local_group));
        let fabrics = Vec::from_iter(all.iter().map(|it| it.remote.fabrics));
        let remote_to = |rank: usize| {
            providers.remote.get().zip(fabrics[own].shared_with(fabrics[rank]).next())
        };
        let connect = |rank: usize| {
            let (is_same_host, Member { local, remote, .. }) =
                (all[rank].host == all[own].host, &all[rank]);
            let (provider, transport, address) =
                match (groups[rank] == groups[own], remote_to(rank)) {
                    (true, _) => (&providers.local, Transport::LOCAL, local),
                    (false, Some((provider, transport))) => (provider, transport, remote),
                    (false, None) => return Err(no_way(rank, is_same_host, why_no_rma)),
                };
            let link = provider.connect(address, is_same_host).map_err(transport_error)?;
            Ok(Route { link, transport, is_same_host })
        };
        let routes = (0..all.len()).map(|rank| (rank != own).then(|| connect(rank)).transpose());
        let routes = routes.collect::<Result<_>>()?;
        let simplest = all[own].allowed.iter().min_by_key(|transport| transport.has_rma());
        let transports = match all.len() {
            1 => simplest.into_iter().fold(Transports::default(), Transports::with),
            _ => transports_in_use(&groups, &fabrics).map_err(|(a, b)| {
                error!(Other, "osc_ferry_transports leaves no way between ranks {a} and {b}")
            })?,
        };
        let mapped = Vec::from_iter((0..all.len()).filter(|&rank| groups[rank] == groups[own]));
        let has_atomics = |rank: usize| {
            all[rank].remote.has_atomics != 0 && remote_to(rank).is_some_and(|it| it.1.has_rma())
        };
        let nics = providers.remote.get().filter(|_| (0..all.len()).all(has_atomics));
        let loopbacks = nics
            .iter()
            .flat_map(|it| mapped.iter().map(|&rank| it.connect(&all[rank].remote, true)));
        let loopbacks = loopbacks.collect::<Result<_, _>>().map_err(transport_error)?;
        // SAFETY: the call takes no pointer. It counts the host's cores, however few this process is bound to.
        let cores = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as usize;
        Ok(Self {
            fingerprint: Self::fingerprint(all.iter().map(|member| member.local.id)),
            rank: own,
            is_oversubscribed: mapped.len() > cores,
            mapped,
            routes,
            hosts: group(&Vec::from_iter(all.iter().map(|it| it.host))),
            local_groups: group(&groups),
            transports,
            loopbacks,
            is_fork_unsafe: all.iter().any(|it| it.remote.is_fork_unsafe != 0),
            ..Self::default()
        })
    }

    pub fn link(&self, rank: usize) -> Option<&Arc<dyn Link>> {
        Some(&self.routes[rank].as_ref()?.link)
    }

    pub fn uses_network(&self) -> bool {
        self.mapped.len() < self.routes.len()
    }

    /// If the ranks on this host have mapped these arenas before, the sum of all ranks'
    /// unmappings at that time.
    pub fn mapped_as_of(&self, arenas: [u32; 2]) -> Option<u32> {
        let known = self.mapped_arenas.lock();
        (self.mapped.len() == 1 || arenas.iter().all(|arena| known.serials.contains(arena)))
            .then_some(known.unmappings)
    }

    pub fn note_mapped(&self, arenas: [u32; 2], unmappings: u32) {
        let mut known = self.mapped_arenas.lock();
        if std::mem::replace(&mut known.unmappings, unmappings) != unmappings {
            known.serials.clear();
        }
        known.serials.extend(arenas);
    }
}

/// The ranks that have each number, in the order of the numbers.
fn group(numbers: &[usize]) -> Vec<Vec<usize>> {
    let mut groups = BTreeMap::<usize, Vec<usize>>::new();
    numbers.iter().enumerate().for_each(|(rank, &it)| groups.entry(it).or_default().push(rank));
    groups.into_values().collect()
}

fn check_hosts(host_of: &[usize], is_for_sharing: bool) -> Result {
    let hosts = group(host_of);
    if is_for_sharing && hosts.len() > 1 {
        return Err(error!(RmaShared, "the ranks of a shared window are on {} hosts", hosts.len()));
    }
    if hosts.iter().any(|ranks| ranks.len() > MAX_RANKS_ON_HOST) {
        return Err(error!(Other, "a window can have {MAX_RANKS_ON_HOST} ranks on one host"));
    }
    Ok(())
}

/// Collective: a rank that cannot listen, or may not, still takes part.
fn exchange_remote_addresses(
    comm: &Comm,
    runtime: &Runtime,
    all: &[Introduction],
) -> Result<Vec<Address>> {
    let listens = |rank: usize| all[rank].allowed != Transports::LOCAL;
    let own = listens(comm.rank).then(|| runtime.start_remote().map(|it| it.address())).transpose();
    let addresses = comm.all_gather(own.clone().ok().flatten().unwrap_or(Address::new_zeroed()))?;
    own?;
    match (0..all.len()).find(|&rank| listens(rank) && addresses[rank].id != all[rank].address.id) {
        Some(rank) => Err(error!(Other, "rank {rank} cannot listen for connections")),
        None => Ok(addresses),
    }
}

fn no_way(rank: usize, is_same_host: bool, why_no_rma: Option<&str>) -> ferry_ffi::Error {
    let place = if is_same_host { "this" } else { "another" };
    let why = why_no_rma.map_or(String::new(), |why| format!(": {why}"));
    error!(Other, "osc_ferry_transports leaves no way to reach rank {rank}, on {place} host{why}")
}
