//! The ranges that an origin has imported from its target, when they are first accessed.
//!
//! A target on this host publishes the keys of its regions. Any other is asked, and takes its keys back
//! when it detaches. A fixed window on this host is one range, whose import its `Peer` holds.

use super::Origin;
use crate::memory::layout::{Run, Runs};
use crate::message::command::Command;
use crate::message::exports::Grant;
use crate::shared::{Control, Region, Slot};
use crate::wait;
use ferry_ffi::{InsideMpi, MpiMutexGuard, Result};
use ferry_transport::api::{Import, Key, Mapping, RemoteAddress};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// How often a search starts again because the owner has changed its table meanwhile.
const TRIES: usize = 64;
/// Further mapped regions are imported again when they are next accessed.
const MOST_KEPT: usize = 4096;
/// A mapped region counts once for each this many bytes towards the next sweep.
const SWEEP_UNIT: usize = 64 << 10;

/// Some of the target's window offsets, and how they are reached.
#[derive(Clone, Copy, Default)]
pub struct Imported {
    start: usize,
    pub end: usize,
    key: Key,
    /// An address in it is that of offset zero.
    import: Import,
    /// How far offset zero is past a multiple of eight, at the target.
    pub skew: usize,
}

impl Imported {
    fn holds(&self, offset: usize) -> bool {
        (self.start..self.end).contains(&offset)
    }

    /// Where the byte at one of its offsets is for remote memory access.
    pub fn locate(&self, offset: usize) -> Option<RemoteAddress> {
        let Import::Rma(key) = self.import else { return None };
        self.holds(offset).then(|| RemoteAddress { key, offset: offset - self.start })
    }
}

#[derive(Default)]
pub struct Imports {
    by_start: BTreeMap<usize, (Imported, Option<Mapping>)>,
    /// The published region of the last access, where the next mostly is too, and the version that had it.
    last: (Imported, u64),
    /// The slots of the target's table: their key, and their address here.
    slots: Option<(Key, usize, Mapping)>,
    since_sweep: usize,
    /// A key can be taken back before it has arrived, since the two travel in different streams.
    revocations: usize,
    /// The key to the target's lock, if NICs work that.
    lock: Option<Key>,
}

