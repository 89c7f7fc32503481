//! How to reach each rank of a communicator. It is worked out for the first window, and remembered.

use super::{Runtime, transport_error};
use crate::control::MAX_RANKS_ON_HOST;
use crate::settings::{Transport, Transports};
use ferry_ffi::{Comm, Result, error};
use ferry_transport::ProcessId;
use ferry_transport::shm::{self, Location, Peer};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::hash::Hasher;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const REMEMBERED_TEAMS: usize = 32;

pub struct Team {
    pub fingerprint: u64,
    pub rank: usize,
    pub contacts: Vec<Contact>,
    /// A bit for each segment of this process that every rank has mapped.
    /// Relaxed: it is only a reason to skip an exchange, and windows on one team are made in turn.
    mapped_segments: AtomicU64,
}

pub enum Contact {
    Own,
    Shm {
        peer: Arc<Peer>,
        /// Or why not.
        single_copy: io::Result<()>,
    },
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Introduction {
    address: shm::Address,
    transports: u32,
    single_copy: u32,
}

impl Team {
    /// The same on every rank, and different for any other list of processes.
    pub fn fingerprint(members: impl Iterator<Item = ProcessId>) -> u64 {
        let mut hasher = std::hash::DefaultHasher::new();
        members.for_each(|member| hasher.write_u64(member));
        hasher.finish()
    }

    /// Collective. It may fail on some ranks only, so the caller must get them to agree.
    pub fn form(comm: &Comm, runtime: &Runtime) -> Result<Self> {
        let mine = Introduction {
            address: runtime.node.address(),
            transports: runtime.settings.transports.0,
            single_copy: runtime.settings.single_copy.into(),
        };
        let all = comm.all_gather(mine)?;
        if all.len() > MAX_RANKS_ON_HOST {
            return Err(error!(Other, "a window can have {MAX_RANKS_ON_HOST} ranks on one host"));
        }
        let contact = |(rank, theirs)| match rank == comm.rank() {
            true => Ok(Contact::Own),
            false => Contact::make(runtime, &mine, rank, theirs),
        };
        Ok(Self {
            fingerprint: Self::fingerprint(all.iter().map(|member| member.address.id)),
            rank: comm.rank(),
            contacts: all.iter().enumerate().map(contact).collect::<Result<_>>()?,
            mapped_segments: AtomicU64::new(0),
        })
    }

    pub fn has_mapped(&self, block: Location) -> bool {
        self.mapped_segments.load(Ordering::Relaxed) & segment_bit(block) != 0
    }

    pub fn note_mapped(&self, block: Location) {
        self.mapped_segments.fetch_or(segment_bit(block), Ordering::Relaxed);
    }
}

fn segment_bit(block: Location) -> u64 {
    1_u64.unbounded_shl(block.ordinal)
}

impl Contact {
    fn make(
        runtime: &Runtime,
        mine: &Introduction,
        rank: usize,
        theirs: &Introduction,
    ) -> Result<Self> {
        if !Transports(mine.transports & theirs.transports).has(Transport::Shm) {
            return Err(error!(Other, "osc_ferry_transports leaves no way to reach rank {rank}"));
        }
        let peer = runtime.node.connect(&theirs.address).map_err(transport_error)?;
        let single_copy = match mine.single_copy & theirs.single_copy {
            0 => Err(io::Error::other("osc_ferry_single_copy is 0")),
            _ => peer.probe_single_copy(),
        };
        Ok(Self::Shm { peer, single_copy })
    }
}

/// Recent teams, newest first, each with the address of its communicator.
///
/// An attribute on the communicator would be exact, but on 5.0 its key keeps MPI from finalizing.
/// So this only guesses, and the ranks compare fingerprints in the exchange that they need anyway.
#[derive(Default)]
pub struct Teams(Mutex<VecDeque<(usize, Arc<Team>)>>);

impl Teams {
    pub fn guess(&self, comm: &Comm) -> Option<Arc<Team>> {
        let teams = self.0.lock();
        let mut alike = teams
            .iter()
            .filter(|(_, team)| (team.rank, team.contacts.len()) == (comm.rank(), comm.size()));
        let same = alike.clone().find(|(address, _)| *address == comm.address());
        same.or_else(|| alike.next()).map(|(_, team)| team.clone())
    }

    pub fn remember(&self, comm: &Comm, team: Arc<Team>) {
        let mut teams = self.0.lock();
        teams.retain(|(address, _)| *address != comm.address());
        teams.push_front((comm.address(), team));
        teams.truncate(REMEMBERED_TEAMS);
    }
}
