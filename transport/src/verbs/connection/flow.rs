//! Flow control for the two streams of a connection. Nothing here does I/O.
//!
//! Each send with data takes a credit, which comes back once its receive slot is free. A slot is freed
//! whether or not its stream is being read, so one stream never blocks the other. A reader that falls
//! behind pauses its own stream instead.

use std::io;

/// The calls of the side that dialled, with their replies, are stream 0. The other side's are 1.
pub const STREAMS: usize = 2;

/// What one side says of itself in every send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlowStatus {
    /// How many credits the peer may have in use. Zero until it has said.
    pub window: u32,
    pub is_paused: [bool; STREAMS],
    pub is_closed: [bool; STREAMS],
}

/// The immediate value of a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub stream: usize,
    credits: u32,
    status: FlowStatus,
}

impl Header {
    pub fn encode(self) -> u32 {
        let FlowStatus { window, is_paused: [a, b], is_closed: [c, d] } = self.status;
        let flags = [a, b, c, d].into_iter().rev().fold(0, |all, flag| all << 1 | u8::from(flag));
        u32::from_le_bytes([self.stream as u8, self.credits as u8, window as u8, flags])
    }

    pub fn decode(immediate: u32) -> Self {
        let [stream, credits, window, flags] = immediate.to_le_bytes();
        let [a, b, c, d] = [1, 2, 4, 8].map(|bit| flags & bit != 0);
        let status = FlowStatus { window: window.into(), is_paused: [a, b], is_closed: [c, d] };
        Self { stream: usize::from(stream) % STREAMS, credits: credits.into(), status }
    }
}

#[derive(Default)]
pub struct Flow {
    pub own: FlowStatus,
    /// What the peer has been told of that.
    told: FlowStatus,
    pub theirs: FlowStatus,
    credits_used: u32,
    credits_owed: u32,
}

impl Flow {
    pub fn has_heard(&self) -> bool {
        self.theirs.window > 0
    }

    pub fn may_send(&self, stream: usize) -> bool {
        self.credits_used < self.theirs.window.max(1) && !self.theirs.is_paused[stream]
    }

    /// Whether the peer needs a header even though no data takes one along.
    pub fn owes_header(&self) -> bool {
        let Self { own, told, .. } = self;
        // A wider window can wait. The first is the greeting, which the caller sends unasked.
        let has_news = FlowStatus { window: own.window.min(told.window), ..*own } != *told;
        has_news || (self.has_heard() && 2 * self.credits_owed >= told.window)
    }

    pub fn header(&self, stream: usize) -> Header {
        Header { stream, credits: self.credits_owed, status: self.own }
    }

    /// Follows [`Self::header`], once its send is queued.
    pub fn note_sent(&mut self, has_data: bool) {
        (self.told, self.credits_owed) = (self.own, 0);
        self.credits_used += u32::from(has_data);
    }

    pub fn note_received(&mut self, header: Header, has_data: bool) -> io::Result<()> {
        self.credits_owed += u32::from(has_data);
        let used = self.credits_used.checked_sub(header.credits);
        let used = used.filter(|_| self.credits_owed <= u8::MAX.into());
        self.credits_used =
            used.ok_or_else(|| io::Error::other("the peer has miscounted its credits"))?;
        self.theirs = header.status;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::VecDeque;

    struct Side {
        flow: Flow,
        /// The sends that are on their way to it, and whether each has data.
        arriving: VecDeque<(u32, bool)>,
    }

    fn send(sides: &mut [Side; 2], from: usize, stream: usize, has_data: bool) {
        let immediate = sides[from].flow.header(stream).encode();
        sides[from].flow.note_sent(has_data);
        sides[1 - from].arriving.push_back((immediate, has_data));
    }

    fn receive(sides: &mut [Side; 2], at: usize) -> bool {
        let Some((immediate, has_data)) = sides[at].arriving.pop_front() else { return false };
        sides[at].flow.note_received(Header::decode(immediate), has_data).unwrap();
        if sides[at].flow.owes_header() {
            send(sides, at, 0, false);
        }
        true
    }

    fn connected(window: u32) -> [Side; 2] {
        let own = FlowStatus { window, ..FlowStatus::default() };
        let mut sides =
            [0; 2].map(|_| Side { flow: Flow { own, ..Flow::default() }, arriving: [].into() });
        assert!(!sides[1].flow.owes_header(), "the callee waits for the greeting");
        send(&mut sides, 0, 0, false);
        settle(&mut sides);
        sides
    }

    fn settle(sides: &mut [Side; 2]) {
        while receive(sides, 0) | receive(sides, 1) {}
    }

    #[test]
    fn a_peer_fills_its_window_and_two_more_slots_at_most_and_is_never_left_without_credit() {
        for (seed, window) in (0..40).zip([1, 2, 6, 14, 30].into_iter().cycle()) {
            let (mut rng, mut sides) = (fastrand::Rng::with_seed(seed), connected(window));
            for _ in 0..300 {
                let (side, stream, sends) = (rng.usize(..2), rng.usize(..2), rng.bool());
                for _ in 0..rng.u32(..2 * window) {
                    match sends {
                        true if sides[side].flow.may_send(stream) => {
                            send(&mut sides, side, stream, true)
                        }
                        true => break,
                        false => _ = receive(&mut sides, side),
                    }
                    assert!(sides.iter().all(|it| it.arriving.len() <= window as usize + 2));
                }
            }
            settle(&mut sides);
            assert!(sides.iter().all(|side| side.flow.may_send(0)));
        }
    }

    #[test]
    fn a_narrower_window_a_pause_and_a_close_are_told_at_once() {
        let changes: [fn(&mut FlowStatus); 3] =
            [|it| it.window = 6, |it| it.is_paused[1] = true, |it| it.is_closed[0] = true];
        let mut sides = connected(30);
        for change in changes {
            change(&mut sides[0].flow.own);
            assert!(sides[0].flow.owes_header());
            send(&mut sides, 0, 0, false);
            settle(&mut sides);
            assert_eq!(sides[1].flow.theirs, sides[0].flow.own);
        }
        assert_eq!([0, 1].map(|stream| sides[1].flow.may_send(stream)), [true, false]);
        sides[0].flow.own.window = 30;
        assert!(!sides[0].flow.owes_header());
    }

    #[test]
    fn credits_that_were_never_taken_are_an_error() {
        let header = Header { stream: 0, credits: 1, status: FlowStatus::default() };
        assert!(Flow::default().note_received(header, false).is_err());
    }
}
