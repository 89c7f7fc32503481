//! The ranks of one window, and what this rank has imported of their parts.

use super::peer::{Path, Peer};
use crate::epoch::Hold;
use crate::message::{Command, Dispatcher, LocalPeer, Origin, OriginApply, TargetWindow, WindowId};
use crate::runtime::{PeerTable, transport_error};
use crate::shared::Control;
use ferry_cabi::stack::on_own_stack;
use ferry_ffi::{Flavor, InsideMpi, Result};
use ferry_transport::api::{Import, Key, Link, Mapping, Need};
use ferry_transport::memory::registration::KnownMemory;
use ferry_transport::memory::{SMALL, announce_freed};
use once_cell::race::OnceBox;
use parking_lot::Mutex;
use serde::de::DeserializeOwned as Answer;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Where the ranks' memory is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// In the user's memory.
    Given,
    /// In a block of each rank's own.
    Separate,
    /// One after another, in a block of the first rank that has any bytes.
    Together { owner: usize, total: usize },
}

/// What a rank tells the others about its part of a window.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Part {
    /// From the local provider.
    pub control: Key,
    pub memory: Key,
    /// The address of that memory in its owner.
    pub base: usize,
    pub size: usize,
    pub is_on_device: u64,
    pub unit: i32,
    pub window: WindowId,
}

/// What NICs do for a window, on all its ranks.
#[derive(Clone, Copy, Default)]
pub struct NicUse {
    /// Accumulates on aligned elements of eight bytes.
    pub atomics: bool,
    pub locks: bool,
}

pub struct Peers {
    /// The memory that ferry has allocated, as the buffer of operations on any window.
    known: Option<KnownMemory>,
    list: Vec<Peer>,
    /// Of the ranks with [`Path::Deferred`], in their order.
    deferred_keys: Vec<(usize, Key)>,
    pub table: Arc<PeerTable>,
    pub rank: usize,
    /// This rank's own part.
    pub window: Arc<TargetWindow>,
    pub dispatcher: Arc<Dispatcher>,
    pub placement: Placement,
    pub nic: NicUse,
    /// Whether the program may know where the others' memory is mapped. Relaxed: the user orders
    /// `MPI_Win_shared_query` before `MPI_Win_free`.
    pub are_exposed: AtomicBool,
    /// If NICs work the window's locks or atomics: a second origin for each of `PeerTable::loopbacks`.
    loopbacks: Box<[OnceBox<Arc<Origin>>]>,
    /// Held while an origin is made.
    opening: Mutex<()>,
}

