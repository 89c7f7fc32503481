//! The owner's side of a [`RegionTable`](super::region_table::RegionTable).

use super::Control;
use super::region_table::{self, Directory, Region, Slot};
use ferry_transport::memory::{Block, Fit, Heap, Location, Purpose};
use std::sync::Arc;

const FIRST_CAPACITY: usize = 8;

pub struct RegionWriter {
    control: Control,
    heap: Arc<Heap>,
    block: Option<Block>,
    directory: Directory,
    regions: usize,
    shared_regions: usize,
    by_level: [u32; u64::BITS as usize],
}

impl RegionWriter {
    /// # Safety
    /// The block must be this rank's, have no other writer and outlive this.
    pub unsafe fn new(control: Control, heap: Arc<Heap>) -> Self {
        let (block, directory, regions, shared_regions) = Default::default();
        Self { control, heap, block, directory, regions, shared_regions, by_level: [0; 64] }
    }

    fn slots(&self) -> &[Slot] {
        // SAFETY: the block began as zeros, and has room for that many.
        self.block.as_ref().map_or(&[], |block| unsafe { slots_in(block, self.directory.capacity) })
    }

    /// Without memory for the table the region is left out, and the other ranks ask for it.
    pub fn add(&mut self, region: Region) {
        let capacity = self.directory.capacity as usize;
        if region.start == region.end || (2 * self.regions == capacity && self.grow().is_none()) {
            return;
        }
        let control = self.control;
        control.regions.change(|| {
            region_table::insert(self.slots(), region);
            self.count(region, 1)
        });
    }

    pub fn remove(&mut self, start: usize, end: usize) {
        if self.regions > 0 {
            let control = self.control;
            control.regions.change(|| {
                let removed = region_table::remove(self.slots(), start, end);
                removed.map_or(self.directory, |region| self.count(region, -1))
            });
        }
    }

    /// Removes the regions that place any byte of `new` elsewhere in shared memory than that does.
    pub fn remove_outdated(&mut self, new: Region) {
        let place = |it: &Region| (it.location.arena, it.start.wrapping_sub(it.location.offset));
        let is_outdated = |old: &Region| {
            old.location.is_shared()
                && (old.start < new.end && new.start < old.end)
                && place(old) != place(&new)
        };
        if self.shared_regions > 0 {
            let outdated = Vec::from_iter(self.slots().iter().map(Slot::get).filter(is_outdated));
            outdated.into_iter().for_each(|old| self.remove(old.start, old.end));
        }
    }

    fn count(&mut self, region: Region, change: isize) -> Directory {
        let (level, is_shared) = (region.level(), region.location.is_shared());
        let in_level = &mut self.by_level[level as usize];
        *in_level = in_level.wrapping_add_signed(change as i32);
        self.regions = self.regions.wrapping_add_signed(change);
        self.shared_regions =
            self.shared_regions.wrapping_add_signed(change * isize::from(is_shared));
        let Directory { levels, has_shared, .. } = &mut self.directory;
        *levels = *levels & !(1 << level) | u64::from(*in_level > 0) << level;
        *has_shared = (self.shared_regions > 0).into();
        self.directory
    }

    fn grow(&mut self) -> Option<()> {
        let capacity = self.directory.capacity.checked_mul(2)?.max(FIRST_CAPACITY as u32);
        let bytes = capacity as usize * size_of::<Slot>();
        let block = self.heap.allocate(bytes, 1, Purpose::Control, Fit::Roomy).ok()?;
        // SAFETY: the block is zeros, and that long.
        let slots = unsafe { slots_in(&block, capacity) };
        let regions = self.slots().iter().map(Slot::get).filter(|region| region.end != 0);
        regions.for_each(|region| region_table::insert(slots, region));
        let slots: Location = block.location();
        self.directory = Directory { slots, capacity, ..self.directory };
        // The old slots go only once the version has changed, so no reader believes them.
        self.control.regions.change(|| self.directory);
        self.block = Some(block);
        Some(())
    }
}

/// # Safety
/// The block must hold that many.
unsafe fn slots_in(block: &Block, capacity: u32) -> &[Slot] {
    // SAFETY: passed on; any bytes make a slot.
    unsafe { std::slice::from_raw_parts(block.address() as *const Slot, capacity as usize) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn an_address_is_found_while_a_region_holds_it(
            steps in prop::collection::vec((1..300_usize, prop::option::weighted(0.6, 0..70_usize)), 1..120)
        ) {
            let heap = Arc::<Heap>::default();
            let block = heap.allocate(Control::bytes(1), 1, Purpose::Control, Fit::Roomy).unwrap();
            // SAFETY: the block is zeros, and outlives the writer.
            let (control, mut writer) = unsafe {
                let control = Control::at(block.address());
                (control, RegionWriter::new(control, heap))
            };
            let mut plain = Vec::<Region>::new();
            for (start, size) in steps {
                if let Some(size) = size {
                    let memory = if start % 8 == 0 { block.address() } else { 0 };
                    let location = Location::of(memory..memory + size);
                    plain.push(Region { start, end: start + size, location });
                    writer.add(plain[plain.len() - 1]);
                } else if !plain.is_empty() {
                    let region = plain.swap_remove(start % plain.len());
                    writer.remove(region.start, region.end);
                }
                let table = &control.regions;
                prop_assert_eq!(table.has_shared(), plain.iter().any(|it| it.location.is_shared()));
                for address in 0..380 {
                    let found = table.find(table.version(), address, |_| Some(writer.slots()));
                    let mut holders = plain.iter().filter(|it| (it.start..it.end).contains(&address));
                    match found {
                        Some(found) => prop_assert!(holders.any(|&it| it == found)),
                        None => prop_assert_eq!(holders.next(), None),
                    }
                }
            }
        }
    }
}
