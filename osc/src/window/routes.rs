//! Chooses the route to each rank of a new window.

use super::Window;
use super::create::Card;
use super::local::Local;
use super::member::{Member, Route};
use super::placement::Placement;
use crate::control::Control;
use crate::runtime::{Contact, Team, transport_error};
use ferry_ffi::{Flavor, Result};
use ferry_transport::net::Carrier;
use ferry_transport::shm::{Block, Location};

/// Maps what can be mapped, and chooses each rank's route.
pub fn members(
    flavor: Flavor,
    placement: Placement,
    local: &Local,
    team: &Team,
    cards: &[Card],
) -> Result<Box<[Member]>> {
    let map = |rank: usize, block: Location, own: Option<&Block>| match &team.contacts[rank] {
        Contact::Own => Ok(own.map_or(0, Block::address)),
        Contact::Shm { peer, .. } => peer.map(block).map_err(transport_error),
        Contact::Net { .. } => Ok(0),
    };
    let map_memory = |rank: usize| map(rank, cards[rank].memory, local.memory.as_ref());
    let mut next_in_block = match placement {
        Placement::Together { owner, .. } => map_memory(owner)?,
        _ => 0,
    };
    let member = |(rank, card): (usize, &Card)| {
        let is_mapped = !matches!(team.contacts[rank], Contact::Net { .. });
        let control = map(rank, card.control, Some(&local.control))?;
        let (route, base) = match placement {
            _ if !is_mapped => (Route::Messages, 0),
            Placement::Given if rank != team.rank => (Route::Messages, card.base),
            Placement::Given if flavor == Flavor::Dynamic => (Route::OwnAttached, 0),
            Placement::Given => (Route::Direct, card.base),
            // As in other implementations, which programs have come to expect.
            Placement::Separate if flavor == Flavor::Shared && card.size == 0 => (Route::Direct, 0),
            Placement::Separate => (Route::Direct, map_memory(rank)?),
            Placement::Together { .. } => {
                next_in_block += card.size;
                (Route::Direct, next_in_block - card.size)
            }
        };
        Ok(Member {
            base,
            // Only the target knows the bounds of a dynamic window.
            size: if flavor == Flavor::Dynamic { isize::MAX as usize } else { card.size },
            direct_size: if route == Route::Direct && local.runtime.stats.is_none() {
                card.size
            } else {
                0
            },
            unit: card.unit,
            route,
            has_rdma: matches!(team.contacts[rank], Contact::Net { carrier: Carrier::Verbs, .. }),
            claim: Default::default(),
            ticker: Default::default(),
            posts_used: Default::default(),
            // SAFETY: the rank zeroed its block before the exchange, and keeps it until every rank
            // has entered `MPI_Win_free`. The team keeps it mapped.
            control: is_mapped.then(|| unsafe { Control::at(control) }),
            exposure: card.exposure,
            channel: Default::default(),
        })
    };
    cards.iter().enumerate().map(member).collect()
}

impl Window {
    fn explain_carrier(&self, carrier: Carrier, is_same_host: bool) -> String {
        let place = if is_same_host {
            "same host, but osc_ferry_transports rules out shm"
        } else {
            "another host"
        };
        let runtime = &self.local.runtime;
        match (carrier, runtime.device.get().map(|device| device.port())) {
            (Carrier::Verbs, Some(port)) => {
                format!(
                    "verbs ({place}), on {}:{} with GID {}",
                    port.device_name,
                    port.number,
                    port.gid_index()
                )
            }
            _ => {
                let why = runtime
                    .why_no_device
                    .get()
                    .map_or("it has no RDMA device of this one's kind", |why| why);
                format!("tcp ({place}); verbs is off: {why}")
            }
        }
    }

    /// For `osc_ferry_verbose`.
    pub(super) fn explain_routes(&self) {
        for (rank, (member, contact)) in self.members.iter().zip(&self.team.contacts).enumerate() {
            let route = match (contact, member.route) {
                (Contact::Own, _) => "self, by loads and stores".into(),
                (&Contact::Net { carrier, is_same_host, .. }, _) => {
                    self.explain_carrier(carrier, is_same_host)
                }
                (_, Route::Direct) => {
                    "shm, by loads and stores (same host, and ferry allocated the memory)".into()
                }
                (Contact::Shm { single_copy, .. }, _) => format!(
                    "shm, by messages (same host, the program's own memory); single copy is {}",
                    single_copy.as_ref().map_or_else(|why| format!("off: {why}"), |()| "on".into())
                ),
            };
            let (key, flavor) = (self.local.key, format!("{:?}", self.flavor).to_lowercase());
            ferry_ffi::say(format_args!(
                "window {key} ({flavor}), rank {} to rank {rank}: {route}",
                self.rank
            ));
        }
    }
}
