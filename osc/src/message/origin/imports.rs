//! The ranges that an origin has imported from its target, when they are first accessed.
//!
//! A target on this host publishes the keys of its regions. Any other is asked, and takes its keys back
//! when it detaches. A fixed window on this host is one range, whose import its `Peer` or its origin holds.

use super::Origin;
use crate::memory::Op;
use crate::memory::layout::{Place, Run};
use crate::message::command::Command;
use crate::message::exports::Grant;
use crate::shared::{Control, Region, Slot};
use crate::wait;
use ferry_ffi::{InsideMpi, Result};
use ferry_transport::api::{Import, Key, Link, Mapping, Need, RemoteAddress, Rma};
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

pub struct Imports {
    link: Arc<dyn Link>,
    /// The target's, if the link maps it.
    control: Option<Control>,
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

impl Imports {
    pub fn new(link: Arc<dyn Link>, control: Option<Control>) -> Self {
        let (by_start, last, slots, since_sweep, revocations, lock) = Default::default();
        Self { link, control, by_start, last, slots, since_sweep, revocations, lock }
    }

    /// The address of offset zero, if the target publishes all of the operation's bytes and they are mapped
    /// alike. It is good until the next call.
    #[inline(always)]
    pub fn find_mapped(&mut self, op: &Op<impl Place>) -> Option<usize> {
        let first = self.find_published(op.span.start, true)?;
        let Import::Mapped(base) = first.import else { return None };
        let mut is_alike = |block| self.is_published(block, Some(first.import));
        // The gaps between the blocks need not be attached.
        let blocks = || op.target.runs(0, op.bytes).flat_map(Run::blocks);
        (op.span.end <= first.end || is_alike(op.span.clone()) || blocks().all(is_alike))
            .then_some(base)
    }

    /// With an import, it must be that of all the regions.
    fn is_published(&mut self, mut span: Range<usize>, import: Option<Import>) -> bool {
        while !span.is_empty() {
            match self.find_published(span.start, import.is_none()) {
                Some(region) if import.is_none_or(|it| it == region.import) => {
                    span.start = region.end
                }
                _ => return false,
            }
        }
        true
    }

    /// If it `may_sweep`, the addresses that earlier calls have given may go.
    #[inline(always)]
    fn find_published(&mut self, offset: usize, may_sweep: bool) -> Option<Imported> {
        let (last, version) = &self.last;
        if !(last.holds(offset) && self.control.as_ref()?.regions.version() == *version) {
            self.import_published(offset, may_sweep)?;
        }
        Some(self.last.0)
    }

    #[inline(never)]
    fn import_published(&mut self, offset: usize, may_sweep: bool) -> Option<()> {
        let (Region { start, end, key, .. }, version) = self.read_table(offset)?;
        let known =
            self.by_start.get(&start).map(|it| it.0).filter(|it| (it.end, it.key) == (end, key));
        let (imported, mapping) =
            known.map(|it| (it, None)).or_else(|| self.import(start..end, key))?;
        self.last = (imported, version);
        if mapping.is_some() {
            self.since_sweep += 1 + (end - start) / SWEEP_UNIT;
            // The table has doubled, so the sweeps cost each import the same.
            if may_sweep && 2 * self.since_sweep > self.by_start.len() {
                self.sweep();
            }
            self.by_start.insert(start, (imported, mapping));
        }
        Some(())
    }

    /// A program that attaches new memory all the time would otherwise fill the address space.
    fn sweep(&mut self) {
        let (mut all, mut kept) = (std::mem::take(&mut self.by_start), 0..MOST_KEPT);
        all.retain(|&start, (it, _)| {
            self.read_table(start).is_some_and(|now| now.0.key == it.key) && kept.next().is_some()
        });
        (self.by_start, self.since_sweep) = (all, 0);
        self.link.release_imports();
    }

