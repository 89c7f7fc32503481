//! A window: MPI's calls, their checks, and the route that each takes.

mod access;
mod accumulate;
mod active;
mod create;
mod epoch;
mod flush;
mod gates;
mod hint_reuse;
mod hints;
mod lenient;
mod local;
mod lock_routes;
mod loss;
mod member;
mod members;
mod nic;
mod outcome;
mod passive;
mod placement;
mod put_get;
mod rdma;
mod routes;
mod shortcut;
mod single_copy;

pub use create::create;
pub use hint_reuse::HintReuse;

use crate::control::{Control, Side};
use crate::protocol::{Bounds, Direction, Neighbour, Regions};
use crate::runtime::{Team, Ticker};
use crate::stats::{Kind, Path};
use epoch::Epochs;
use ferry_ffi::{
    Assertions, Buffer, Flavor, Group, Latch, LockKind, OpHandle, PROC_NULL, Reach, Request,
    Result, Segment, Target, Win, error,
};
use lenient::Mistake;
use local::Local;
use member::{Member, Route};
use members::Members;
use parking_lot::RwLock;
use std::ffi::CStr;
use std::sync::Arc;

pub struct Window {
    epochs: Epochs,
    /// Handed out only while a lock is held and no route has messages, and withdrawn by every
    /// unlock. So a pass is all that the shortcut has to check.
    flush_all_passes: Ticker,
    active: Latch<active::State>,
    /// The block that holds this host's gate.
    gate: Control,
    /// The side of the gates that exclusive locks have.
    exclusive_side: Side,
    nic: nic::Nic,
    hint_reuse: HintReuse,
    rank: usize,
    flavor: Flavor,
    team: Arc<Team>,
    local: Local,
    /// Dropped after `local`, whose exposure points into their control blocks.
    members: Members,
}

impl Window {
    #[inline]
    fn member(&self, rank: i32) -> Result<&Member> {
        let ranks = self.members.len();
        self.members
            .get(rank as usize)
            .ok_or_else(move || error!(Rank, "a window of {ranks} has no rank {rank}"))
    }

    #[inline]
    fn own(&self) -> &Member {
        &self.members[self.rank]
    }

    /// For `osc_ferry_stats`. Without a `path`, it is the member's usual one.
    #[inline(always)]
    fn count(&self, member: &Member, path: Option<Path>, kind: Kind, bytes: usize) {
        if let Some(stats) = &self.local.runtime.stats {
            stats.count(path.unwrap_or(member.usual_path()), kind, bytes);
        }
    }

    /// The ranks in `Team::mapped`.
    fn neighbours(&self) -> impl Iterator<Item = Neighbour> + Clone {
        self.team.mapped.iter().map(|&rank| Neighbour {
            link: self.team.link(rank),
            control: self.members[rank].control.expect("the rank is mapped"),
        })
    }

    fn regions(&self) -> Result<&RwLock<Regions>> {
        match &self.local.exposure.bounds {
            Bounds::Attached(regions) => Ok(regions),
            Bounds::Fixed { .. } => Err(error!(RmaFlavor, "the window is not dynamic")),
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let channels = self.members.iter().filter_map(|member| member.channel.get());
        channels
            .chain(self.nic.channels())
            .for_each(|channel| self.local.switchboard().close(channel));
    }
}

impl ferry_ffi::Window for Window {
    #[inline(always)]
    unsafe fn put(&self, origin: Buffer, target: Target) -> Result {
        // SAFETY: passed on.
        unsafe { self.transfer(Direction::Put, origin, target) }?;
        self.complete_if_stray(target.rank)
    }

    #[inline(always)]
    unsafe fn get(&self, result: Buffer, target: Target) -> Result {
        // SAFETY: passed on.
        unsafe { self.transfer(Direction::Get, result, target) }?;
        self.complete_if_stray(target.rank)
    }

    #[inline(always)]
    unsafe fn accumulate(
        &self,
        origin: Buffer,
        result: Option<Buffer>,
        target: Target,
        op: OpHandle,
    ) -> Result {
        // SAFETY: passed on.
        unsafe { self.combine(origin, result, target, op) }?;
        self.complete_if_stray(target.rank)
    }

