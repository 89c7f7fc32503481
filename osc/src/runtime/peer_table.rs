//! How to reach each rank of a communicator. It is worked out for the first window, and remembered.

use super::progress::ProgressAgent;
use super::survey::transports_in_use;
use super::{Runtime, transport_error};
use crate::shared::MAX_RANKS_ON_HOST;
use ferry_ffi::{Comm, Result, error};
use ferry_transport::api::{Fabrics, Link, ProcessId, SingleCopy, Transport, Transports};
use ferry_transport::memory::Location;
use ferry_transport::registry::{Contact, Network};
use ferry_transport::shm;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hasher};
use std::io;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Default)]
pub struct PeerTable {
    pub fingerprint: u64,
    pub rank: usize,
    /// `None` for this rank itself.
    pub connections: Vec<Option<Connection>>,
    /// The ranks whose shared memory this one maps, itself among them.
    pub mapped: Vec<usize>,
    /// Whether those are more than the host has cores.
    pub is_oversubscribed: bool,
    /// The ranks of each host.
    pub hosts: Vec<Vec<usize>>,
    /// The sets of ranks that map each other: the hosts, unless shared memory is ruled out.
    pub shm_groups: Vec<Vec<usize>>,
    /// Those that any two of its ranks use.
    pub transports: Transports,
    /// The way through the NIC to each rank in `mapped`, if all ranks can use atomics on one fabric.
    pub loopbacks: Vec<Arc<dyn Link>>,
    /// The first rank that does without its RDMA device, since a `fork` would corrupt pinned memory.
    pub fork_unsafe_rank: Option<usize>,
    /// Whether it is for shared windows, which map their memory whatever the transports are.
    pub(super) is_for_sharing: bool,
    mapped_arenas: Mutex<MappedArenas>,
}

/// This process's arenas that every rank in `PeerTable::mapped` has mapped.
#[derive(Default)]
struct MappedArenas {
    serials: FxHashSet<u32>,
    /// The sum of all ranks' `Node::unmappings` at the time. Any other sum voids the list.
    unmappings: u32,
}

pub struct Connection {
    pub link: Arc<dyn Link>,
    pub transport: Transport,
    pub is_same_host: bool,
    /// If this rank maps the other's shared memory.
    pub shm: Option<Arc<shm::Peer>>,
    /// Or why not.
    pub single_copy: io::Result<Arc<dyn SingleCopy>>,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Introduction {
    address: shm::Address,
    /// The same for the processes that were launched together, and so end together.
    job: u64,
    allowed: Transports,
    single_copy: u16,
    spans_hosts: u16,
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
        let allowed = if is_for_sharing {
            Transports::default().with(Transport::Shm)
        } else {
            runtime.settings.transports.allowed
        };
        runtime.forget_ended();
        let all = comm.all_gather(Introduction {
            address: runtime.node.address(),
            job: FxBuildHasher.hash_one(std::env::var_os("PMIX_NAMESPACE")),
            allowed,
            single_copy: runtime.settings.single_copy.into(),
            spans_hosts: comm.spans_hosts()?.into(),
        })?;
        let host_of = match all.iter().any(|member| member.spans_hosts != 0) {
            true => comm.all_gather(comm.first_rank_on_host()?)?,
            false => vec![0; all.len()],
        };
        let hosts = group_by_host(&host_of, is_for_sharing)?;
        // Ranks reach each other by shared memory if they have the same number.
        let shm_group = |rank: usize| {
            if all[rank].allowed.has(Transport::Shm) { host_of[rank] } else { all.len() + rank }
        };
        let (shm_groups, own): (Vec<_>, _) = ((0..all.len()).map(shm_group).collect(), comm.rank);
        let (network, listeners) =
            match shm_groups.iter().any(|&shm_group| shm_group != shm_groups[own]) {
                true => exchange_listeners(comm, runtime, &all)?,
                false => (None, Vec::new()),
            };
        let is_fork_unsafe = u8::from(network.is_some_and(|it| it.is_fork_unsafe));
        let fork_unsafe_rank = match hosts.len() {
            1 => None,
            _ => comm.all_gather(is_fork_unsafe)?.iter().position(|&it| it != 0),
        };
        let fabrics: Vec<Fabrics> = listeners.iter().map(Contact::fabrics).collect();
        let transport_to = |rank: usize| fabrics[own].shared_with(fabrics[rank]).next();
        let unreachable = |(a, b): (usize, usize)| {
            let is_cut_off =
                |&rank: &usize| shm_groups[rank] != shm_groups[own] && transport_to(rank).is_none();
            (0..all.len()).find(is_cut_off).map_or_else(
                || error!(Other, "osc_ferry_transports leaves no way between ranks {a} and {b}"),
                |rank| no_way(runtime, rank, host_of[rank] == host_of[own]),
            )
        };
        let simplest = allowed.iter().min_by_key(|transport| transport.has_rma());
        let transports = match all.len() {
            1 => simplest.into_iter().fold(Transports::default(), Transports::with),
            _ => transports_in_use(&shm_groups, &fabrics).map_err(unreachable)?,
        };

        let connect = |rank: usize| {
            let is_same_host = host_of[rank] == host_of[own];
            if shm_groups[rank] == shm_groups[own] {
                return Connection::by_shm(runtime, &all[own], &all[rank]);
            }
            let way = network.zip(transport_to(rank));
            let (network, transport) = way.ok_or_else(|| no_way(runtime, rank, is_same_host))?;
            let (link, single_copy) = (
                network.link(&listeners[rank], is_same_host),
                Err(io::ErrorKind::Unsupported.into()),
            );
            Ok(Connection { link, transport, is_same_host, shm: None, single_copy })
        };
        let connections =
            (0..all.len()).map(|rank| (rank != own).then(|| connect(rank)).transpose());
        let mapped: Vec<_> =
            (0..all.len()).filter(|&rank| shm_groups[rank] == shm_groups[own]).collect();
        let has_atomics = |rank: usize| {
            listeners[rank].has_atomics() && transport_to(rank).is_some_and(Transport::has_rma)
        };
        let loopbacks =
            network.filter(|_| (0..all.len()).all(has_atomics)).map_or(Vec::new(), |network| {
                mapped.iter().map(|&rank| network.link(&listeners[rank], true)).collect()
            });
        Ok(Self {
            fingerprint: Self::fingerprint(all.iter().map(|member| member.address.id)),
            rank: own,
            is_oversubscribed: mapped.len() > shm::cores(),
            mapped,
            connections: connections.collect::<Result<_>>()?,
            hosts,
            shm_groups: group(&shm_groups),
            transports,
            loopbacks,
            fork_unsafe_rank,
            is_for_sharing,
            mapped_arenas: Mutex::default(),
        })
    }

