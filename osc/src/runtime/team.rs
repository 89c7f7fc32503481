//! How to reach each rank of a communicator. It is worked out for the first window, and remembered.

use super::survey::transports_in_use;
use super::{Agent, Runtime, transport_error};
use crate::control::MAX_RANKS_ON_HOST;
use crate::settings::{Transport, Transports};
use ferry_ffi::{Comm, Result, error};
use ferry_transport::net::{Carrier, Offer};
use ferry_transport::shm::{self, Location};
use ferry_transport::{Link, ProcessId, net};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hasher};
use std::io;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub struct Team {
    pub fingerprint: u64,
    pub rank: usize,
    pub contacts: Vec<Contact>,
    /// The ranks whose shared memory this one maps, itself among them.
    pub mapped: Vec<usize>,
    /// Whether those are more than the host has cores.
    pub is_crowded: bool,
    /// The ranks of each host.
    pub hosts: Vec<Vec<usize>>,
    /// The sets of ranks that map each other: the hosts, unless shared memory is ruled out.
    pub islands: Vec<Vec<usize>>,
    /// Those that any two of its ranks use.
    pub transports: Transports,
    /// The way through the NIC to each rank in `mapped`, if all ranks can use atomics on one fabric.
    loopbacks: Vec<Arc<net::Peer>>,
    /// Whether it is for shared windows, which map their memory whatever the transports are.
    pub(super) is_for_sharing: bool,
    mapped_arenas: Mutex<MappedArenas>,
}

/// This process's arenas that every rank in `Team::mapped` has mapped.
#[derive(Default)]
struct MappedArenas {
    serials: FxHashSet<u32>,
    /// The sum of all ranks' `Node::unmappings` at the time. Any other sum voids the list.
    unmappings: u32,
}

pub enum Contact {
    Own,
    Shm {
        peer: Arc<shm::Peer>,
        /// Or why not.
        single_copy: io::Result<()>,
    },
    Net {
        peer: Arc<net::Peer>,
        carrier: Carrier,
        is_same_host: bool,
    },
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Introduction {
    address: shm::Address,
    /// The same for the processes that were launched together, and so end together.
    job: u64,
    transports: u32,
    single_copy: u16,
    spans_hosts: u16,
}

impl Introduction {
    fn allows(&self, transport: Transport) -> bool {
        Transports(self.transports).has(transport)
    }
}

impl Team {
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
            runtime.settings.transports
        };
        runtime.forget_ended();
        let all = comm.all_gather(Introduction {
            address: runtime.node.address(),
            job: FxBuildHasher.hash_one(std::env::var_os("PMIX_NAMESPACE")),
            transports: allowed.0,
            single_copy: runtime.settings.single_copy.into(),
            spans_hosts: comm.spans_hosts()?.into(),
        })?;
        let host_of = match all.iter().any(|member| member.spans_hosts != 0) {
            true => comm.all_gather(comm.first_rank_on_host()?)?,
            false => vec![0; all.len()],
        };
        let hosts = group_by_host(&host_of, is_for_sharing)?;
        // Ranks reach each other by shared memory if they are on one island.
        let island = |rank: usize| {
            if all[rank].allows(Transport::Shm) { host_of[rank] } else { all.len() + rank }
        };
        let (islands, own): (Vec<_>, _) = ((0..all.len()).map(island).collect(), comm.rank());
        let (network, listeners) = match islands.iter().any(|&island| island != islands[own]) {
            true => exchange_listeners(comm, runtime, &all)?,
            false => (None, Vec::new()),
        };
        let offers: Vec<Offer> = listeners.iter().map(net::Contact::offer).collect();
        let unreachable = |(a, b): (usize, usize)| {
            let stranded = (0..offers.len()).find(|&rank| {
                islands[rank] != islands[own] && offers[own].carrier(offers[rank]).is_none()
            });
            stranded.map_or_else(
                || error!(Other, "osc_ferry_transports leaves no way between ranks {a} and {b}"),
                |rank| no_way(runtime, rank, host_of[rank] == host_of[own]),
            )
        };
        let transports = match all.len() {
            1 => allowed.simplest(),
            _ => transports_in_use(&islands, &offers).map_err(unreachable)?,
        };

