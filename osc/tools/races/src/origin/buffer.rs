//! The program's buffers, between an operation's call and its completion at the origin.
//!
//! An operand is copied at the call and compared afterwards. A result is filled with [`POISON`].

use crate::ranges::{locate, overlap};
use crate::report::{Party, Race, Subject, name_bytes, sanitizer};
use ferry_osc::tool::{Cursor, Run, RunList, pack};
use ferry_stacks::Site;
use parking_lot::Mutex;
use rangemap::RangeSet;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ffi::c_char;
use std::ops::Range;
use std::sync::LazyLock;

/// Huge as any kind of number, and no valid pointer.
const POISON: u8 = 0x7f;

pub const REMEDY: &str = "complete the operation first, with MPI_Win_flush_local or MPI_Win_unlock, \
                          MPI_Wait on its request, MPI_Win_fence or MPI_Win_complete";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Operand,
    Result,
}

impl Role {
    pub fn verb(self) -> &'static str {
        if self == Self::Result { ", writes it" } else { ", reads it" }
    }

    pub fn title_of_store(self) -> &'static str {
        match self {
            Self::Operand => "an origin buffer is changed before completion",
            Self::Result => "a result buffer is written before completion",
        }
    }
}

/// Of all windows, since one buffer may serve several.
#[derive(Default)]
struct InUse {
    /// Operands may overlap, and the first to be complete takes its bytes out. So this may lack bytes,
    /// but has none too many.
    bytes: FxHashMap<(Site, Role), RangeSet<usize>>,
    /// Sites whose buffers have met another operation's, which explains any change in them.
    have_collided: FxHashSet<Site>,
}

static IN_USE: LazyLock<Mutex<InUse>> = LazyLock::new(|| {
    sanitizer::follow_reports(name_operation);
    Mutex::default()
});

pub struct WatchedBuffer {
    pub site: Site,
    pub role: Role,
    pub runs: RunList,
}

impl WatchedBuffer {
    fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        self.runs.iter().copied().flat_map(Run::blocks)
    }

    /// Finds an operation in flight that must not share these bytes.
    pub fn collision(&self, rank: usize) -> Option<Race> {
        let in_use = &mut *IN_USE.lock();
        let (&(site, role), addresses) = in_use.bytes.iter().find_map(|(other, bytes)| {
            (self.role == Role::Result || other.1 == Role::Result).then_some(())?;
            Some((other, self.blocks().find_map(|block| overlap(bytes, &block))?))
        })?;
        in_use.have_collided.extend([site, self.site]);
        self.blocks().for_each(|block| sanitizer::set_access(&block, true));
        let party =
            |site: Site, role: Role| Party::new(rank, site.locate()).followed_by(role.verb());
        let parties = [party(site, role), party(self.site, self.role)];
        let subject = Subject::Buffer { addresses };
        Some(Race::new("two operations share a buffer", subject, parties, REMEDY))
    }

    /// # Safety
    /// The buffer must be readable.
    pub unsafe fn copy(&self) -> Vec<u8> {
        let mut copy = vec![0; self.runs.iter().map(Run::bytes).sum()];
        // SAFETY: the buffer is readable, and the copy is as long.
        unsafe { pack(&mut copy, &mut Cursor::new(self.runs.iter().copied())) };
        copy
    }

    /// Begins the watch.
    ///
    /// # Safety
    /// A result must be writable.
    pub unsafe fn claim(&self) {
        let mut in_use = IN_USE.lock();
        let bytes = in_use.bytes.entry((self.site, self.role)).or_default();
        for block in self.blocks() {
            if self.role == Role::Result {
                // SAFETY: a result is writable.
                unsafe { (block.start as *mut u8).write_bytes(POISON, block.len()) };
                sanitizer::set_access(&block, false);
            }
            bytes.insert(block);
        }
    }

    /// Takes the buffer out of use, without touching it.
    pub fn unclaim(&self) {
        let (all, key) = (&mut IN_USE.lock().bytes, (self.site, self.role));
        if let Some(bytes) = all.get_mut(&key) {
            self.blocks().for_each(|block| bytes.remove(block));
            if bytes.is_empty() {
                all.remove(&key);
            }
        }
    }

    /// Ends the watch, and finds a store since it began. `operand` is an operand's copy.
    ///
    /// # Safety
    /// The buffer must be readable.
    pub unsafe fn check(&self, rank: usize, operand: &[u8]) -> Option<Race> {
        self.unclaim();
        let has_collided = IN_USE.lock().have_collided.contains(&self.site);
        if self.role == Role::Result {
            self.blocks().for_each(|block| sanitizer::set_access(&block, true));
        }
        (!has_collided).then_some(())?;
        // SAFETY: the buffer is readable.
        let now = unsafe { self.copy() };
        let poison = vec![POISON; now.len() - operand.len()];
        let before = if self.role == Role::Operand { operand } else { &poison };
        let changed = sanitizer::first_difference(before, &now)?;
        let store = Party::new(rank, Site::here().locate()).preceded_by("a store before ");
        let subject = Subject::Buffer { addresses: locate(&self.runs, changed) };
        let parties = [Party::new(rank, self.site.locate()), store];
        Some(Race {
            is_inferred: true,
            ..Race::new(self.role.title_of_store(), subject, parties, REMEDY)
        })
    }
}

/// Follows AddressSanitizer's report, which knows only the program's own access.
extern "C" fn name_operation(_report: *const c_char) {
    let name = || {
        let (address, instruction) = sanitizer::reported_access()?;
        let (in_use, rank) = (IN_USE.try_lock()?, ferry_ffi::world_rank().unwrap_or(0));
        let mut results = in_use.bytes.iter().filter(|((_, role), _)| *role == Role::Result);
        let ((site, _), addresses) =
            results.find_map(|(key, all)| Some((key, all.get(&address)?)))?;
        ferry_ffi::say!(
            "race: a result buffer is accessed before completion at {}\n  {}\n  \
             rank {rank}: the access above, at {}\n  to mend it: {REMEDY}",
            name_bytes(addresses, true),
            Party::new(rank as usize, site.locate()).describe(),
            Site::at("", &[instruction + 1]).locate().lines()[0].place,
        );
        Some(())
    };
    _ = std::panic::catch_unwind(name);
}
