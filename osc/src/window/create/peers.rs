//! Maps what can be mapped, and chooses the paths to each rank.

use super::WindowDescriptor;
use super::local::Local;
use super::placement::Placement;
use crate::path::{AtomicPath, DataPath, LockPath, Peer, PeerList, Peers};
use crate::runtime::{Connection, PeerTable, transport_error};
use crate::shared::{Control, MAX_NIC_LOCK_RANKS};
use crate::window::hints::NicHints;
use ferry_ffi::{Flavor, Result, say};
use ferry_transport::memory::{Block, Location, SMALL};
use std::sync::Arc;

/// `nic` is what all ranks' hints ask for.
pub fn connect(
    flavor: Flavor,
    placement: Placement,
    nic: NicHints,
    local: &Local,
    table: &Arc<PeerTable>,
    descriptors: &[WindowDescriptor],
) -> Result<Peers> {
    let mut nic = if table.loopbacks.is_empty() { NicHints::default() } else { nic };
    if descriptors.iter().any(WindowDescriptor::is_on_device) {
        nic.atomics = 0;
    }
    let has_nic_locks =
        nic.locks != 0 && descriptors.len() <= MAX_NIC_LOCK_RANKS && add_nic_lock(local)?;
    let map = |rank: usize, location: Location, own: Option<&Block>| match table.shm_peer(rank) {
        Some(peer) => peer.heap().map(location).map(Some).map_err(transport_error),
        None => Ok(own.filter(|_| rank == table.rank).map(Block::address)),
    };
    let map_memory = |rank: usize| map(rank, descriptors[rank].memory, local.memory.as_ref());
    let common_block = match placement {
        Placement::Together { owner, total } => map_memory(owner)?.map(|at| (owner, at, total)),
        _ => None,
    };
    let (list, are_exposed) =
        (Vec::with_capacity(descriptors.len()), (flavor == Flavor::Shared).into());
    let keeps_pages_up_to = if placement == Placement::Given { 0 } else { SMALL };
    let mut all =
        PeerList { list, table: table.clone(), common_block, are_exposed, keeps_pages_up_to };
    let mut next_in_block = common_block.map(|(_, address, _)| address);
    for (rank, (theirs, connection)) in descriptors.iter().zip(&table.connections).enumerate() {
        let control = map(rank, theirs.control, Some(&local.control))?;
        all.list.push(Peer {
            data: match connection {
                None => DataPath::Regions,
                Some(_) if theirs.is_on_device() => DataPath::Messages,
                Some(it) if it.single_copy.is_ok() => {
                    DataPath::SingleCopy { remote_base: theirs.base }
                }
                Some(it) if it.transport.has_rma() => DataPath::Rma,
                Some(_) => DataPath::Messages,
            },
            is_flushed_at_once: false,
            lock: match control {
                _ if has_nic_locks => LockPath::Nic,
                Some(_) => LockPath::Mapped,
                None => LockPath::Proxy,
            },
            atomics: if nic.atomics != 0 { AtomicPath::Nic } else { AtomicPath::Cpu },
            size: if flavor == Flavor::Dynamic { isize::MAX as usize } else { theirs.size },
            unit: theirs.unit,
            // SAFETY: the block began as zeros, and the rank keeps it until every rank has entered
            // `MPI_Win_free`. It stays mapped for as long as the peers live.
            control: control.map(|address| unsafe { Control::at(address) }),
            window: theirs.window,
            hold: Default::default(),
            budget: Default::default(),
            posts_used: Default::default(),
            offers_to_skip: Default::default(),
            origin: Default::default(),
        });
        // Apart, so that a failure here finds the control block in the list.
        let base = match placement {
            Placement::Given if flavor == Flavor::Dynamic || theirs.is_on_device() => None,
            Placement::Given if rank == table.rank => Some(theirs.base),
            // Each rank decides alone: accumulates take the same stripes on every path.
            Placement::Given => {
                table.shm_peer(rank).and_then(|it| it.heap().try_map(theirs.memory))
            }
            // As in other implementations, which programs have come to expect.
            Placement::Separate if flavor == Flavor::Shared && theirs.size == 0 => Some(0),
            Placement::Separate => map_memory(rank)?,
            Placement::Together { .. } => {
                next_in_block.inspect(|at| next_in_block = Some(at + theirs.size))
            }
        };
        all.list[rank].data = base.map_or(all.list[rank].data, |base| DataPath::Mapped { base });
    }
    for peer in &mut all.list {
        peer.is_flushed_at_once = peer.data.is_loads_and_stores();
    }
    // A flush of this rank itself also completes what it has sent to its host.
    let is_sent_messages = |(peer, connection): (&Peer, &Option<Connection>)| {
        !peer.is_flushed_at_once && connection.as_ref().is_some_and(|it| it.is_same_host)
    };
    if all.list.iter().zip(&table.connections).any(is_sent_messages) {
        all.list[table.rank].is_flushed_at_once = false;
    }
    let (window, dispatcher) = (local.window.clone(), local.runtime.dispatcher.clone());
    // SAFETY: the addresses and sizes are the ranks' own, and the list keeps them mapped.
    Ok(unsafe { Peers::new(all, local.id, window, dispatcher, local.memory.as_ref()) })
}

fn add_nic_lock(local: &Local) -> Result<bool> {
    let Some(domain) = local.runtime.rma_domain.get() else { return Ok(false) };
    let (word, is_on_device) =
        domain.new_word(&mut |line| say(format_args!("{line}"))).map_err(transport_error)?;
    if local.runtime.settings.verbose {
        let place = if is_on_device { "device" } else { "host" };
        say(format_args!("window {}: its lock is in {place} memory", local.id));
    }
    *local.window.keys.lock_word.lock() = Some(word);
    Ok(true)
}