    #[inline(always)]
    unsafe fn fetch_and_op(
        &self,
        origin: Buffer,
        result: Buffer,
        target: Target,
        op: OpHandle,
    ) -> Result {
        // SAFETY: passed on.
        unsafe { self.combine_one(origin, result, target, op) }?;
        self.complete_if_stray(target.rank)
    }

    #[inline(always)]
    unsafe fn compare_and_swap(
        &self,
        new: usize,
        compare: usize,
        result: usize,
        target: Target,
    ) -> Result {
        // SAFETY: passed on.
        unsafe { self.swap(new, compare, result, target) }?;
        self.complete_if_stray(target.rank)
    }

    #[inline(always)]
    fn track(&self, rank: i32, fetches: bool, start: impl FnOnce() -> Result<Request>) -> Result {
        self.track_request(rank, fetches, start)
    }

    fn fence(&self, assertions: Assertions) -> Result {
        self.separate_epochs(assertions)
    }

    fn start(&self, targets: &Group, _: Assertions) -> Result {
        self.open_access(targets)
    }

    fn complete(&self) -> Result {
        self.close_access()
    }

    fn post(&self, origins: &Group, _: Assertions) -> Result {
        self.open_exposure(origins)
    }

    fn wait(&self) -> Result {
        self.close_exposure()
    }

    fn test(&self) -> Result<bool> {
        self.try_close_exposure()
    }

    #[inline(always)]
    fn lock(&self, kind: LockKind, rank: i32, assertions: Assertions) -> Result {
        if rank == PROC_NULL { Ok(()) } else { self.lock_one(kind, rank, assertions) }
    }

    #[inline(always)]
    fn unlock(&self, rank: i32) -> Result {
        if rank == PROC_NULL { Ok(()) } else { self.unlock_one(rank) }
    }

    fn lock_all(&self, assertions: Assertions) -> Result {
        self.lock_every(assertions)
    }

    fn unlock_all(&self) -> Result {
        self.unlock_every()
    }

    #[inline(always)]
    fn sync(&self) -> Result {
        self.synchronise_memory();
        Ok(())
    }

    fn flush(&self, rank: i32, reach: Reach) -> Result {
        self.flush_one(rank, reach)
    }

    fn flush_all(&self, reach: Reach) -> Result {
        self.flush_every(reach)
    }

    fn shared_query(&self, rank: i32) -> Result<Segment> {
        let size_here =
            |member: &Member| if member.route == Route::Direct { member.size } else { 0 };
        let member = match rank {
            PROC_NULL => {
                self.members.iter().find(|it| size_here(it) > 0).unwrap_or(&self.members[0])
            }
            _ => self.member(rank)?,
        };
        self.members.expose();
        let address = if member.route == Route::Direct { member.base } else { 0 };
        Ok(Segment { address, size: size_here(member), displacement_unit: member.unit })
    }

    unsafe fn attach(&self, base: usize, size: usize) -> Result {
        self.regions()?.write().attach(base, size)
    }

    fn detach(&self, base: usize) -> Result {
        let regions = self.regions()?;
        let mut attached = regions.write();
        let detached = match attached.detach(base) {
            Ok(detached) => detached,
            Err(error) => return self.tolerate(Mistake::StrayDetach, error),
        };
        self.local.exposure.control.known_region().set(0..0);
        drop(attached);
        if self.team.uses_network() {
            self.recall_keys(&detached, regions);
        }
        Ok(())
    }

    fn close(&self) -> Result {
        self.quiesce()
    }

    fn on_installed(&self, win: Win) {
        // The window works without it, and the other ranks have theirs by now.
        if let Err(error) = hints::declare_outcomes(self, win) {
            error.print();
        }
    }

    fn on_ready(&mut self, win: Win) {
        self.hint_reuse.seal(win, self.team.transports);
    }

    fn on_freed(&mut self, win: Win) {
        self.hint_reuse.pass_on(win, self.flavor, self.team.transports);
    }

    fn overrule_hint(window: Option<&Self>, key: &CStr, requested: &CStr) -> Option<&'static CStr> {
        window.inspect(|window| window.hint_reuse.note_change());
        hints::overrule(window, key, requested)
    }

    fn is_verbose(&self) -> bool {
        self.local.runtime.settings.verbose
    }
}
