//! `memmove`, around a trap.

/// glibc moves longer blocks with `rep movsb`.
const PIECE: usize = 2048;

/// On AMD's Zen 3, `rep movsb` is twenty times slower when the destination lies just past the source
/// within a page. A page-aligned window and a large `malloc` buffer are 16 bytes apart.
///
/// # Safety
/// `length` bytes must be readable at `from` and writable at `to`.
#[inline(always)]
pub unsafe fn move_bytes(to: usize, from: usize, length: usize) {
    // SAFETY: passed on.
    unsafe {
        if length > PIECE
            && (to.wrapping_sub(from) % 4096).wrapping_sub(1) < 31
            && to.abs_diff(from) >= length
        {
            move_in_pieces(to, from, length);
        } else {
            std::ptr::copy(from as *const u8, to as *mut u8, length);
        }
    }
}

#[inline(never)]
unsafe fn move_in_pieces(to: usize, from: usize, length: usize) {
    // Past a core's cache, glibc has other ways, which are better.
    let piece = if length > 512 << 10 { length } else { PIECE };
    for done in (0..length).step_by(piece) {
        // SAFETY: passed on, and the two do not overlap.
        unsafe {
            std::ptr::copy(
                (from + done) as *const u8,
                (to + done) as *mut u8,
                piece.min(length - done),
            )
        };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_moves_as_memmove_does_at_every_distance() {
        let original: Vec<u8> = (0..20_000).map(|index| (index % 251) as u8).collect();
        for distance in (0..3).flat_map(|page| [0, 16, 40].map(|bytes| 4096 * page + bytes)) {
            let (mut moved, mut expected) = (original.clone(), original.clone());
            expected.copy_within(..5000, distance);
            let start = moved.as_mut_ptr() as usize;
            // SAFETY: both ranges are in the vector.
            unsafe { super::move_bytes(start + distance, start, 5000) };
            assert!(moved == expected, "{distance}");
        }
    }
}
