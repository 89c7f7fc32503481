//! MPI's calls on a window. Each is checked here, and then handed to `path` or to `sync`.

mod access;
mod accumulate;
mod active;
mod communication;
mod create;
mod hint_reuse;
mod hints;
mod lenient;
mod passive;
mod tool;

pub use create::create;
pub use hint_reuse::ReusableKeys;

use crate::epoch::{Epoch, Epochs};
use crate::memory::Action;
use crate::path::{Path, Peer, Peers};
use crate::runtime::ProgressBudget;
use crate::settings::Settings;
use crate::sync::ActiveState;
use create::Local;
use ferry_ffi::{Class, Flavor, InsideMpi, PROC_NULL, Result, SharedPart, Win, WinRef, error};
use ferry_transport::api::Transport;
use lenient::Mistake;
use parking_lot::Mutex;
use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;

pub struct Window {
    epochs: Epochs,
    /// Nonzero only while a lock is held and no peer takes messages. Every unlock clears it.
    flush_all_budget: ProgressBudget,
    active: ActiveState,
    flavor: Flavor,
    win: WinRef,
    /// Whether this rank's hints have asked for NIC atomics or locks, and so report what came of it.
    has_nic_hints: bool,
    /// Whether all ranks have asked for that.
    pub finds_races: bool,
    /// Told of each operation if it `is_counted` or MPI_T watches, with the transport of its target's messages.
    pub count: fn(Action, usize, Path, Option<Transport>),
    is_counted: bool,
    /// Whether any rank watches its waits.
    is_watched: bool,
    /// `None` once they are not fit for another window.
    keys: Mutex<Option<ReusableKeys>>,
    /// Dropped before `local`, which it points into.
    peers: Peers,
    local: Local,
}

impl Window {
    fn peer(&self, rank: i32) -> Result<&Peer> {
        let ranks = self.peers.len();
        self.peers
            .get(rank as usize)
            .ok_or_else(move || error!(Rank, "a window of {ranks} has no rank {rank}"))
    }

    #[inline(always)]
    pub fn settings(&self) -> &Settings {
        &self.local.runtime.settings
    }
}

impl ferry_ffi::Window for Window {
    fn shared_query(&self, rank: i32) -> Result<SharedPart> {
        let segment = |rank: usize| {
            let Peer { path, base, size, unit, .. } = self.peers[rank];
            let base = match path {
                Path::Deferred => self.peers.deferred_base(rank),
                _ => (path == Path::Mapped).then_some(base),
            };
            let (address, size) = base.map_or((0, 0), |base| (base, size));
            SharedPart { address, size, displacement_unit: unit }
        };
        let rank = match rank {
            PROC_NULL => (0..self.peers.len()).find(|&rank| segment(rank).size > 0).unwrap_or(0),
            _ => self.peer(rank).map(|_| rank as usize)?,
        };
        self.peers.are_exposed.store(true, Relaxed);
        Ok(segment(rank))
    }

    /// Bytes that are attached already may have been freed meanwhile, and have other pages now.
    unsafe fn attach(&self, mpi: InsideMpi, base: usize, size: usize) -> Result {
        let is_exported = self.peers.table.mapped.len() > 1;
        // SAFETY: the user keeps the memory until `detach`, which revokes the keys.
        unsafe { self.peers.window.attach(base, size, is_exported) }?;
        if size > 0 && self.peers.table.uses_network() {
            self.peers.revoke_keys(mpi, &(base..base + size), false);
        }
        Ok(())
    }

    fn detach(&self, mpi: InsideMpi, base: usize) -> Result {
        match self.peers.window.detach(base) {
            Ok(bytes) if self.peers.table.uses_network() => {
                self.peers.revoke_keys(mpi, &bytes, true)
            }
            Err(error) if error.class() == Class::Base => {
                self.tolerate(Mistake::STRAY_DETACH, error)?
            }
            outcome => _ = outcome?,
        }
        Ok(())
    }

    /// Succeeds once no rank will touch this one's part of the window again.
    fn free(&self, mpi: InsideMpi, win: Win) -> Result {
        let mut outcome = Ok(());
        if let Err(error) = self.allow_barrier(mpi, "MPI_Win_free") {
            let has_started = self.epochs.current() == Epoch::Started;
            self.tolerate(Mistake::FREE_INSIDE_EPOCH.forgiven_if(!has_started), error)?;
            outcome = self.end_access_epochs(mpi);
        }
        self.active.confirm_completed(mpi, &self.peers);
        if self.is_watched {
            // A long wait here can ask the others, since none has left the window.
            outcome = outcome.and(self.active.fence(mpi, &self.peers, true)?);
        }
        // Returning this would keep the window alive here while the other ranks free theirs.
        if let Err(unreported) = outcome.and(self.active.barrier(mpi, &self.peers)?) {
            unreported.print();
        }
        if let Some(keys) = self.keys.lock().take() {
            keys.pass_on(win);
        }
        Ok(())
    }

    fn on_installed(&self, win: Win) {
        // The window works without it, and the other ranks have theirs by now.
        if let Err(error) = hints::declare_outcomes(self, win) {
            error.print();
        }
    }

    fn innermost(&self) -> &dyn Any {
        self
    }

    fn has_shortcuts(&self) -> bool {
        true
    }

    fn is_verbose(&self) -> bool {
        self.settings().is_verbose()
    }
}
