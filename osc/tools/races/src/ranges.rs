//! Ranges of bytes.

use ferry_osc::tool::Run;
use rangemap::RangeSet;
use std::ops::Range;

/// It is empty if they do not meet.
pub fn intersection(first: &Range<usize>, second: &Range<usize>) -> Range<usize> {
    first.start.max(second.start)..first.end.min(second.end)
}

/// The first bytes that the two share.
pub fn overlap(set: &RangeSet<usize>, range: &Range<usize>) -> Option<Range<usize>> {
    set.overlapping(range).next().map(|it| intersection(it, range))
}

/// Where the bytes of a packed copy lie in its runs, as far as they lie together.
pub fn locate(runs: &[Run], mut packed: Range<usize>) -> Range<usize> {
    for block in runs.iter().copied().flat_map(Run::blocks) {
        if packed.start < block.len() {
            return block.start + packed.start..block.end.min(block.start + packed.end);
        }
        packed = packed.start - block.len()..packed.end - block.len();
    }
    unreachable!("a copy is as long as its runs")
}
