//! The socket that has brought all the recent messages.
//!
//! Reading it on the off chance takes one system call for each message, where asking epoll first
//! takes two. That saves about a seventh of a round trip.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// How many reads in a row make a socket hot. Sockets that take turns are better left to epoll.
const STREAK: u64 = 4;
/// How long the other sockets may go unwatched: about one round trip.
const MAX_NEGLECT: Duration = Duration::from_micros(8);

/// Relaxed, and not one atomic step: a wrong guess costs a read that finds nothing.
#[derive(Default)]
pub struct HotSocket {
    token: AtomicU64,
    streak: AtomicU64,
}

impl HotSocket {
    /// Notes that the socket with this token has brought data.
    pub fn note_read(&self, token: u64) {
        let earlier = if self.token.load(Relaxed) == token { self.streak.load(Relaxed) } else { 0 };
        self.token.store(token, Relaxed);
        self.streak.store(earlier + 1, Relaxed);
    }

    /// Calls `read` with the hot socket's token, and returns whether data came. Returns `None` if
    /// there is no hot socket, or if the other sockets' `neglect` has gone on long enough.
    pub fn try_read(&self, neglect: Duration, read: impl FnOnce(u64)) -> Option<bool> {
        let streak = self.streak.load(Relaxed);
        (streak >= STREAK && neglect < MAX_NEGLECT).then(|| {
            read(self.token.load(Relaxed));
            self.streak.load(Relaxed) != streak
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_reads(tokens: &[u64]) -> HotSocket {
        let hot = HotSocket::default();
        tokens.iter().for_each(|&token| hot.note_read(token));
        hot
    }

    #[test]
    fn a_socket_with_a_streak_is_read_directly() {
        let hot = after_reads(&[1, 7, 7, 7, 7]);
        assert_eq!(hot.try_read(Duration::ZERO, |token| assert_eq!(token, 7)), Some(false));
        let bring_data = |token| hot.note_read(token);
        assert_eq!(hot.try_read(Duration::ZERO, bring_data), Some(true));
    }

    #[test]
    fn sockets_that_take_turns_are_left_to_epoll() {
        for tokens in [&[][..], &[1, 2, 1, 2, 1, 2, 1, 2], &[7, 7, 7, 7, 1]] {
            assert_eq!(after_reads(tokens).try_read(Duration::ZERO, drop), None, "{tokens:?}");
        }
    }

    #[test]
    fn no_streak_keeps_the_other_sockets_waiting() {
        assert_eq!(after_reads(&[7; 1000]).try_read(MAX_NEGLECT, drop), None);
    }
}
