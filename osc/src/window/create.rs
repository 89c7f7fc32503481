//! Creating a window: a collective that succeeds on every rank or on none.
//!
//! Each rank prepares its own part and exchanges a [`Card`]. That is all, if the ranks know each
//! other and have every arena involved. If not, they connect and map, and agree on the outcome. If
//! one of them has no room, all drop their reserves and try once more with no room to spare.

use super::epoch::Epochs;
use super::hints::{Hints, Wishes};
use super::local::Local;
use super::members::Members;
use super::nic::Nic;
use super::outcome::{Failure, Outcome};
use super::placement::{Demand, Placement};
use super::{HintReuse, Window, hints};
use crate::protocol::Key;
use crate::runtime::{LockHistory, Runtime, Team};
use ferry_ffi::{Creation, Flavor, Result};
use ferry_transport::ProcessId;
use ferry_transport::shm::{Block, Fit, Location};
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What each rank tells the others about its part.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Card {
    outcome: Outcome,
    wishes: Wishes,
    /// Whether the guessed team has mapped this rank's blocks before. See [`Team::mapped_as_of`].
    was_mapped: u16,
    lock_history: u16,
    mapped_as_of: u32,
    unmappings: u32,
    guessed_team: u64,
    process: ProcessId,
    pub control: Location,
    pub memory: Location,
    pub base: usize,
    pub size: usize,
    pub unit: i32,
    pub exposure: Key,
    demand: Demand,
}

/// Returns the window and the address of this rank's memory.
pub fn create(creation: &Creation) -> Result<(Window, usize)> {
    let hint_reuse = HintReuse::inherit(creation);
    let hints =
        hint_reuse.inherited().map_or_else(|| hints::declare(creation), |_| Ok(Default::default()));
    let placement = Placement::choose(creation, hints.clone().unwrap_or_default())?;
    let mut fit = Fit::Roomy;
    let mut window = loop {
        match attempt(creation, hints.clone(), placement, fit) {
            Ok(window) => break window,
            Err(Failure::Final(error)) => return Err(error),
            Err(Failure::NoRoom) => {
                // A runtime that cannot start has no reserve, and the next attempt reports it.
                Runtime::lease().iter().for_each(|runtime| runtime.drop_reserve());
                fit = Fit::Exact;
            }
        }
    };
    window.hint_reuse = hint_reuse;
    if window.team.uses_network() {
        window.local.exposure.neighbours.get_or_init(|| window.neighbours().collect());
    }
    if window.local.runtime.settings.verbose {
        window.explain_routes();
    }
    let base = window.own().base;
    Ok((window, base))
}

fn attempt(
    creation: &Creation,
    hints: Result<Hints>,
    placement: Placement,
    fit: Fit,
) -> Result<Window, Failure> {
    let (comm, is_for_sharing) = (&creation.comm, creation.flavor == Flavor::Shared);
    let own_wishes = hints.as_ref().map(|hints| hints.wishes).unwrap_or_default();
    let block = placement.own_block(creation);
    let local = hints.and_then(|hints| Local::new(creation, block, hints.alignment, fit));
    let guess =
        local.as_ref().ok().and_then(|local| local.runtime.teams.guess(comm, is_for_sharing));

    let own_card = match &local {
        Ok(local) => Card::new(creation, own_wishes, local, guess.as_deref()),
        Err(_) => Card { outcome: Outcome::of(&local, fit), ..Card::default() },
    };
    let cards = comm.all_gather(own_card)?;
    let mut local = Outcome::of_all(local, cards.iter().map(|card| card.outcome))?;
    let fingerprint = Team::fingerprint(cards.iter().map(|card| card.process));
    let known = guess.filter(|_| cards.iter().all(|card| card.guessed_team == fingerprint));
    let wishes = cards.iter().fold(own_wishes, |all, card| all.shared_with(card.wishes));
    let unmappings = cards.iter().map(|card| card.unmappings).fold(0, u32::wrapping_add);
    // Another thread may unmap an arena from now on. Mapping it again takes only the room so freed.
    let is_routine = known.is_some()
        && !wishes.any()
        && cards.iter().all(|card| card.was_mapped != 0 && card.mapped_as_of == unmappings);

    let team =
        known.map_or_else(|| Team::form(comm, &local.runtime, is_for_sharing).map(Arc::new), Ok);
    let mapped = team.and_then(|team| {
        // Every rank checks every host, so that they agree without a word.
        team.hosts
            .iter()
            .try_for_each(|ranks| Demand::check(ranks.iter().map(|&rank| cards[rank].demand)))?;
        if team.uses_network() {
            local.take_messages()?;
        }
        let nic = Nic { was_wished_for: own_wishes.any(), ..Nic::new(wishes, &team, &local)? };
        Ok((Members::new(creation.flavor, placement, &local, &team, &cards)?, nic, team))
    });
    let (members, nic, team) = if is_routine {
        mapped.inspect_err(|error| error.print())?
    } else {
        let outcomes = comm.all_gather(Outcome::of(&mapped, fit))?;
        Outcome::of_all(mapped, outcomes.into_iter())?
    };
    if !is_routine {
        team.note_mapped(local.blocks(), unmappings);
        local.runtime.teams.remember(comm, team.clone());
    }
    Ok(Window {
        gate: members[team.mapped[0]].control.expect("the rank is mapped"),
        exclusive_side: !LockHistory::starts_exclusive(cards.iter().map(|card| card.lock_history)),
        members,
        epochs: Epochs::new(local.exposure.control, creation.is_multithreaded),
        flush_all_passes: Default::default(),
        active: Default::default(),
        nic,
        hint_reuse: HintReuse::default(),
        rank: comm.rank(),
        flavor: creation.flavor,
        team,
        local,
    })
}

impl Card {
    fn new(creation: &Creation, wishes: Wishes, local: &Local, guess: Option<&Team>) -> Self {
        let control = local.control.location();
        let memory = local.memory.as_ref().map(Block::location);
        let mapped_as_of =
            guess.and_then(|team| team.mapped_as_of(memory.into_iter().chain([control])));
        Self {
            outcome: Outcome::default(),
            wishes,
            lock_history: local.runtime.lock_history.summary(),
            was_mapped: mapped_as_of.is_some().into(),
            mapped_as_of: mapped_as_of.unwrap_or(0),
            unmappings: local.runtime.node.unmappings(),
            guessed_team: guess.map_or(0, |team| team.fingerprint),
            process: local.runtime.node.address().id,
            control,
            memory: memory.unwrap_or_default(),
            base: creation.base,
            size: creation.size,
            unit: creation.displacement_unit,
            exposure: local.key,
            demand: local.demand,
        }
    }
}
