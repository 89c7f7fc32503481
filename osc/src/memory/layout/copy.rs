//! Copy kernels.

use super::cursor::{Cursor, Strided, zip};
use super::{Run, Runs};
use ferry_transport::copy::move_bytes;

/// Moves the first and the last `T` of a block that is between one and two of them long.
#[inline(always)]
unsafe fn ends<T: Copy>(to: usize, from: usize, length: usize) {
    let last = length - size_of::<T>();
    // SAFETY: the caller vouches for `length` bytes on both sides.
    unsafe {
        let head = (from as *const T).read_unaligned();
        let tail = ((from + last) as *const T).read_unaligned();
        (to as *mut T).write_unaligned(head);
        ((to + last) as *mut T).write_unaligned(tail);
    }
}

/// `memmove`, without the call for the lengths of scalars.
///
/// # Safety
/// `length` bytes must be readable at `from` and writable at `to`.
#[inline(always)]
pub unsafe fn copy_bytes(to: usize, from: usize, length: usize) {
    // SAFETY: both sides have `length` bytes, and `ends` gets one or two of its type.
    unsafe {
        match length {
            8..=16 => ends::<u64>(to, from, length),
            4..8 => ends::<u32>(to, from, length),
            0 => {}
            _ => move_bytes(to, from, length),
        }
    }
}

/// # Safety
/// Every block must be readable on one side and writable on the other.
#[inline(always)]
unsafe fn copy(blocks: &Strided) {
    let Strided { to, from, length, to_stride, from_stride, .. } = *blocks;
    // SAFETY: every block is valid on both sides, and `ends` gets its own length.
    unsafe {
        match blocks.count {
            1 => copy_bytes(to, from, length),
            // Open MPI describes a list of single elements two or three at a time.
            2..=4 if length == 8 => blocks.for_each_of_few(|to, from| ends::<u64>(to, from, 8)),
            2..=4 if length == 4 => blocks.for_each_of_few(|to, from| ends::<u32>(to, from, 4)),
            2 => blocks.for_each_of_few(|to, from| copy_bytes(to, from, length)),
            count => copy_many(&Strided { to, from, length, count, to_stride, from_stride }),
        }
    }
}

/// Copies the next `bytes` of one layout into another.
///
/// # Safety
/// Those must be readable on one side and writable on the other.
#[inline(always)]
pub unsafe fn copy_layout(to: &mut Cursor<impl Runs>, from: &mut Cursor<impl Runs>, bytes: usize) {
    // SAFETY: `zip` gives only blocks among those bytes.
    zip(
        to,
        from,
        bytes,
        #[inline(always)]
        |blocks| unsafe { copy(blocks) },
    );
}

/// Fills `room` with the next bytes of `from`.
///
/// # Safety
/// Those must be readable.
pub unsafe fn pack(room: &mut [u8], from: &mut Cursor<impl Runs>) {
    let mut to = Cursor::contiguous(room.as_mut_ptr() as usize, room.len());
    // SAFETY: the room has that many bytes, and so has the layout.
    unsafe { copy_layout(&mut to, from, room.len()) };
}

/// # Safety
/// The runs must be writable, and as long as `data`.
pub unsafe fn unpack(data: &[u8], to: &[Run]) {
    let mut from = Cursor::contiguous(data.as_ptr() as usize, data.len());
    // SAFETY: the runs are as long as the data.
    unsafe {
        match to {
            [Run { start, count: 1, .. }] => copy_bytes(*start, data.as_ptr() as usize, data.len()),
            _ => copy_layout(&mut Cursor::new(to.iter().copied()), &mut from, data.len()),
        }
    }
}

#[inline(never)]
unsafe fn copy_many(blocks: &Strided) {
    let length = blocks.length;
    // SAFETY: every block is valid, and one or two of the type that `ends` gets. Each arm is a loop of its own, with the choice made outside it.
    unsafe {
        match length {
            1 => blocks.for_each(|to, from| ends::<u8>(to, from, 1)),
            2..4 => blocks.for_each(|to, from| ends::<u16>(to, from, length)),
            4 => blocks.for_each(|to, from| ends::<u32>(to, from, 4)),
            5..8 => blocks.for_each(|to, from| ends::<u32>(to, from, length)),
            8 => blocks.for_each(|to, from| ends::<u64>(to, from, 8)),
            9..16 => blocks.for_each(|to, from| ends::<u64>(to, from, length)),
            16..=32 => blocks.for_each(|to, from| ends::<[u64; 2]>(to, from, length)),
            33..=64 => blocks.for_each(|to, from| ends::<[u64; 4]>(to, from, length)),
            _ => blocks.for_each(|to, from| copy_bytes(to, from, length)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_of_every_short_length_are_copied_and_the_gaps_are_not() {
        let from: Vec<u8> = (0..4000).map(|index| 1 + (index % 251) as u8).collect();
        for (length, count) in
            (1..80).flat_map(|length| [1, 2, 3, 4, 5, 40].map(|count| (length, count)))
        {
            let mut to = vec![0_u8; 6000];
            let (to_stride, from_stride) = (141, length as isize);
            let blocks = Strided {
                to: to.as_mut_ptr() as _,
                from: from.as_ptr() as _,
                length,
                count,
                to_stride,
                from_stride,
            };
            // SAFETY: the blocks fit both vectors.
            unsafe { copy(&blocks) };
            for (index, &byte) in to.iter().enumerate() {
                let (block, offset) = (index / 141, index % 141);
                let copied = block < count && offset < length;
                assert_eq!(byte, if copied { from[block * length + offset] } else { 0 });
            }
        }
    }
}
