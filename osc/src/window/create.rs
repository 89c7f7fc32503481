//! Creating a window: a collective that succeeds on every rank or on none.
//!
//! Each rank prepares its own part and exchanges a [`Card`]. That is all, if the ranks know each
//! other and every segment involved. If not, they connect and map, and agree on the outcome.

use super::epoch::Epochs;
use super::hints::Wishes;
use super::local::Local;
use super::nic::Nic;
use super::placement::{Demand, Placement};
use super::routes::members;
use super::{HintReuse, Window, hints};
use crate::protocol::Key;
use crate::runtime::Team;
use ferry_ffi::{Class, Comm, Creation, Error, Flavor, Result, error};
use ferry_transport::ProcessId;
use ferry_transport::shm::{Block, Location};
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What each rank tells the others about its part.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Card {
    outcome: Outcome,
    /// Whether the guessed team has mapped this rank's blocks before.
    is_mapped: u16,
    wishes: Wishes,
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

/// How a step went on one rank.
#[derive(Clone, Copy, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
struct Outcome(u32);

impl Outcome {
    const OK: Self = Self(0);
    const NO_MEMORY: Self = Self(1);
    const FAILED: Self = Self(2);

    /// Prints a failure now, since the host turns most into a bare `MPI_ERR_WIN`, and since another
    /// rank may abort the job as soon as it hears.
    fn of<T>(step: &Result<T>) -> Self {
        match step.as_ref().inspect_err(|error| error.print()).map_err(Error::class) {
            Ok(_) => Self::OK,
            Err(Class::NoMem) => Self::NO_MEMORY,
            Err(_) => Self::FAILED,
        }
    }

    /// This rank's own result, unless the step failed only elsewhere.
    fn of_all<T>(mine: Result<T>, all: impl Iterator<Item = Self>) -> Result<T> {
        let value = mine?;
        match all.enumerate().find(|&(_, outcome)| outcome != Self::OK) {
            None => Ok(value),
            Some((rank, Self::NO_MEMORY)) => {
                Err(error!(NoMem, "rank {rank} has no memory for the window"))
            }
            Some((rank, _)) => Err(error!(Other, "rank {rank} could not create the window")),
        }
    }
}

/// Returns the window and the address of this rank's memory.
pub fn create(creation: &Creation) -> Result<(Window, usize)> {
    let (comm, is_for_sharing) = (&creation.comm, creation.flavor == Flavor::Shared);
    let hint_reuse = HintReuse::inherit(creation);
    let hints =
        hint_reuse.inherited().map_or_else(|| hints::declare(creation), |_| Ok(Default::default()));
    let given = hints.clone().unwrap_or_default();
    let placement = Placement::choose(creation, given)?;
    let local = hints
        .and_then(|hints| Local::new(creation, placement.own_block(creation), hints.alignment));
    let guess =
        local.as_ref().ok().and_then(|local| local.runtime.teams.guess(comm, is_for_sharing));

    let cards = comm.all_gather(Card::new(creation, given.wishes, &local, guess.as_deref()))?;
    let mut local = Outcome::of_all(local, cards.iter().map(|card| card.outcome))?;
    let fingerprint = Team::fingerprint(cards.iter().map(|card| card.process));
    let known = guess.filter(|_| cards.iter().all(|card| card.guessed_team == fingerprint));
    let wishes = cards.iter().fold(given.wishes, |all, card| all.shared_with(card.wishes));
    let is_routine =
        known.is_some() && !wishes.any() && cards.iter().all(|card| card.is_mapped != 0);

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
        let nic = Nic { was_wished_for: given.wishes.any(), ..Nic::new(wishes, &team, &local)? };
        Ok((members(creation.flavor, placement, &local, &team, &cards)?, nic, team))
    });
    let outcome = Outcome::of(&mapped);
    let (members, nic, team) = if is_routine { mapped? } else { agree(comm, outcome, mapped)? };
    if !is_routine {
        local.blocks().for_each(|block| team.note_mapped(block));
        local.runtime.teams.remember(comm, team.clone());
    }

    let (rank, flavor) = (comm.rank(), creation.flavor);
    let window = Window {
        members,
        epochs: Epochs::new(local.exposure.control, creation.is_multithreaded),
        locked_on_first_use: Default::default(),
        flush_all_passes: Default::default(),
        active: Default::default(),
        nic,
        hint_reuse,
        rank,
        flavor,
        team,
        local,
    };
    if window.team.uses_network() {
        window.local.exposure.lock_proxy.lock().neighbours =
            window.neighbours().map(|(_, link, control)| (link, control)).collect();
    }
    if window.local.runtime.settings.verbose {
        window.explain_routes();
    }
    let base = window.own().base;
    Ok((window, base))
}

fn agree<T>(comm: &Comm, outcome: Outcome, mine: Result<T>) -> Result<T> {
    Outcome::of_all(mine, comm.all_gather(outcome)?.into_iter())
}

impl Card {
    fn new(
        creation: &Creation,
        wishes: Wishes,
        local: &Result<Local>,
        guess: Option<&Team>,
    ) -> Self {
        let outcome = Outcome::of(local);
        let Ok(local) = local else { return Self { outcome, ..Self::default() } };
        Self {
            outcome,
            is_mapped: guess
                .is_some_and(|team| local.blocks().all(|block| team.has_mapped(block)))
                .into(),
            wishes,
            guessed_team: guess.map_or(0, |team| team.fingerprint),
            process: local.runtime.node.address().id,
            control: local.control.location(),
            memory: local.memory.as_ref().map(Block::location).unwrap_or_default(),
            base: creation.base,
            size: creation.size,
            unit: creation.displacement_unit,
            exposure: local.key,
            demand: local.demand,
        }
    }
}
