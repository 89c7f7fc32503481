//! A copy of this rank's part of a window, which shows the program's stores into it.
//!
//! The kernel reads the memory. So a page that the program has protected or unmapped raises no
//! signal, and AddressSanitizer and valgrind see no access.

use crate::limit::{self, Charge};
use crate::report::sanitizer;
use std::ops::Range;

/// The bounds of one read, for comparing.
const CHUNK: Range<usize> = 4 << 10..64 << 10;

pub struct Snapshot {
    /// The address of offset zero.
    base: usize,
    /// The offset and the content of each stretch of the window, in order.
    stretches: Vec<(usize, Vec<u8>)>,
    _charge: Charge,
}

fn read(address: usize, room: &mut [u8]) -> bool {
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
    /// `None` if it is past the limit or cannot be read. It reuses the memory of `previous`.
    pub fn take(base: usize, offsets: &[Range<usize>], previous: Option<Self>) -> Option<Self> {
        let mut spare = previous.map(|it| it.stretches).unwrap_or_default().into_iter();
        let charge = Charge::new(offsets.iter().map(Range::len).sum(), &limit::SNAPSHOT)?;
        let copy = |offsets: &Range<usize>| {
            let spare = spare.next().map(|(_, bytes)| bytes).filter(|it| it.len() == offsets.len());
            let mut bytes = spare.unwrap_or_else(|| vec![0; offsets.len()]);
            read(base + offsets.start, &mut bytes).then_some((offsets.start, bytes))
        };
        let stretches = offsets.iter().map(copy).collect::<Option<_>>().or_else(|| {
            ferry_ffi::say_once!(
                "warning: process_vm_readv cannot read a window, so that is not checked for its \
                 owner's stores in fence and exposure epochs"
            );
            None
        })?;
        Some(Self { base, stretches, _charge: charge })
    }

    /// The first changed bytes in each piece of `offsets`.
    pub fn changes(&mut self, offsets: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
        /// A program that stores into many more has had its report.
        const MOST: usize = 64;
        let mut changes = Vec::new();
        self.visit(offsets, |at, old, now| {
            let change = sanitizer::first_difference(old, now).filter(|_| changes.len() < MOST);
            changes.extend(change.map(|it| at + it.start..at + it.end));
        });
        changes
    }

    pub fn renew(&mut self, offsets: impl Iterator<Item = Range<usize>>) {
        self.visit(offsets, |_, old, now| old.copy_from_slice(now));
    }

    /// Calls `each` with an offset, the copy of some bytes from there, and what they are now.
    fn visit(
        &mut self,
        offsets: impl Iterator<Item = Range<usize>>,
        mut each: impl FnMut(usize, &mut [u8], &[u8]),
    ) {
        // Short ranges that lie together share a read.
        let (mut chunk, mut chunk_start) = (Vec::new(), 0);
        for wanted in offsets {
            let first =
                self.stretches.partition_point(|(start, it)| start + it.len() <= wanted.start);
            let stretches = self.stretches[first..].iter_mut();
            for (start, copy) in stretches.take_while(|(start, _)| *start < wanted.end) {
                let stretch_end = *start + copy.len();
                let (mut at, end) = (wanted.start.max(*start), wanted.end.min(stretch_end));
                while at < end {
                    if !(chunk_start..chunk_start + chunk.len()).contains(&at) {
                        let wanted = (end - at).clamp(CHUNK.start, CHUNK.end);
                        chunk.resize(wanted.min(stretch_end - at), 0);
                        chunk_start = at;
                        if !read(self.base + at, &mut chunk) {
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
