//! Hands a long message to another core through memory instead of the caches.
//!
//! A ring's lines were last read by its reader, so an ordinary store must first fetch each from that
//! core. Streaming stores fetch nothing. That pays between cores that share no cache.

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

thread_local! {
    /// Messages are made of many short writes, and only whole lines stream well.
    static STAGING: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Streaming takes a microsecond however short the message is.
const STREAM_FROM: usize = 4 << 10;
/// A line comes in half of this from a core that shares a cache, and takes up to twice as long from any other.
const FAR: Duration = Duration::from_nanos(100);
const MESSAGES_PER_LOOK: u8 = 32;

/// How far one peer's core is. Timing the two kinds of stores would not tell: each is slow after a lap of the other.
///
/// Relaxed, and not one atomic step: no result depends on it.
#[derive(Default)]
pub struct Distance {
    messages: AtomicU8,
    /// A bit for each of the last looks, set if that found it far.
    looks: AtomicU8,
    seen: AtomicU32,
}

impl Distance {
    /// Leaves in `message` what `fill` writes. `fill` may not read what it has not written. `load` gives a word that
    /// the peer changes all the time while it polls.
    #[inline(always)]
    pub fn write(&self, message: &mut [u8], load: impl Fn() -> u32, fill: impl FnOnce(&mut [u8])) {
        match cfg!(target_arch = "x86_64") && message.len() >= STREAM_FROM && self.is_far(load) {
            true => write_staged(message, fill),
            false => fill(message),
        }
    }

    /// By two of the last three looks.
    #[inline(never)]
    fn is_far(&self, load: impl Fn() -> u32) -> bool {
        let (messages, mut looks) = (self.messages.load(Relaxed), self.looks.load(Relaxed));
        self.messages.store(messages.wrapping_add(1), Relaxed);
        if let Some(time) =
            (messages % MESSAGES_PER_LOOK == 0).then(|| time_transfer(&self.seen, load)).flatten()
        {
            looks = looks << 1 | u8::from(time >= FAR);
            self.looks.store(looks, Relaxed);
        }
        (looks & 0b111).count_ones() >= 2
    }
}

/// The longest of a few loads that find a new value, which has come from the peer's cache.
fn time_transfer(seen: &AtomicU32, load: impl Fn() -> u32) -> Option<Duration> {
    let timed = |work: &dyn Fn() -> u32| {
        let began = Instant::now();
        // The load would else begin before the clock is read.
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has the instruction.
        unsafe {
            std::arch::x86_64::_mm_lfence()
        };
        (work(), began.elapsed())
    };
    let clock = timed(&|| 0).1.min(timed(&|| 0).1);
    let news =
        (0..4).map(|_| timed(&load)).filter(|&(value, _)| seen.swap(value, Relaxed) != value);
    news.map(|(_, time)| time.saturating_sub(clock)).max()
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
            write_staged(&mut outer, |message| {
                message.fill(1);
                write_staged(&mut inner, |message| message.fill(2));
            });
            assert!(outer == [1; 2 * STREAM_FROM] && inner == [2; STREAM_FROM]);
        }
    }

    #[test]
    fn a_peer_is_far_once_its_word_has_twice_been_slow_to_load_and_stays_so_while_it_is_silent() {
        let (distance, word) = (Distance::default(), Cell::new(0));
        let slow = || {
            std::thread::sleep(100 * FAR);
            word.replace(word.get() + 1)
        };
        let first_far = (0..200).position(|_| distance.is_far(slow));
        assert_eq!(first_far, Some(MESSAGES_PER_LOOK.into()));
        assert!((0..200).all(|_| distance.is_far(|| 7)));
    }
}
