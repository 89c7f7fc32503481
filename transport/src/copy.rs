//! `memmove`, steered towards glibc's `rep movsb` where that is fastest, and away from it where not.

use crate::tuning::Tuning;

/// glibc moves blocks with `rep movsb` if they are longer than this...
const SHORT: usize = 2 << 10;
/// ...and, on AMD's processors, fit a core's cache. Its loop for longer ones is a fifth slower.
const CACHED: usize = 256 << 10;
/// Past this, its stores around the cache are better.
const HUGE: usize = 16 << 20;

/// # Safety
/// `length` bytes must be readable at `from` and writable at `to`.
#[inline(always)]
pub unsafe fn move_bytes(to: usize, from: usize, length: usize) {
    // SAFETY: both sides have that many bytes, and only pieces that do not overlap are copied apart.
    unsafe {
        if length > SHORT && to.abs_diff(from) >= length {
            move_in_pieces(to, from, length, Tuning::current());
        } else {
            std::ptr::copy(from as *const u8, to as *mut u8, length);
        }
    }
}

#[inline(never)]
unsafe fn move_in_pieces(to: usize, from: usize, length: usize, tuning: &Tuning) {
    // On Zen 3 and 4, `rep movsb` is up to twenty times slower when the destination lies just past
    // the source within a page. A page-aligned window and a large `malloc` buffer are 16 bytes
    // apart.
    let is_slow =
        (1..32).contains(&(to.wrapping_sub(from) % 4096)) && tuning.has_slow_aliased_copies;
    let piece = match is_slow {
        true if length <= 2 * CACHED => SHORT,
        false if length <= HUGE => CACHED,
        _ => length,
    };
    let mut done = 0;
    while done < length {
        let bytes = piece.min(length - done);
        // SAFETY: the piece lies within both sides, which do not overlap.
        unsafe { std::ptr::copy((from + done) as *const u8, (to + done) as *mut u8, bytes) };
        done += bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tuning::{GENERIC, ZEN_4};

    #[test]
    fn it_moves_as_memmove_does_at_every_distance_with_every_tuning() {
        let original: Vec<u8> = (0..2_000_000).map(|index| (index % 251) as u8).collect();
        let distances = [0, 1, 2, 200].map(|page| [0, 16, 40].map(|bytes| 4096 * page + bytes));
        for &distance in distances.as_flattened() {
            for (length, tuning) in
                [5000, 700_001].map(|it| [(it, &GENERIC), (it, &ZEN_4)]).concat()
            {
                let (mut moved, mut expected) = (original.clone(), original.clone());
                expected.copy_within(..length, distance);
                let start = moved.as_mut_ptr() as usize;
                // SAFETY: both ranges are in the vector, and pieces are used only if they are apart.
                unsafe {
                    match distance >= length {
                        true => move_in_pieces(start + distance, start, length, tuning),
                        false => move_bytes(start + distance, start, length),
                    }
                }
                assert!(moved == expected, "{length} bytes, {distance} apart");
            }
        }
    }
}
