//! The memory that is attached to a dynamic window: the owner's side of a
//! [`RegionTable`](super::region_table::RegionTable).
//!
//! Regions may overlap, and a byte is attached for as long as any region holds it.

use super::Control;
use super::region_table::{self, Directory, Region, Slot};
use ferry_ffi::{Result, error};
use ferry_transport::api::{Key, Provider};
use ferry_transport::memory::{Block, Fit, Heap, Purpose};
use std::ops::Range;
use std::sync::Arc;

const FIRST_CAPACITY: u32 = 4;

pub struct Regions {
    control: Control,
    heap: Arc<Heap>,
    /// It holds the slots.
    block: Option<Block>,
    directory: Directory,
    used_slots: u32,
    with_keys: u32,
    by_level: [u32; u64::BITS as usize],
}

impl Regions {
    /// The block must be this rank's own.
    pub fn new(control: Control, heap: Arc<Heap>) -> Self {
        let (block, directory, used_slots, with_keys) = Default::default();
        Self { control, heap, block, directory, used_slots, with_keys, by_level: [0; 64] }
    }

    fn slots(&self) -> &[Slot] {
        self.block.as_ref().map_or(&[], slots_in)
    }

    fn search(&self, span: Range<usize>, is_wanted: impl FnMut(&Region) -> bool) -> Option<Region> {
        region_table::search(self.slots(), self.directory.levels, span, is_wanted)
    }

    /// One of the shortest regions that hold the address.
    #[inline(never)]
    pub fn find(&self, address: usize) -> Option<Range<usize>> {
        self.search(address..address.checked_add(1)?, |it| it.holds(address))
            .map(|it| it.start..it.end)
    }

    /// Whether any byte is attached.
    pub fn touches(&self, span: &Range<usize>) -> bool {
        self.search(span.clone(), |it| it.start.max(span.start) < it.end.min(span.end)).is_some()
    }

    /// `export` gives the key to some bytes, and `provider` that to the table.
    pub fn attach(
        &mut self,
        bytes: Range<usize>,
        is_on_host: bool,
        provider: &dyn Provider,
        export: impl Fn(Range<usize>) -> Key,
    ) -> Result {
        if 2 * self.used_slots == self.directory.capacity {
            self.grow(provider)
                .map_err(|cause| error!(NoMem, "cannot attach more memory: {cause}"))?;
        }
        // Bytes that are attached already may have been freed meanwhile, and have other pages now.
        let mut overlapping = Vec::new();
        if self.with_keys > 0 && !bytes.is_empty() {
            self.search(bytes.clone(), |&it| {
                let meets = it.start < bytes.end && bytes.start < it.end;
                overlapping.extend((meets && it.key != Key::NONE).then_some(it));
                false
            });
        }
        for Region { start, end, .. } in overlapping {
            let key = export(start..end);
            self.replace(start, end, |old| Region { key, ..old });
        }
        let (key, is_on_host) = (export(bytes.clone()), is_on_host.into());
        self.replace(bytes.start, bytes.end, |old| Region {
            key,
            is_on_host,
            count: old.count + 1,
            ..old
        });
        Ok(())
    }

    /// Detaches the shortest region that begins at `start`, which takes the least from under an access.
    pub fn detach(&mut self, start: usize) -> Result<Range<usize>> {
        let mut end = None;
        self.search(start..start.saturating_add(1), |it| {
            end = end.into_iter().chain((it.start == start).then_some(it.end)).min();
            false
        });
        let end = end.ok_or_else(|| error!(Base, "no memory is attached at {start:#x}"))?;
        self.replace(start, end, |old| Region { count: old.count - 1, ..old });
        Ok(start..end)
    }

    /// A region that is not in the table has a count of zero, before or after.
    fn replace(&mut self, start: usize, end: usize, change: impl FnOnce(Region) -> Region) {
        let slots = self.block.as_ref().map_or(&[][..], slots_in);
        self.control.regions.change(|| {
            let absent = Region { start, end, ..Region::default() };
            let old = region_table::remove(slots, start, end).unwrap_or(absent);
            let (new, level) = (change(old), old.level());
            if new.count > 0 {
                region_table::insert(slots, new);
            }
            let recount = |total: &mut u32, counts: fn(Region) -> bool| {
                let [before, after] = [old, new].map(|it| u32::from(it.count > 0 && counts(it)));
                *total = *total + after - before;
                *total > 0
            };
            recount(&mut self.used_slots, |_| true);
            let Directory { levels, has_keys, .. } = &mut self.directory;
            let has_level = recount(&mut self.by_level[level as usize], |_| true);
            *levels = *levels & !(1 << level) | u64::from(has_level) << level;
            *has_keys = recount(&mut self.with_keys, |it| it.key != Key::NONE).into();
            self.directory
        });
    }

    fn grow(&mut self, provider: &dyn Provider) -> ferry_transport::Result {
        let capacity = (2 * self.directory.capacity).max(FIRST_CAPACITY);
        let allocate = |fit| {
            self.heap.allocate(capacity as usize * size_of::<Slot>(), 1, Purpose::Control, fit)
        };
        let block = allocate(Fit::Roomy).or_else(|_| allocate(Fit::Exact))?;
        let regions = self.slots().iter().map(Slot::get).filter(|region| region.count > 0);
        regions.for_each(|region| region_table::insert(slots_in(&block), region));
        // SAFETY: other ranks only read the slots, and believe them only under the table's version.
        let slots = unsafe { provider.export(block.range(), false) }?.key;
        self.directory = Directory { slots, capacity, ..self.directory };
        // The old slots go only once the version has changed, so no reader believes them.
        self.control.regions.change(|| self.directory);
        self.block = Some(block);
        Ok(())
    }
}

fn slots_in(block: &Block) -> &[Slot] {
    let count = 1 << (block.range().len() / size_of::<Slot>()).ilog2();
    // SAFETY: the block is aligned and holds that many, and any bytes make a slot.
    unsafe { std::slice::from_raw_parts(block.address() as *const Slot, count) }
}