impl Peers {
    /// Imports what can be imported now.
    ///
    /// # Safety
    /// The parts must be those of the table's ranks, and each must stay valid until all free the window.
    pub unsafe fn new(
        table: Arc<PeerTable>,
        window: Arc<TargetWindow>,
        dispatcher: Arc<Dispatcher>,
        (flavor, placement, nic): (Flavor, Placement, NicUse),
        parts: &[Part],
    ) -> Result<Self> {
        let loopbacks = table.loopbacks.iter().take_while(|_| nic.locks || nic.atomics);
        let loopbacks = loopbacks.map(|_| OnceBox::new()).collect();
        let (own, list, are_exposed) =
            (table.rank, Vec::with_capacity(parts.len()), (flavor == Flavor::Shared).into());
        let mut peers = Self {
            known: None,
            list,
            deferred_keys: Vec::new(),
            table,
            rank: own,
            window,
            dispatcher,
            placement,
            nic,
            are_exposed,
            loopbacks,
            opening: Mutex::new(()),
        };
        let (table, list) = (&peers.table, &mut peers.list);
        let import = |rank: usize, key, need| match &table.routes[rank] {
            None => Ok((Import::Mapped(parts[own].base), None)),
            Some(it) if it.transport.is_local() => {
                it.link.import(key, need).map_err(transport_error)
            }
            // The key is asked for when it is needed.
            Some(it) if it.transport.has_rma() => Ok((Import::Rma(Key::NONE), None)),
            Some(_) => Ok((Import::Nothing, None)),
        };
        let mut before = 0;
        for (rank, part) in parts.iter().enumerate() {
            let control = match import(rank, part.control, Need::Mapping)? {
                _ if rank == own => Some(peers.window.control.clone()),
                (Import::Mapped(address), Some(mapping)) => {
                    // SAFETY: the block began as zeros, and the rank keeps it until all free the window.

                    Some(unsafe { Control::new(address, mapping) })
                }
                _ => None,
            };
            let (memory, _mapping): (_, Option<Mapping>) = match placement {
                Placement::Given
                    if part.is_on_device != 0 || (rank == own && flavor == Flavor::Dynamic) =>
                {
                    (Import::Nothing, None)
                }
                // Each rank decides alone: accumulates take the same stripes on every path.
                Placement::Given => import(rank, part.memory, Need::Perhaps)?,
                // As in other implementations, which programs have come to expect.
                Placement::Separate if flavor == Flavor::Shared && part.size == 0 => {
                    (Import::Mapped(0), None)
                }
                Placement::Separate => import(rank, part.memory, Need::Mapping)?,
                Placement::Together { owner, .. } => {
                    import(owner, parts[owner].memory, Need::Mapping)?
                }
            };
            let is_deferred = part.memory != Key::NONE
                && part.is_on_device == 0
                && table.link(rank).is_some_and(|it| it.maps_private_memory().is_ok());
            let (path, base) = match memory {
                Import::Mapped(address) => (Path::Mapped, address + before),
                _ if rank == own => (Path::Own, 0),
                _ if is_deferred => {
                    peers.deferred_keys.push((rank, part.memory));
                    (Path::Deferred, part.base)
                }
                Import::Copy => (Path::Copy, part.base),
                Import::Rma(_) => (Path::Rma, part.base),
                Import::Nothing => (Path::Messages, part.base),
            };
            before += if let Placement::Together { .. } = placement { part.size } else { 0 };
            let size = if flavor == Flavor::Dynamic { isize::MAX as usize } else { part.size };
            let Part { unit, window, .. } = *part;
            let peer =
                Peer { path, base, _mapping, size, unit, control, window, ..Peer::default() };
            list.push(Peer {
                is_flushed_at_once: matches!(path, Path::Mapped | Path::Own).into(),
                ..peer
            });
        }
        // A flush of this rank itself also completes what it has sent to its host.
        let is_on_host =
            |rank: usize| table.routes[rank].as_ref().is_some_and(|it| it.is_same_host);
        list[own].is_flushed_at_once = (0..parts.len())
            .all(|rank| *list[rank].is_flushed_at_once.get_mut() || !is_on_host(rank))
            .into();
        let (start, bytes) = match placement {
            Placement::Together { total, .. } => (list[0].base, total),
            Placement::Separate if parts[own].memory != Key::NONE => {
                (list[own].base, list[own].size)
            }
            _ => (0, 0),
        };
        // SAFETY: it is one block, and is dropped before the list. A private one is never found intact.
        peers.known = unsafe { KnownMemory::new(start, bytes) };
        Ok(peers)
    }

    /// For a program that is inside MPI with one thread at a time.
    pub fn allow_lock_shortcuts(&mut self) {
        for &rank in &self.table.mapped {
            self.list[rank].has_lock_shortcuts = !self.nic.locks;
        }
    }

    pub fn own(&self) -> &Peer {
        &self[self.rank]
    }

    /// The ranks in `PeerTable::mapped`.
    pub fn on_this_host(&self) -> &[LocalPeer] {
        let local_peer = |&rank: &usize| LocalPeer {
            link: self.table.link(rank).cloned(),
            control: self[rank].control.clone().expect("the rank is mapped"),
        };
        self.window.local_peers.get_or_init(|| self.table.mapped.iter().map(local_peer).collect())
    }

    /// Takes the stripes of each rank that has some of those bytes of the common block, in rank order.
    #[cold]
    pub(super) fn lock_segments(&self, span: Range<usize>) -> Vec<impl Sized> {
        let mut end = 0;
        let lock = self.iter().filter_map(move |peer| {
            let start = end;
            end += peer.size;
            let own = span.start.saturating_sub(start)..span.end.min(end).saturating_sub(start);
            peer.control.as_ref().filter(|_| !own.is_empty()).map(|it| it.stripes.lock(own))
        });
        lock.collect()
    }

    /// The way by which messages reach another rank.
    #[inline(always)]
    pub fn origin(&self, rank: usize) -> &Arc<Origin> {
        let cell = &self[rank].origin;
        cell.get().unwrap_or_else(|| self.open_origin(cell, rank, None))
    }

    /// For a rank with [`Path::Deferred`]: the address of its offset zero, if loads and stores reach that.
    #[inline(always)]
    pub fn deferred_base(&self, rank: usize) -> Option<usize> {
        let Origin { whole, link, .. } = &**self.origin(rank);
        let import = || {
            let index = self.deferred_keys.binary_search_by_key(&rank, |it| it.0).ok()?;
            let imported = on_own_stack(|| link.import(self.deferred_keys[index].1, Need::Access));
            let Ok((Import::Mapped(base), Some(mapping))) = imported else { return None };
            self[rank].is_flushed_at_once.store(true, Relaxed);
            Some((base, mapping))
        };
        let base = whole.get_or_init(import).as_ref()?.0;
        if link.has_faulted() {
            self[rank].is_flushed_at_once.store(false, Relaxed);
            return None;
        }
        Some(base)
    }

