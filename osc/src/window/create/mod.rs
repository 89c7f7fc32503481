//! Creating a window: a collective that succeeds on every rank or on none.
//!
//! Each rank prepares its own part and exchanges a [`WindowDescriptor`]. That is all, if the ranks know each
//! other and have every arena involved. If not, they connect and map, and agree on the outcome. If
//! one of them has no room, all drop their reserves and try once more with no room to spare. What ferry
//! still cannot build goes to another component.

mod attendance;
mod explain;
mod flags;
mod local;
mod outcome;
mod placement;
mod step_aside;
mod version;

pub use local::Local;

use super::hints::{self, Hints};
use super::{Peers, ReusableKeys, Window};
use crate::epoch::Epochs;
use crate::path::{NicUse, Part, Path, Placement};
use crate::runtime::{Lease, PeerTable, Runtime};
use crate::settings::Checks;
use crate::shared::MAX_NIC_LOCK_RANKS;
use crate::sync::{self, HAS_LOCKED_ALL, HAS_LOCKED_ONE};
use ferry_ffi::{Created, Creation, Flavor, Result, WinRef, say, say_once};
use ferry_transport::api::ProcessId;
use ferry_transport::fabric::Fabric;
use ferry_transport::memory::Fit;
use flags::Flags;
use outcome::{Failure, Outcome};
use placement::Demand;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use step_aside::Reason;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What each rank tells the others about its part.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct WindowDescriptor {
    outcome: Outcome,
    flags: Flags,
    fabric: u16,
    padding: u16,
    /// See [`PeerTable::mapped_as_of`].
    mapped_as_of: u32,
    unmappings: u32,
    guessed_table: u64,
    process: ProcessId,
    part: Part,
    demand: Demand,
}

/// Passes the window and the address of this rank's memory to `install`, unless another component gets
/// to build it.
pub fn create(
    creation: &Creation,
    install: impl FnOnce(Window, usize) -> Result<Created>,
) -> Result<Created> {
    attendance::check(creation);
    if matches!(creation.flavor, Flavor::Create | Flavor::Dynamic) {
        crate::alloc_mem::note_window();
    }
    // The ranks find out only after ferry has added its own keys.
    let has_keys = creation.has_info || creation.memory_kinds.is_some();
    let given = has_keys.then(|| creation.win.fresh_hints(true));
    // After the exchange of candidates no rank is still mapping another's part.
    let hand_over = |candidates: &[_]| {
        let given = given.unwrap_or_else(|| creation.win.fresh_hints(false))?;
        step_aside::hand_over(creation, candidates, given)
    };
    let install = |window| {
        let address = finish(&window, creation);
        install(window, address)
    };
    let (window, reason) = match build(creation, true) {
        Ok((window, None)) => return install(window),
        Ok((window, Some(reason))) => (Some(window), reason),
        Err(Failure::Declined(reason)) => (None, reason),
        Err(Failure::Unable { error, is_own }) => {
            let Some((created, by)) = hand_over(&step_aside::candidates(creation)?)? else {
                return Err(Failure::Unable { error, is_own }.report(creation));
            };
            if is_own {
                say_once!("stepping aside for osc/{}: {error}", by.name());
            }
            return Ok(created);
        }
        Err(failure) => return Err(failure.report(creation)),
    };
    let candidates = step_aside::candidates(creation)?;
    let window = match window.filter(|_| candidates.is_empty()) {
        Some(window) => window,
        None => {
            if let Some((created, by)) = hand_over(&candidates)? {
                let is_wanted = |it: Lease<Runtime>| {
                    explain::is_wanted(&it.settings, || format!("{} {reason}", by.name()))
                };
                if creation.comm.rank == 0 && Runtime::lease().is_ok_and(is_wanted) {
                    say!("stepping aside for osc/{}: {reason}", by.name());
                }
                return Ok(created);
            }
            build(creation, false).map_err(|failure| failure.report(creation))?.0
        }
    };
    reason.note_staying(creation, &window.peers.table, &window.local.runtime);
    install(window)
}