    /// A region that holds `offset`, and the version of the target's table that has it.
    fn read_table(&mut self, offset: usize) -> Option<(Region, u64)> {
        let (table, slots) = (&self.control.as_ref()?.regions, &mut self.slots);
        for _ in 0..TRIES {
            let version = table.version();
            let found = table.find(version, offset, |directory| {
                if slots.as_ref().is_none_or(|it| it.0 != directory.slots) {
                    let (import, mapping) = self.link.import(directory.slots, Need::Access).ok()?;
                    let Import::Mapped(first) = import else { return None };
                    *slots = Some((directory.slots, first, mapping?));
                }
                let first = slots.as_ref()?.1 as *const Slot;
                // SAFETY: the directory is whole, so that many are mapped until the next search. Any bytes
                // make a slot.
                Some(unsafe { std::slice::from_raw_parts(first, directory.capacity as usize) })
            });
            if found.is_some() || table.version() == version & !1 {
                return found.map(|region| (region, version));
            }
            std::hint::spin_loop();
        }
        None
    }

    fn import(&self, offsets: Range<usize>, key: Key) -> Option<(Imported, Option<Mapping>)> {
        let (mut import, mapping) = self.link.import(key, Need::Access).ok()?;
        if let Import::Mapped(address) = &mut import {
            *address = address.wrapping_sub(offsets.start);
        }
        Some((Imported { start: offsets.start, end: offsets.end, key, import, skew: 0 }, mapping))
    }
}

impl Origin {
    /// Whether all of `span` is certainly attached, and not on a GPU. Only the target can say no.
    pub fn finds_attached(&self, mpi: InsideMpi, span: &Range<usize>) -> bool {
        self.imports.lock(mpi).is_published(span.clone(), None)
    }

    /// The range round `offset`, for remote memory access. Asks the target the first time, until that has
    /// registered the memory.
    pub fn find_granted(self: &Arc<Self>, mpi: InsideMpi, offset: usize) -> Result<Imported> {
        let mut imports = self.imports.lock(mpi);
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
            match self.ask(mpi, Command::RequestKey { rank, offset, is_awaited: true })? {
                Grant { is_pending: true, .. } => {
                    wait::pause(mpi, &self.window.providers, began.elapsed())
                }
                grant => break grant,
            }
        };
        let key = self.open_rma().map_or(Key::NONE, |_| key);
        let mut imports = self.imports.lock(mpi);
        let imported = Imported { skew, ..imports.import(offsets, key).unwrap_or_default().0 };
        if imported.holds(offset) && imports.revocations == revocations {
            imports.by_start.insert(imported.start, (imported, None));
        }
        Ok(imported)
    }

    /// The key to the target's lock, in a window whose locks NICs work.
    pub fn lock_key(self: &Arc<Self>, mpi: InsideMpi) -> Result<Key> {
        if let Some(key) = self.imports.lock(mpi).lock {
            return Ok(key);
        }
        let key = self.ask(mpi, Command::RequestLockKey)?;
        self.open_rma();
        Ok(*self.imports.lock(mpi).lock.insert(key))
    }

    /// Any answer settles whether the link has remote memory access.
    fn open_rma(&self) -> Option<&dyn Rma> {
        if self.rma.get().is_none() {
            _ = self.rma.set(self.link.open_rma()?);
        }
        self.rma.get().map(Box::as_ref)
    }

    /// Has the target begin to register the memory, and does not wait.
    pub fn want_key(self: &Arc<Self>, mpi: InsideMpi, offset: usize) {
        if self.state.wanted_key.compare_exchange(0, offset + 1, Relaxed, Relaxed).is_ok() {
            let request = Command::RequestKey { rank: self.window.rank, offset, is_awaited: false };
            self.writer(mpi).add_command(request);
        }
    }

    /// Once the first operations are complete, later ones must not need the target's processor. If the
    /// target is lost, those report it.
    #[cold]
    pub(super) fn fetch_wanted_key(self: &Arc<Self>, mpi: InsideMpi) {
        if !self.has_messages_in_flight() && self.link.try_connect() {
            let offset = self.state.wanted_key.swap(0, Relaxed).checked_sub(1);
            offset.map(|offset| self.find_granted(mpi, offset));
        }
    }
}
