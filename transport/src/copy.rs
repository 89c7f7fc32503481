//! `memmove`, steered towards glibc's `rep movsb` where that is fastest, and away from it where not.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// glibc moves blocks with `rep movsb` if they are longer than this...
const SHORT: usize = 2 << 10;
/// ...and, on AMD's processors, fit a core's cache. Its loop for longer ones is a fifth slower.
const CACHED: usize = 256 << 10;
/// Past this, its stores around the cache are better.
const HUGE: usize = 16 << 20;

/// See [`move_in_pieces`]. Relaxed: no result depends on it.
static HAS_SLOW_ALIASING: AtomicBool = AtomicBool::new(false);

/// Times both ways to make an aliased copy, in a few microseconds.
pub(crate) fn measure() {
    const BYTES: usize = 8 << 10;
    let mut room = vec![1_u8; 2 * BYTES + 16];
    let from = std::hint::black_box(room.as_mut_ptr()) as usize;
    // SAFETY: both sides lie in the vector, apart.
    let copy = |avoids| unsafe { move_in_pieces(from + BYTES + 16, from, BYTES, avoids) };
    let [plain, avoiding] =
        [false, true].map(|it| (0..4).map(|_| (Instant::now(), copy(it)).0.elapsed()).min());
    HAS_SLOW_ALIASING.store(avoiding.map(|it| it * 5 / 4) < plain, Relaxed);
}

/// # Safety
/// `length` bytes must be readable at `from` and writable at `to`.
#[inline(always)]
pub unsafe fn move_bytes(to: usize, from: usize, length: usize) {
    // SAFETY: both sides have that many bytes, and only pieces that do not overlap are copied apart.
    unsafe {
        if length > SHORT && to.abs_diff(from) >= length {
            move_in_pieces(to, from, length, HAS_SLOW_ALIASING.load(Relaxed));
        } else {
            std::ptr::copy(from as *const u8, to as *mut u8, length);
        }
    }
}

#[inline(never)]
unsafe fn move_in_pieces(to: usize, from: usize, length: usize, has_slow_aliasing: bool) {
    // On Zen 3 and 4, `rep movsb` is up to twenty times slower when the destination lies just past
    // the source within a page. A page-aligned window and a large `malloc` buffer are 16 bytes
    // apart.
    let is_slow = (1..32).contains(&(to.wrapping_sub(from) % 4096)) && has_slow_aliasing;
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

    #[test]
    fn it_moves_as_memmove_does_at_every_distance_either_way() {
        let original: Vec<u8> = (0..2_000_000).map(|index| (index % 251) as u8).collect();
        let distances = [0, 1, 2, 200].map(|page| [0, 16, 40].map(|bytes| 4096 * page + bytes));
        for &distance in distances.as_flattened() {
            for (length, avoids) in [5000, 700_001].map(|it| [(it, false), (it, true)]).concat() {
                let (mut moved, mut expected) = (original.clone(), original.clone());
                expected.copy_within(..length, distance);
                let start = moved.as_mut_ptr() as usize;
                // SAFETY: both ranges are in the vector, and pieces are used only if they are apart.
                unsafe {
                    match distance >= length {
                        true => move_in_pieces(start + distance, start, length, avoids),
                        false => move_bytes(start + distance, start, length),
                    }
                }
                assert!(moved == expected, "{length} bytes, {distance} apart");
            }
        }
    }
}