fn build(creation: &Creation, may_decline: bool) -> Result<(Window, Option<Reason>), Failure> {
    let keys = ReusableKeys::inherit(creation);
    let is_declared = keys.as_ref().is_some_and(|keys| keys.declared.is_some());
    let hints = if is_declared { Ok(Hints::default()) } else { hints::declare(creation) };
    let placement = Placement::choose(creation, hints.clone().unwrap_or_default().noncontiguous)?;
    let (mut window, reason) =
        match attempt(creation, hints.clone(), placement, Fit::Roomy, may_decline) {
            Err(Failure::NoRoom) => {
                // A runtime that cannot start has no reserve, and the next attempt reports it.
                Runtime::lease().iter().for_each(|runtime| runtime.drop_reserve());
                attempt(creation, hints, placement, Fit::Exact, may_decline)
            }
            outcome => outcome,
        }?;
    window.keys = keys.into();
    Ok((window, reason))
}

/// Returns the address of this rank's memory.
fn finish(Window { peers, local, flavor, epochs, .. }: &Window, creation: &Creation) -> usize {
    if local.runtime.settings.is_observed() {
        sync::watch_waits(peers, epochs);
    }
    if peers.table.uses_network() {
        // Other hosts may ask for the gate and the lock from here on.
        peers.on_this_host();
    }
    if local.runtime.settings.is_verbose() {
        explain::explain_paths(*flavor, peers, &local.runtime);
    }
    if peers.own().path == Path::Mapped { peers.own().base } else { creation.base }
}

fn attempt(
    creation: &Creation,
    hints: Result<Hints>,
    placement: Placement,
    fit: Fit,
    may_decline: bool,
) -> Result<(Window, Option<Reason>), Failure> {
    let (comm, is_for_sharing) = (&creation.comm, creation.flavor == Flavor::Shared);
    let own_nic = hints.as_ref().map(|hints| hints.nic).unwrap_or_default();
    let block = placement.own_block(creation);
    let local = hints.and_then(|hints| Local::new(creation, block, hints.alignment, fit));
    let guess =
        local.as_ref().ok().and_then(|local| local.runtime.tables.guess(comm, is_for_sharing));

    let own_descriptor = match &local {
        Ok(local) => WindowDescriptor::new(creation, own_nic, local, guess.as_deref()),
        Err(_) => {
            WindowDescriptor { outcome: Outcome::of(&local, fit, block), ..Default::default() }
        }
    };
    let descriptors = version::all_gather(comm, own_descriptor)?;
    let mut local = Outcome::of_all(local, descriptors.iter().map(|it| it.outcome))?;
    let fingerprint = PeerTable::fingerprint(descriptors.iter().map(|it| it.process));
    let known = guess.filter(|_| descriptors.iter().all(|it| it.guessed_table == fingerprint));
    let every = descriptors.iter().fold(Flags::all(), |every, it| every & it.flags);
    let any = Flags::from_iter(descriptors.iter().map(|it| it.flags));
    let fabrics = || descriptors.iter().map(|it| it.fabric);
    if let Some(reason) = may_decline.then(|| Reason::foresee(any, fabrics())).flatten() {
        return Err(Failure::Declined(reason));
    }
    let unmappings = descriptors.iter().map(|it| it.unmappings).fold(0, u32::wrapping_add);
    // Another thread may unmap an arena from now on. Mapping it again takes only the room so freed.
    let is_routine = !every.intersects(Flags::NIC_ATOMICS | Flags::NIC_LOCKS)
        && every.contains(Flags::WAS_MAPPED)
        && known.as_deref().is_some_and(|table| check_demands(table, &descriptors).is_ok())
        && descriptors.iter().all(|it| it.mapped_as_of == unmappings);

    let table = known
        .map_or_else(|| PeerTable::form(comm, &local.runtime, is_for_sharing).map(Arc::new), Ok);
    let mapped = table.and_then(|table| {
        if !is_routine {
            check_demands(&table, &descriptors)?;
        }
        if table.uses_network() {
            local.start_agent()?;
        }
        let parts = Vec::from_iter(descriptors.iter().map(|it| it.part));
        let asks = |flag| !table.loopbacks.is_empty() && every.contains(flag);
        let atomics = asks(Flags::NIC_ATOMICS) && !any.contains(Flags::IS_ON_DEVICE);
        let may_lock = asks(Flags::NIC_LOCKS) && parts.len() <= MAX_NIC_LOCK_RANKS;
        let nic = NicUse { atomics, locks: may_lock && local.add_nic_lock()? };
        let (window, dispatcher) = (local.window.clone(), local.runtime.dispatcher.clone());
        // SAFETY: each rank has described its own part, and keeps that until the barrier of `MPI_Win_free`.
        unsafe { Peers::new(table, window, dispatcher, (creation.flavor, placement, nic), &parts) }
    });
    let mut peers = if is_routine {
        mapped.inspect_err(|error| error.print())?
    } else {
        let outcomes = comm.all_gather(Outcome::of(&mapped, fit, None))?;
        Outcome::of_all(mapped, outcomes.into_iter())?
    };
    if !is_routine {
        peers.table.note_mapped(local.arenas, unmappings);
        local.runtime.tables.remember(comm, peers.table.clone());
    }
    let epochs = Epochs {
        access: Default::default(),
        is_multithreaded: creation.mpi.is_multithreaded(),
        control: local.window.control.clone(),
        gate: peers[peers.table.mapped[0]].control.clone().expect("the rank is mapped"),
        exclusive_side: any.contains(Flags::HAS_LOCKED_ALL) || !any.contains(Flags::HAS_LOCKED_ONE),
    };
    if !epochs.is_multithreaded {
        peers.allow_lock_shortcuts();
    }
    let (flush_all_budget, active, keys) = Default::default();
    let (flavor, has_nic_hints) = (creation.flavor, own_nic.atomics || own_nic.locks);
    let reason = Reason::find(&peers.table, any, fabrics());
    // SAFETY: only the window's own calls use it.
    let win = unsafe { WinRef::of(creation.win) };
    peers.window.observers.win.get_or_init(|| win);
    let window = Window {
        epochs,
        flush_all_budget,
        active,
        flavor,
        win,
        has_nic_hints,
        count: |_, _, _, _| {},
        is_counted: local.runtime.settings.profile.is_on || local.runtime.settings.profile.stats,
        is_watched: any.contains(Flags::WATCHES_WAITS),
        finds_races: agree_on_races(&descriptors, comm.rank),
        keys,
        peers,
        local,
    };
    Ok((window, reason))
}