    pub fn link(&self, rank: usize) -> Option<&Arc<dyn Link>> {
        Some(&self.connections[rank].as_ref()?.link)
    }

    pub fn shm_peer(&self, rank: usize) -> Option<&Arc<shm::Peer>> {
        self.connections[rank].as_ref()?.shm.as_ref()
    }

    pub fn uses_network(&self) -> bool {
        self.mapped.len() < self.connections.len()
    }

    /// If the ranks on this host have mapped all these blocks before, the sum of all ranks'
    /// unmappings at that time.
    pub fn mapped_as_of(&self, mut blocks: impl Iterator<Item = Location>) -> Option<u32> {
        let known = self.mapped_arenas.lock();
        (self.mapped.len() == 1
            || blocks.all(|block| known.serials.contains(&block.arena.serial())))
        .then_some(known.unmappings)
    }

    pub fn note_mapped(&self, blocks: impl Iterator<Item = Location>, unmappings: u32) {
        let mut known = self.mapped_arenas.lock();
        if std::mem::replace(&mut known.unmappings, unmappings) != unmappings {
            known.serials.clear();
        }
        known.serials.extend(blocks.map(|block| block.arena.serial()));
    }
}

/// The ranks that have each number, in the order of the numbers.
fn group(numbers: &[usize]) -> Vec<Vec<usize>> {
    let mut groups = BTreeMap::<usize, Vec<usize>>::new();
    numbers.iter().enumerate().for_each(|(rank, &it)| groups.entry(it).or_default().push(rank));
    groups.into_values().collect()
}

fn group_by_host(host_of: &[usize], is_for_sharing: bool) -> Result<Vec<Vec<usize>>> {
    let hosts = group(host_of);
    if is_for_sharing && hosts.len() > 1 {
        return Err(error!(RmaShared, "the ranks of a shared window are on {} hosts", hosts.len()));
    }
    if hosts.iter().any(|ranks| ranks.len() > MAX_RANKS_ON_HOST) {
        return Err(error!(Other, "a window can have {MAX_RANKS_ON_HOST} ranks on one host"));
    }
    Ok(hosts)
}

/// Collective: a rank that cannot listen, or may not, still takes part.
fn exchange_listeners<'a>(
    comm: &Comm,
    runtime: &'a Runtime,
    all: &[Introduction],
) -> Result<(Option<&'a Network>, Vec<Contact>)> {
    let listens = |member: &Introduction| member.allowed.iter().any(|it| it != Transport::Shm);
    let network = listens(&all[comm.rank]).then(|| runtime.start_network()).transpose();
    let own = network.iter().flatten().map(|network| network.contact()).next();
    let listeners = comm.all_gather(own.unwrap_or_default())?;
    let network = network?;
    match all
        .iter()
        .zip(&listeners)
        .position(|(member, listener)| listens(member) && listener.id() != member.address.id)
    {
        Some(rank) => Err(error!(Other, "rank {rank} cannot listen for connections")),
        None => Ok((network, listeners)),
    }
}

fn no_way(runtime: &Runtime, rank: usize, is_same_host: bool) -> ferry_ffi::Error {
    let place = if is_same_host { "this" } else { "another" };
    let why = match runtime.settings.transports.allowed.iter().any(Transport::has_rma) {
        true => format!(": {}", runtime.why_no_rma_to_peer()),
        false => String::new(),
    };
    error!(Other, "osc_ferry_transports leaves no way to reach rank {rank}, on {place} host{why}")
}

impl Connection {
    fn by_shm(runtime: &Runtime, mine: &Introduction, theirs: &Introduction) -> Result<Self> {
        let peer = runtime.node.connect(&theirs.address).map_err(transport_error)?;
        if theirs.job != mine.job {
            peer.expect_to_be_outlived();
            // The helper stays after its lease, and unmaps the peer if that ends first.
            drop(ProgressAgent::lease(runtime)?);
        }
        let single_copy = match mine.single_copy & theirs.single_copy {
            0 => Err(io::Error::other("osc_ferry_single_copy is 0")),
            _ => peer.probe_single_copy().map(|()| peer.clone() as _),
        };
        let (link, transport) = (peer.clone(), Transport::Shm);
        Ok(Self { link, transport, is_same_host: true, shm: Some(peer), single_copy })
    }
}