    /// The way through the NIC, also to a rank on this host.
    pub(super) fn nic_origin(&self, rank: usize) -> &Arc<Origin> {
        let Ok(index) = self.table.mapped.binary_search(&rank) else { return self.origin(rank) };
        let cell = &self.loopbacks[index];
        cell.get()
            .unwrap_or_else(|| self.open_origin(cell, rank, Some(&self.table.loopbacks[index])))
    }

    #[cold]
    fn open_origin<'a>(
        &self,
        cell: &'a OnceBox<Arc<Origin>>,
        rank: usize,
        loopback: Option<&Arc<dyn Link>>,
    ) -> &'a Arc<Origin> {
        let (peer, _opening) = (&self[rank], self.opening.lock());
        let link = loopback.or(self.table.link(rank)).expect("it is another rank").clone();
        let control = peer.control.clone().filter(|_| loopback.is_none());
        let (base, is_oversubscribed) = (peer.base, self.table.is_oversubscribed);
        let apply = control.clone().filter(|_| {
            matches!(peer.path, Path::Copy | Path::Deferred) && link.single_copy().is_ok()
        });
        let apply = apply.map(|control| OriginApply { control, base, is_oversubscribed });
        let (window, backlog) = (&self.window, &self.dispatcher.backlog);
        let make = |id| Origin::new(window, backlog, (id, rank, peer.window), link, control, apply);
        cell.get_or_init(|| Box::new(self.dispatcher.add_origin(make)))
    }

    /// Asks other ranks side by side, for ferry's own sake.
    pub fn ask_all<T: Answer>(
        &self,
        mpi: InsideMpi,
        ranks: &[usize],
        command: Command,
    ) -> Vec<Result<T>> {
        let origins = Vec::from_iter(ranks.iter().map(|&rank| self.origin(rank)));
        let answers = Origin::ask_all(mpi, &origins, command);
        for (origin, answer) in origins.iter().zip(&answers) {
            // The program's own operations on a lost rank must still fail its unlock.
            if answer.is_err() && self[origin.rank].hold.load(Relaxed) < Hold::Started {
                origin.discard_if_lost(mpi);
            }
        }
        answers
    }

    /// Kills the keys to bytes that have been attached anew, or else are no longer attached, once no rank
    /// would use them again.
    pub fn revoke_keys(&self, mpi: InsideMpi, bytes: &Range<usize>, are_detached: bool) {
        let (exports, view) = (&self.window.exports, self.window.bounds.view());
        let revoked = exports.revoke(bytes, |span| are_detached && view.holds(span));
        drop(view);
        for (chunk, &rank) in
            revoked.iter().flat_map(|it| it.holders.iter().map(move |rank| (it, rank)))
        {
            // A rank of this host holds keys for its way through the NIC.
            let origin = self.nic_origin(rank);
            if origin.link.failure().is_none() {
                origin.writer(mpi).add_command(Command::RevokeKey(chunk.span.start));
                origin.drain(mpi).unwrap_or_else(|_| origin.discard_if_lost(mpi));
            }
        }
        exports.retire(revoked, |span| self.window.bounds.view().touches(span));
    }
}

impl std::ops::Deref for Peers {
    type Target = [Peer];

    #[inline(always)]
    fn deref(&self) -> &[Peer] {
        &self.list
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        let origins = self.iter().map(|peer| &peer.origin).chain(&self.loopbacks);
        origins.filter_map(OnceBox::get).for_each(|origin| self.dispatcher.remove_origin(origin));
        self.dispatcher.remove_window(self.window.id);
        // The program may have had a NIC register them, and their owners are about to free the pages.
        let are_exposed = self.are_exposed.load(Relaxed);
        for peer in self.iter().filter(|it| it._mapping.is_some() && are_exposed) {
            let block = match self.placement {
                Placement::Together { total, .. } => total,
                _ => peer.size,
            };
            if block > SMALL || self.placement == Placement::Given {
                // SAFETY: the peer's mapping holds those bytes.
                unsafe { announce_freed(peer.base..peer.base + peer.size) };
            }
        }
        (self.known, self.list) = (None, Vec::new());
        let links = self.table.mapped.iter().filter_map(|&rank| self.table.link(rank));
        links.for_each(|link| link.release_imports());
    }
}
