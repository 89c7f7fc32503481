//! A copy of this rank's part of a window, which shows the program's stores into it.
//!
//! The kernel reads the memory, but for the pages that operations are accessing. So a page that the program
//! has protected or unmapped raises no signal.

use crate::limit::{self, Charge};
use crate::ranges::intersection;
use crate::report::sanitizer;
use rangemap::RangeSet;
use std::collections::BTreeMap;
use std::ops::Range;

/// The most of one read, for comparing.
const CHUNK: usize = 64 << 10;

/// A window is copied whole only up to this size, and only while there is credit for that. Each epoch
/// earns some, so that the cost does not follow the window's size.
const MOST_WHOLE: usize = 1 << 20;
const MOST_CREDIT: usize = 4 << 20;
const CREDIT_OF_EPOCH: usize = 4 << 10;
/// Otherwise the copy has the pieces of this size that the last epoch accessed, and this one so far.
const PIECE: usize = 512;

pub struct Snapshot {
    /// The address of offset zero.
    base: usize,
    /// The offsets that it could have, and lacks.
    missing: RangeSet<usize>,
    /// The content of each stretch that it has, by its offset.
    stretches: BTreeMap<usize, Vec<u8>>,
    charge: Charge,
}

/// What one window's snapshots go by.
#[derive(Default)]
pub struct Habits {
    credit_spent: usize,
    accessed: RangeSet<usize>,
}

impl Habits {
    /// Whether a window of that size is to be copied whole now.
    fn affords(&mut self, size: usize) -> bool {
        self.credit_spent = self.credit_spent.saturating_sub(CREDIT_OF_EPOCH);
        let fits = size <= MOST_WHOLE && self.credit_spent + size <= MOST_CREDIT;
        self.credit_spent += if fits { size } else { 0 };
        fits
    }

    pub fn note_accessed(&mut self, bytes: &[RangeSet<usize>]) {
        if !bytes.is_empty() {
            self.accessed = bytes.iter().flat_map(RangeSet::iter).cloned().collect();
        }
    }
}

/// Whether some bytes are those of this epoch's operations.
#[derive(Clone, Copy, PartialEq)]
pub enum Pages {
    Accessed,
    Any,
}

fn read(address: usize, room: &mut [u8], pages: Pages) -> bool {
    if pages == Pages::Accessed && !sanitizer::watches_accesses() {
        // SAFETY: the window has those pages, and an operation may read them.
        unsafe { room.as_mut_ptr().copy_from_nonoverlapping(address as _, room.len()) };
        return true;
    }
    // The kernel moves less than 2 GiB in one call.
    room.chunks_mut(1 << 30).zip((address..).step_by(1 << 30)).all(|(room, address)| {
        let local = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len() };
        let remote = libc::iovec { iov_base: address as _, iov_len: room.len() };
        // SAFETY: it writes only to `room`.
        unsafe {
            libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) == room.len() as isize
        }
    })
}

impl Snapshot {
    /// `None` if it is past the limit or cannot be read.
    pub fn take(base: usize, offsets: Vec<Range<usize>>, habits: &mut Habits) -> Option<Self> {
        let size: usize = offsets.iter().map(Range::len).sum();
        let (missing, stretches, charge) =
            (offsets.into_iter().collect(), BTreeMap::new(), Charge::default());
        let mut snapshot = Self { base, missing, stretches, charge };
        if habits.affords(size) {
            snapshot.cover(&(0..usize::MAX), Pages::Any)?;
        }
        habits.accessed.iter().try_for_each(|it| snapshot.cover(it, Pages::Any)).map(|()| snapshot)
    }

    pub fn is_whole(&self) -> bool {
        self.missing.is_empty()
    }

    /// Copies what it lacks of those offsets. `None` if that is past the limit or cannot be read.
    pub fn cover(&mut self, offsets: &Range<usize>, pages: Pages) -> Option<()> {
        // They begin at multiples of their size in memory, and so stay within the pages of those offsets.
        let [before, after] = [
            self.base.wrapping_add(offsets.start),
            self.base.wrapping_add(offsets.end).wrapping_neg(),
        ];
        let wanted =
            offsets.start.saturating_sub(before % PIECE)..offsets.end.saturating_add(after % PIECE);
        let parts = self.missing.overlapping(&wanted);
        for part in Vec::from_iter(parts.map(|it| intersection(it, &wanted))) {
            self.charge.try_grow(part.len(), &limit::SNAPSHOT).then_some(())?;
            let mut bytes = vec![0; part.len()];
            if !read(self.base + part.start, &mut bytes, pages) {
                ferry_ffi::say_once!(
                    "warning: process_vm_readv cannot read a window, so that is not checked for its \
                     owner's stores in fence and exposure epochs"
                );
                return None;
            }
            self.stretches.insert(part.start, bytes);
            self.missing.remove(part);
        }
        Some(())
    }

    /// The first changed bytes in each piece of `offsets`.
    pub fn changes(
        &mut self,
        offsets: impl Iterator<Item = Range<usize>>,
        pages: Pages,
    ) -> Vec<Range<usize>> {
        /// A program that stores into many more has had its report.
        const MOST: usize = 64;
        let mut changes = Vec::new();
        self.visit(offsets, pages, |at, old, now| {
            let change = sanitizer::first_difference(old, now).filter(|_| changes.len() < MOST);
            changes.extend(change.map(|it| at + it.start..at + it.end));
        });
        changes
    }

    pub fn renew(&mut self, offsets: impl Iterator<Item = Range<usize>>) {
        self.visit(offsets, Pages::Accessed, |_, old, now| old.copy_from_slice(now));
    }

    /// Calls `each` with an offset, the copy of some bytes from there, and what they are now.
    fn visit(
        &mut self,
        offsets: impl Iterator<Item = Range<usize>>,
        pages: Pages,
        mut each: impl FnMut(usize, &mut [u8], &[u8]),
    ) {
        // Short ranges that lie together share a read.
        let (mut chunk, mut chunk_start) = (Vec::new(), 0);
        for wanted in offsets {
            let first = self.stretches.range(..=wanted.start).next_back().map_or(0, |it| *it.0);
            for (start, copy) in self.stretches.range_mut(first..wanted.end) {
                let stretch_end = *start + copy.len();
                let (mut at, end) = (wanted.start.max(*start), wanted.end.min(stretch_end));
                while at < end {
                    if !(chunk_start..chunk_start + chunk.len()).contains(&at) {
                        let wanted = (end - at).min(CHUNK).max(PIECE - (self.base + at) % PIECE);
                        chunk.resize(wanted.min(stretch_end - at), 0);
                        chunk_start = at;
                        if !read(self.base + at, &mut chunk, pages) {
                            return;
                        }
                    }
                    let length = end.min(chunk_start + chunk.len()) - at;
                    let now = &chunk[at - chunk_start..][..length];
                    each(at, &mut copy[at - *start..][..length], now);
                    at += length;
                }
            }
        }
    }
}