/// Every rank checks every host, so that they agree without a word.
fn check_demands(table: &PeerTable, descriptors: &[WindowDescriptor]) -> Result {
    let check = |ranks: &Vec<usize>| Demand::check(ranks.iter().map(|&it| descriptors[it].demand));
    table.hosts.iter().try_for_each(check)
}

/// The race finder has exchanges of its own, so it takes every rank.
fn agree_on_races(descriptors: &[WindowDescriptor], own: usize) -> bool {
    let first = |asks: bool| {
        descriptors.iter().position(|it| it.flags.contains(Flags::FINDS_RACES) == asks)
    };
    if let Some(other) = first(false).filter(|_| first(true) == Some(own)) {
        say_once!(
            "a window is not checked for races, since its rank {other} lacks osc_ferry_checks=races"
        );
    }
    first(false).is_none()
}

impl WindowDescriptor {
    fn new(creation: &Creation, nic: NicUse, local: &Local, guess: Option<&PeerTable>) -> Self {
        let mapped_as_of = guess.and_then(|table| table.mapped_as_of(local.arenas));
        Self {
            flags: step_aside::flags(creation, local)
                | Flags::NIC_ATOMICS.when(nic.atomics)
                | Flags::NIC_LOCKS.when(nic.locks)
                | Flags::FINDS_RACES.when(local.runtime.settings.checks == Checks::Races)
                | Flags::WATCHES_WAITS.when(local.runtime.settings.is_observed())
                | Flags::WAS_MAPPED.when(mapped_as_of.is_some())
                | Flags::HAS_LOCKED_ONE.when(HAS_LOCKED_ONE.load(Relaxed))
                | Flags::HAS_LOCKED_ALL.when(HAS_LOCKED_ALL.load(Relaxed)),
            fabric: Fabric::of_this_host().map_or(0, |it| it as u16),
            mapped_as_of: mapped_as_of.unwrap_or(0),
            unmappings: local.runtime.heap.unmappings(),
            guessed_table: guess.map_or(0, |table| table.fingerprint),
            process: local.runtime.id,
            part: local.part,
            demand: local.demand,
            ..Self::default()
        }
    }
}
