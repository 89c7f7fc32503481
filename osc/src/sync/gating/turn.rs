//! Turns the gates of all hosts to the other side.
//!
//! One rank at a time does so, under a claim at the first host. It closes every gate, waits for the
//! ranks inside to leave, and turns them all. A host whose ranks are all lost is passed over.

use super::{Locks, SUSPICION};
use crate::shared::{GateAnswer, GateCommand, Holdoff, Side};
use std::time::Duration;

/// A few round trips.
const FIRST_HOLDOFF: Duration = Duration::from_micros(200);

struct Turn<L> {
    locks: L,
    side: Side,
    target: Option<usize>,
}

/// Returns once `is_needless`, or this rank has turned the gates to `side`. It tries after `delay`.
#[cold]
pub fn turn_unless(
    locks: impl Locks,
    side: Side,
    target: Option<usize>,
    delay: Duration,
    is_needless: impl Fn() -> bool,
) {
    let (turn, began) = (Turn { locks, side, target }, locks.now());
    let (mut first_host, mut from) = (0, None);
    while !is_needless() {
        let waited = locks.now() - began;
        if waited >= delay {
            let claim = GateCommand::Claim { by: locks.rank() as u32, from };
            match locks.command(&[first_host], claim, target)[0] {
                None => (first_host, from) = (first_host + 1, None),
                Some(GateAnswer::ClaimedBy(rank)) => {
                    from = rank.filter(|&rank| waited >= SUSPICION && locks.is_lost(rank as usize));
                }
                Some(_) => return turn.carry_out(first_host),
            }
        }
        locks.pause(waited);
    }
}

impl<L: Locks> Turn<L> {
    fn carry_out(&self, first_host: usize) {
        // Another rank may have turned them just before the claim.
        if !self.locks.gate().state().admits(self.side) {
            let hosts: Vec<_> = (first_host..self.locks.hosts()).collect();
            self.drain(&hosts);
            self.locks.command(&hosts[1..], GateCommand::Turn(self.side), self.target);
        }
        self.locks.command(&[first_host], GateCommand::Turn(self.side), self.target);
    }

    /// Returns with every gate closed, and nobody inside on the other side.
    fn drain(&self, hosts: &[usize]) {
        let (locks, mut holdoff) = (self.locks, Holdoff::new(FIRST_HOLDOFF));
        loop {
            let (mut busy, closed_at) = (hosts.to_vec(), locks.now());
            self.keep_busy(&mut busy, GateCommand::Close(self.side));
            while !busy.is_empty() && !holdoff.must_open(locks.now()) {
                locks.pause(locks.now() - closed_at);
                self.keep_busy(&mut busy, GateCommand::Watch(self.side));
            }
            if busy.is_empty() {
                return;
            }
            locks.command(hosts, GateCommand::Reopen(self.side), self.target);
            let opened_at = locks.now();
            while self.keep_busy(&mut busy, GateCommand::Watch(self.side))
                || !holdoff.may_close(locks.now(), busy.is_empty())
            {
                locks.pause(locks.now() - opened_at);
            }
        }
    }

    /// Sends the command to `hosts`, and keeps those that have a rank inside. Returns whether any
    /// such rank came before the last reopening.
    fn keep_busy(&self, hosts: &mut Vec<usize>, command: GateCommand) -> bool {
        let answers = self.locks.command(hosts, command, self.target);
        let mut is_busy =
            answers.iter().map(|answer| answer.is_some_and(|it| it != GateAnswer::Done));
        hosts.retain(|_| is_busy.next() == Some(true));
        answers.contains(&Some(GateAnswer::EarlierEntries))
    }
}
