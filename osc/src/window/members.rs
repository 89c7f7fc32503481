//! The ranks of a window: the route to each, and the blocks of theirs that this one maps.

use super::create::Card;
use super::local::Local;
use super::member::{Member, Route};
use super::placement::Placement;
use crate::control::Control;
use crate::runtime::{Contact, Team, transport_error};
use ferry_ffi::{Flavor, Result};
use ferry_transport::net::Carrier;
use ferry_transport::shm::{Block, Location};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// By rank. Dropping it unmaps them, also half-way through.
pub struct Members {
    list: Vec<Member>,
    team: Arc<Team>,
    placement: Placement,
    /// The address of the one block of [`Placement::Together`], once it is mapped.
    common_block: usize,
    /// Whether the program may know where the other ranks' memory is mapped. Relaxed: the user
    /// orders `MPI_Win_shared_query` before `MPI_Win_free`.
    are_exposed: AtomicBool,
}

impl Members {
    /// Maps what can be mapped, and chooses each rank's route.
    pub fn new(
        flavor: Flavor,
        placement: Placement,
        local: &Local,
        team: &Arc<Team>,
        cards: &[Card],
    ) -> Result<Self> {
        let map = |rank: usize, block: Location, own: Option<&Block>| match &team.contacts[rank] {
            Contact::Own => Ok(own.map_or(0, Block::address)),
            Contact::Shm { peer, .. } => peer.heap().map(block).map_err(transport_error),
            Contact::Net { .. } => Ok(0),
        };
        let map_memory = |rank: usize| map(rank, cards[rank].memory, local.memory.as_ref());
        let mut members = Self {
            list: Vec::with_capacity(cards.len()),
            team: team.clone(),
            placement,
            common_block: 0,
            are_exposed: (flavor == Flavor::Shared).into(),
        };
        if let Placement::Together { owner, .. } = placement {
            members.common_block = map_memory(owner)?;
        }
        let mut next_in_block = members.common_block;
        for (rank, (card, contact)) in cards.iter().zip(&team.contacts).enumerate() {
            let is_mapped = !matches!(contact, Contact::Net { .. });
            let control = map(rank, card.control, Some(&local.control))?;
            let route = match placement {
                _ if !is_mapped => Route::Messages,
                Placement::Given if rank != team.rank => Route::Messages,
                Placement::Given if flavor == Flavor::Dynamic => Route::OwnAttached,
                _ => Route::Direct,
            };
            let has_shortcuts = route == Route::Direct && local.runtime.stats.is_none();
            members.list.push(Member {
                base: 0,
                // Only the target knows the bounds of a dynamic window.
                size: if flavor == Flavor::Dynamic { isize::MAX as usize } else { card.size },
                direct_size: if has_shortcuts { card.size } else { 0 },
                unit: card.unit,
                route,
                has_rdma: matches!(contact, Contact::Net { carrier: Carrier::Verbs, .. }),
                claim: Default::default(),
                ticker: Default::default(),
                posts_used: Default::default(),
                // SAFETY: the block began as zeros, and the rank keeps it until every rank has
                // entered `MPI_Win_free`. It stays mapped for as long as the members live.
                control: is_mapped.then(|| unsafe { Control::at(control) }),
                exposure: card.exposure,
                channel: Default::default(),
            });
            members.list[rank].base = match placement {
                _ if !is_mapped => 0,
                Placement::Given => card.base,
                // As in other implementations, which programs have come to expect.
                Placement::Separate if flavor == Flavor::Shared && card.size == 0 => 0,
                Placement::Separate => map_memory(rank)?,
                Placement::Together { .. } => {
                    next_in_block += card.size;
                    next_in_block - card.size
                }
            };
        }
        Ok(members)
    }

    /// The program is being told where their memory is mapped.
    pub fn expose(&self) {
        self.are_exposed.store(true, Relaxed);
    }
}

impl Deref for Members {
    type Target = [Member];

    #[inline(always)]
    fn deref(&self) -> &[Member] {
        &self.list
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        let are_exposed = self.are_exposed.load(Relaxed);
        let unmap = |rank: usize, address: usize, size: usize| {
            if let (Contact::Shm { peer, .. }, 1..) = (&self.team.contacts[rank], address) {
                // SAFETY: `new` has mapped each address once, and the window is going.
                unsafe { peer.heap().unmap(address, if are_exposed { size } else { 0 }) };
            }
        };
        if let Placement::Together { owner, total } = self.placement {
            unmap(owner, self.common_block, total);
        }
        for (&rank, member) in
            self.team.mapped.iter().filter_map(|rank| Some((rank, self.list.get(*rank)?)))
        {
            unmap(rank, member.control.map_or(0, Control::address), 0);
            if self.placement == Placement::Separate {
                unmap(rank, member.base, member.size);
            }
        }
    }
}