impl Origin {
    /// The address of offset zero, if the target publishes all the runs and they are mapped alike. It is
    /// good while the table is locked. `span` encloses the runs.
    #[inline(always)]
    pub fn find_mapped<'a, R: Runs>(
        &'a self,
        mpi: InsideMpi<'a>,
        span: &Range<usize>,
        runs: impl FnOnce() -> R,
    ) -> Option<(usize, MpiMutexGuard<'a, Imports>)> {
        let mut imports = self.state.imports.lock(mpi);
        let first = self.find_published(&mut imports, span.start, true)?;
        let Import::Mapped(base) = first.import else { return None };
        let mut is_alike = |block| self.is_published(&mut imports, block, Some(first.import));
        // The gaps between the blocks need not be attached.
        (span.end <= first.end
            || is_alike(span.clone())
            || runs().flat_map(Run::blocks).all(is_alike))
        .then_some((base, imports))
    }

    /// Whether all of `span` is certainly attached, and not on a GPU. Only the target can say no.
    pub fn finds_attached(&self, mpi: InsideMpi, span: &Range<usize>) -> bool {
        self.is_published(&mut self.state.imports.lock(mpi), span.clone(), None)
    }

    /// With an import, it must be that of all the regions.
    fn is_published(
        &self,
        imports: &mut Imports,
        mut span: Range<usize>,
        import: Option<Import>,
    ) -> bool {
        while !span.is_empty() {
            let found = self.find_published(imports, span.start, import.is_none());
            let Some(region) = found.filter(|it| import.is_none_or(|import| it.import == import))
            else {
                return false;
            };
            span.start = region.end;
        }
        true
    }

    /// If it `may_sweep`, the addresses that earlier calls have given may go.
    #[inline(always)]
    fn find_published(
        &self,
        imports: &mut Imports,
        offset: usize,
        may_sweep: bool,
    ) -> Option<Imported> {
        let (control, (last, version)) = (self.control.as_ref()?, &imports.last);
        if !(last.holds(offset) && control.regions.version() == *version) {
            self.import_published(imports, control, offset, may_sweep)?;
        }
        Some(imports.last.0)
    }

    #[inline(never)]
    fn import_published(
        &self,
        imports: &mut Imports,
        control: &Control,
        offset: usize,
        may_sweep: bool,
    ) -> Option<()> {
        let (Region { start, end, key, .. }, version) =
            self.read_table(imports, control, offset)?;
        let known =
            imports.by_start.get(&start).map(|it| it.0).filter(|it| (it.end, it.key) == (end, key));
        let (imported, mapping) =
            known.map(|it| (it, None)).or_else(|| self.import(start..end, key, 0))?;
        imports.last = (imported, version);
        if mapping.is_some() {
            imports.since_sweep += 1 + (end - start) / SWEEP_UNIT;
            // A program that attaches new memory all the time would otherwise fill the address space.
            if may_sweep && imports.since_sweep > imports.by_start.len() {
                let mut all = std::mem::take(&mut imports.by_start);
                let mut is_current = |it: &Imported| {
                    self.read_table(imports, control, it.start)
                        .is_some_and(|(now, _)| now.key == it.key)
                };
                let mut kept = 0..MOST_KEPT;
                all.retain(|_, (it, _)| is_current(it) && kept.next().is_some());
                (imports.by_start, imports.since_sweep) = (all, 0);
                self.link.release_imports();
            }
            imports.by_start.insert(start, (imported, mapping));
        }
        Some(())
    }

    /// A region that holds `offset`, and the version of the target's table that has it.
    fn read_table(
        &self,
        imports: &mut Imports,
        control: &Control,
        offset: usize,
    ) -> Option<(Region, u64)> {
        for _ in 0..TRIES {
            let version = control.regions.version();
            let found = control.regions.find(version, offset, |directory| {
                if imports.slots.as_ref().is_none_or(|it| it.0 != directory.slots) {
                    let Ok((Import::Mapped(first), Some(mapping))) =
                        self.link.import(directory.slots, false)
                    else {
                        return None;
                    };
                    imports.slots = Some((directory.slots, first, mapping));
                }
                let first = imports.slots.as_ref()?.1 as *const Slot;
                // SAFETY: the directory is whole, so that many are mapped until the next search. Any bytes
                // make a slot.
                Some(unsafe { std::slice::from_raw_parts(first, directory.capacity as usize) })
            });
            if found.is_some() || control.regions.version() == version & !1 {
                return found.map(|region| (region, version));
            }
            std::hint::spin_loop();
        }
        None
    }

    fn import(
        &self,
        Range { start, end }: Range<usize>,
        key: Key,
        skew: usize,
    ) -> Option<(Imported, Option<Mapping>)> {
        let (mut import, mapping) = self.link.import(key, false).ok()?;
        if let Import::Mapped(address) = &mut import {
            *address = address.wrapping_sub(start);
        }
        Some((Imported { start, end, key, import, skew }, mapping))
    }

    /// The range round `offset`, for remote memory access. Asks the target the first time, until that has
    /// registered the memory.
    pub fn find_granted(self: &Arc<Self>, mpi: InsideMpi, offset: usize) -> Result<Imported> {
        let mut imports = self.state.imports.lock(mpi);
        for start in
            self.window.exports.taken_back.lock().remove(&self.link.id()).unwrap_or_default()
        {
            imports.by_start.remove(&start);
            imports.revocations += 1;
        }
        let known = imports.by_start.range(..=offset).next_back().map(|(_, it)| it.0);
        if let Some(known) = known.filter(|it| it.holds(offset)) {
            return Ok(known);
        }
        let (revocations, began, rank) = (imports.revocations, Instant::now(), self.window.rank);
        drop(imports);
        let Grant { offsets, key, skew, .. } = loop {
            match self.ask_for_key(mpi, Command::RequestKey { rank, offset, is_awaited: true })? {
                Grant { is_pending: true, .. } => {
                    wait::pause(mpi, &self.window.providers, began.elapsed())
                }
                grant => break grant,
            }
        };
        let key = self.rma.get().map_or(Key::NONE, |_| key);
        let (entry, mut imports) =
            (self.import(offsets, key, skew).unwrap_or_default(), self.state.imports.lock(mpi));
        let imported = entry.0;
        if imported.holds(offset) && imports.revocations == revocations {
            imports.by_start.insert(imported.start, entry);
        }
        Ok(imported)
    }

    /// The key to the target's lock, in a window whose locks NICs work.
    pub fn lock_key(self: &Arc<Self>, mpi: InsideMpi) -> Result<Key> {
        let known = self.state.imports.lock(mpi).lock;
        let ask = || self.ask_for_key(mpi, Command::RequestLockKey);
        known
            .map_or_else(|| ask().inspect(|&key| self.state.imports.lock(mpi).lock = Some(key)), Ok)
    }

    /// An answer also settles whether the link has remote memory access.
    fn ask_for_key<T: DeserializeOwned>(
        self: &Arc<Self>,
        mpi: InsideMpi,
        question: Command,
    ) -> Result<T> {
        let answer = self.ask(mpi, question)?;
        if self.rma.get().is_none() {
            self.link.open_rma().map(|rma| self.rma.set(rma));
        }
        Ok(answer)
    }

    /// Has the target begin to register the memory, and does not wait.
    pub fn want_key(self: &Arc<Self>, mpi: InsideMpi, offset: usize) {
        if self.state.wanted_key.compare_exchange(0, offset + 1, Relaxed, Relaxed).is_ok() {
            self.writer(mpi).add_command(Command::RequestKey {
                rank: self.window.rank,
                offset,
                is_awaited: false,
            });
        }
    }

    /// Once the first operations are complete, later ones must not need the target's processor. If the
    /// target is lost, those report it.
    #[cold]
    pub(super) fn fetch_wanted_key(self: &Arc<Self>, mpi: InsideMpi) {
        if !self.has_messages_in_flight() && self.link.try_connect() {
            self.state
                .wanted_key
                .swap(0, Relaxed)
                .checked_sub(1)
                .map(|offset| self.find_granted(mpi, offset));
        }
    }
}