        let contact = |(rank, theirs): (usize, &Introduction)| {
            let is_same_host = host_of[rank] == host_of[own];
            if rank == own {
                Ok(Contact::Own)
            } else if islands[rank] == islands[own] {
                Contact::by_shm(runtime, &all[own], theirs)
            } else {
                let way = network.zip(offers[own].carrier(offers[rank]));
                let (network, carrier) = way.ok_or_else(|| no_way(runtime, rank, is_same_host))?;
                Ok(Contact::Net {
                    peer: network.peer(&listeners[rank], is_same_host),
                    carrier,
                    is_same_host,
                })
            }
        };
        let contacts: Vec<_> = all.iter().enumerate().map(contact).collect::<Result<_>>()?;
        let mapped: Vec<_> = (0..all.len()).filter(|&rank| islands[rank] == islands[own]).collect();
        let has_atomics = |offer: &Offer| {
            offer.has_atomics() && offer.carrier(offers[own]) == Some(Carrier::Verbs)
        };
        let loopbacks =
            network.filter(|_| offers.iter().all(has_atomics)).map_or(Vec::new(), |network| {
                mapped.iter().map(|&rank| network.peer(&listeners[rank], true)).collect()
            });
        Ok(Self {
            fingerprint: Self::fingerprint(all.iter().map(|member| member.address.id)),
            rank: own,
            is_crowded: mapped.len() > shm::cores(),
            mapped,
            contacts,
            hosts,
            islands: group(&islands),
            transports,
            loopbacks,
            is_for_sharing,
            mapped_arenas: Mutex::default(),
        })
    }

    pub fn has_nic_atomics(&self) -> bool {
        !self.loopbacks.is_empty()
    }

    /// `index` is into `mapped`.
    pub fn loopback(&self, index: usize) -> Link {
        Link::Net(self.loopbacks[index].clone())
    }

    pub fn link(&self, rank: usize) -> Option<Link> {
        match &self.contacts[rank] {
            Contact::Own => None,
            Contact::Shm { peer, .. } => Some(Link::Shm(peer.clone())),
            Contact::Net { peer, .. } => Some(Link::Net(peer.clone())),
        }
    }

    pub fn uses_network(&self) -> bool {
        self.mapped.len() < self.contacts.len()
    }

    /// If the ranks on this host have mapped all these blocks before, the sum of all ranks'
    /// unmappings at that time.
    pub fn mapped_as_of(&self, mut blocks: impl Iterator<Item = Location>) -> Option<u32> {
        let known = self.mapped_arenas.lock();
        (self.mapped.len() == 1 || blocks.all(|block| known.serials.contains(&block.arena())))
            .then_some(known.unmappings)
    }

    pub fn note_mapped(&self, blocks: impl Iterator<Item = Location>, unmappings: u32) {
        let mut known = self.mapped_arenas.lock();
        if std::mem::replace(&mut known.unmappings, unmappings) != unmappings {
            known.serials.clear();
        }
        known.serials.extend(blocks.map(|block| block.arena()));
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
) -> Result<(Option<&'a net::Network>, Vec<net::Contact>)> {
    let listens =
        |member: &Introduction| member.allows(Transport::Verbs) || member.allows(Transport::Tcp);
    let network = listens(&all[comm.rank()]).then(|| runtime.network()).transpose();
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
    let verbs = match runtime.why_no_device.get() {
        _ if !runtime.settings.transports.has(Transport::Verbs) => String::new(),
        Some(why) => format!(": {why}"),
        None => ": it has no RDMA device of this one's kind".into(),
    };
    error!(Other, "osc_ferry_transports leaves no way to reach rank {rank}, on {place} host{verbs}")
}

impl Contact {
    fn by_shm(runtime: &Runtime, mine: &Introduction, theirs: &Introduction) -> Result<Self> {
        let peer = runtime.node.connect(&theirs.address).map_err(transport_error)?;
        if theirs.job != mine.job {
            peer.expect_to_be_outlived();
            // The helper stays after its lease, and unmaps the peer if that ends first.
            drop(Agent::lease(runtime)?);
        }
        let single_copy = match mine.single_copy & theirs.single_copy {
            0 => Err(io::Error::other("osc_ferry_single_copy is 0")),
            _ => peer.probe_single_copy(),
        };
        Ok(Self::Shm { peer, single_copy })
    }
}
