//! The memory that this rank gives to each window.

use ferry_osc::tool::is_on_device;
use parking_lot::Mutex;
use rangemap::RangeSet;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// Of every window that is checked.
static ALL: Mutex<Vec<Weak<Mutex<Memory>>>> = Mutex::new(Vec::new());

pub struct Memory {
    /// The address of offset zero.
    pub base: usize,
    /// How often each range of offsets is attached.
    regions: BTreeMap<(usize, usize), usize>,
}

impl Memory {
    pub fn new(base: usize, size: usize) -> Arc<Mutex<Self>> {
        let memory = Arc::new(Mutex::new(Self { base, regions: [((0, size), 1)].into() }));
        let mut all = ALL.lock();
        if all.len() == all.capacity() {
            all.retain(|it| it.strong_count() > 0);
        }
        all.push(Arc::downgrade(&memory));
        memory
    }

    pub fn attach(&mut self, start: usize, size: usize) {
        *self.regions.entry((start, start + size)).or_default() += 1;
    }

    /// Takes the shortest region that begins there, as the window does.
    pub fn detach(&mut self, start: usize) {
        if let Some((&region, count)) =
            self.regions.range_mut((start, 0)..=(start, usize::MAX)).next()
        {
            *count -= 1;
            if *count == 0 {
                self.regions.remove(&region);
            }
        }
    }

    /// The offsets that are not on a GPU, in order.
    pub fn host_stretches(&self) -> Vec<Range<usize>> {
        let regions = self.regions.keys().map(|&(start, end)| start..end);
        let on_host = regions.filter(|it| !it.is_empty() && !is_on_device(self.base + it.start));
        on_host.collect::<RangeSet<_>>().into_iter().collect()
    }

    /// Whether several windows have the byte. The operations of one then look like stores in another.
    pub fn is_in_several_windows(address: usize) -> bool {
        let has_it = |memory: &Arc<Mutex<Self>>| {
            let memory = memory.lock();
            memory.address_of(address.wrapping_sub(memory.base)).is_some()
        };
        ALL.lock().iter().filter_map(Weak::upgrade).filter(has_it).nth(1).is_some()
    }

    /// If the window has that offset.
    pub fn address_of(&self, offset: usize) -> Option<usize> {
        let mut regions = self.regions.range(..=(offset, usize::MAX)).rev();
        regions.any(|(&(_, end), _)| offset < end).then(|| self.base + offset)
    }
}
