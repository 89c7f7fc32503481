//! Hands a long message to another core through memory instead of the caches.
//!
//! A ring's lines were last read by its reader, so an ordinary store must first fetch each from that
//! core. Streaming stores fetch nothing. On Zen 4 that is 1.5 times as fast between cores that share
//! a cache, and five times between others, which most pairs on such a processor are.

use crate::tuning::Tuning;
use std::cell::Cell;

thread_local! {
    /// Messages are made of many short writes, and only whole lines stream well.
    static STAGING: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Leaves in `message` what `fill` writes. `fill` may not read what it has not written.
#[inline(always)]
pub fn write(message: &mut [u8], tuning: &Tuning, fill: impl FnOnce(&mut [u8])) {
    if message.len() < tuning.stream_from { fill(message) } else { write_staged(message, fill) }
}

#[inline(never)]
fn write_staged(message: &mut [u8], fill: impl FnOnce(&mut [u8])) {
    // The thread's own is gone if the program calls MPI from an exit handler.
    let mut staging = STAGING.try_with(Cell::take).unwrap_or_default();
    staging.resize(message.len().max(staging.len()), 0);
    fill(&mut staging[..message.len()]);
    stream(message, &staging[..message.len()]);
    _ = STAGING.try_with(|own| own.set(staging));
}

#[cfg(target_arch = "x86_64")]
fn stream(to: &mut [u8], from: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    #[repr(C, align(64))]
    struct Line([__m128i; 4]);

    // SAFETY: any bytes make a line.
    let (head, lines, tail) = unsafe { to.align_to_mut::<Line>() };
    let (from_head, rest) = from.split_at(head.len());
    let (from_lines, from_tail) = rest.split_at(size_of_val(lines));
    head.copy_from_slice(from_head);
    tail.copy_from_slice(from_tail);
    // SAFETY: each load and store is of one 16-byte part. The fence orders the streaming stores
    // before every later access, which a Release store alone would not.
    unsafe {
        for (line, from) in lines.iter_mut().zip(from_lines.chunks_exact(64)) {
            for (part, from) in line.0.iter_mut().zip(from.chunks_exact(16)) {
                _mm_stream_si128(part, _mm_loadu_si128(from.as_ptr().cast()));
            }
        }
        _mm_sfence();
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn stream(to: &mut [u8], from: &[u8]) {
    to.copy_from_slice(from);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tuning::ZEN_4;

    const STREAM_FROM: usize = ZEN_4.stream_from;

    #[test]
    fn a_message_is_streamed_whole_and_alone_at_every_alignment() {
        let from: Vec<u8> = (0..5000).map(|index| (index % 251 + 1) as u8).collect();
        for start in 0..64 {
            for length in [0, 1, 63, 64, 200, 4096, 4999] {
                let mut expected = vec![0; 5100];
                let mut to = expected.clone();
                expected[start..][..length].copy_from_slice(&from[..length]);
                write_staged(&mut to[start..][..length], |room| {
                    room.copy_from_slice(&from[..length])
                });
                assert!(to == expected, "{length} bytes at {start}");
            }
        }
    }

    #[test]
    fn a_message_may_be_written_while_another_is() {
        let (mut outer, mut inner) = ([0; 2 * STREAM_FROM], [0; STREAM_FROM]);
        for _ in 0..2 {
            (outer, inner) = (outer.map(|_| 0), inner.map(|_| 0));
            write(&mut outer, &ZEN_4, |message| {
                message.fill(1);
                write(&mut inner, &ZEN_4, |message| message.fill(2));
            });
            assert!(outer == [1; 2 * STREAM_FROM] && inner == [2; STREAM_FROM]);
        }
    }
}
