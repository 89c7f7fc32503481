//! Where a long operation is cut into pieces. The target applies each by itself, so a cut through an
//! element would let another accumulate see half of it.

use crate::memory::layout::{Cursor, Run, RunEncoder, Runs};

/// Any link takes a request with this many runs.
pub const RUNS_IN_PIECE: usize = 128;
/// No scalar that lies at its natural alignment crosses a multiple of this.
const WIDEST_ALIGNMENT: usize = 16;

#[derive(Clone, Copy)]
pub struct Cut {
    /// The most bytes in a piece.
    pub piece: usize,
    /// The size of an element.
    pub grain: usize,
    /// The size of the datatype, if its elements differ.
    pub record: Option<usize>,
}

impl Cut {
    /// A piece ends at the first element boundary after this many runs.
    pub fn most_runs(self) -> usize {
        RUNS_IN_PIECE.max(self.piece / 128)
    }

    /// Passes the next piece of the `left` bytes, and returns its runs and its length.
    pub fn next_piece(self, target: &mut Cursor<impl Runs>, left: usize) -> (RunEncoder, usize) {
        let (mut runs, mut count, mut bytes) = (RunEncoder::default(), 0, 0);
        let longest = if left <= self.piece { left } else { self.piece - self.piece % self.grain };
        loop {
            target.pass_while(
                #[inline(always)]
                |run| {
                    let fits = count < self.most_runs() && run.bytes() < longest - bytes;
                    if fits {
                        (count, bytes) = (count + 1, bytes + run.bytes());
                        runs.push(run);
                    }
                    fits
                },
            );
            let room = match self.record {
                None if count < self.most_runs() => longest - bytes,
                None => bytes.next_multiple_of(self.grain) - bytes,
                Some(_) if count == self.most_runs() => 0,
                Some(record) => self.room_for_blocks(record, target.peek(), left, bytes),
            };
            if room == 0 {
                return (runs, bytes);
            }
            let run = target.take(room);
            (count, bytes) = (count + 1, bytes + run.bytes());
            runs.push(run);
            if bytes == longest {
                return (runs, bytes);
            }
        }
    }

    /// The description of a datatype no longer says where its elements end, but each block is made
    /// of whole ones. Only a block that is longer than a piece is cut.
    fn room_for_blocks(self, record: usize, next: Run, left: usize, bytes: usize) -> usize {
        let room = self.piece.min(left) - bytes;
        if next.length.min(left - bytes) <= room {
            room
        } else if bytes > 0 {
            0
        } else if record <= room {
            room - room % record
        } else {
            room - (next.start + room) % WIDEST_ALIGNMENT
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths(record: usize, run: Run) -> Vec<usize> {
        let cut = Cut { piece: 100, grain: 1, record: Some(record) };
        let (mut target, mut left) = (Cursor::new([run].into_iter()), run.bytes());
        let next = || {
            (left > 0).then(|| cut.next_piece(&mut target, left).1).inspect(|bytes| left -= bytes)
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn records_are_cut_between_blocks_or_records_or_else_at_an_aligned_offset() {
        assert_eq!(lengths(60, Run { start: 0, length: 30, count: 8, stride: 40 }), [90, 90, 60]);
        assert_eq!(lengths(12, Run::contiguous(4, 240)), [96, 96, 48]);
        assert_eq!(lengths(240, Run::contiguous(4, 240)), [92, 96, 52]);
    }
}
