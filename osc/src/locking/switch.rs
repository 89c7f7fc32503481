//! Turns the gates of all hosts to the other side.
//!
//! One rank at a time does so, under a claim at the first host. It closes every gate, waits for the
//! ranks inside to leave, and turns them all. A host whose ranks are all lost is passed over.

use super::{LockRoutes, SUSPICION};
use crate::control::{GateAnswer, GateCommand, Holdoff, Side};
use std::time::Duration;

/// A few round trips.
const FIRST_HOLDOFF: Duration = Duration::from_micros(200);

struct Switch<'a, R> {
    routes: &'a R,
    side: Side,
    target: Option<usize>,
}

/// Returns once `is_needless`, or this rank has turned the gates to `side`. It tries after `delay`.
#[cold]
pub fn turn_unless(
    routes: &impl LockRoutes,
    side: Side,
    target: Option<usize>,
    delay: Duration,
    is_needless: impl Fn() -> bool,
) {
    let (switch, began) = (Switch { routes, side, target }, routes.now());
    let (mut first_host, mut from) = (0, None);
    while !is_needless() {
        let waited = routes.now() - began;
        if waited >= delay {
            let claim = GateCommand::Claim { by: routes.rank() as u32, from };
            match routes.command(&[first_host], claim, target)[0] {
                None => (first_host, from) = (first_host + 1, None),
                Some(GateAnswer::ClaimedBy(rank)) => {
                    from =
                        rank.filter(|&rank| waited >= SUSPICION && routes.is_lost(rank as usize));
                }
                Some(_) => return switch.turn(first_host),
            }
        }
        routes.pause(waited);
    }
}

impl<R: LockRoutes> Switch<'_, R> {
    fn turn(&self, first_host: usize) {
        // Another rank may have turned them just before the claim.
        if !self.routes.gate().state().admits(self.side) {
            let hosts: Vec<_> = (first_host..self.routes.hosts()).collect();
            self.drain(&hosts);
            self.routes.command(&hosts[1..], GateCommand::Turn(self.side), self.target);
        }
        self.routes.command(&[first_host], GateCommand::Turn(self.side), self.target);
    }

    /// Returns with every gate closed, and nobody inside on the other side.
    fn drain(&self, hosts: &[usize]) {
        let (routes, mut holdoff) = (self.routes, Holdoff::new(FIRST_HOLDOFF));
        loop {
            let (mut busy, closed_at) = (hosts.to_vec(), routes.now());
            self.keep_busy(&mut busy, GateCommand::Close(self.side));
            while !busy.is_empty() && !holdoff.must_open(routes.now()) {
                routes.pause(routes.now() - closed_at);
                self.keep_busy(&mut busy, GateCommand::Watch(self.side));
            }
            if busy.is_empty() {
                return;
            }
            routes.command(hosts, GateCommand::Reopen(self.side), self.target);
            let opened_at = routes.now();
            while self.keep_busy(&mut busy, GateCommand::Watch(self.side))
                || !holdoff.may_close(routes.now(), busy.is_empty())
            {
                routes.pause(routes.now() - opened_at);
            }
        }
    }

    /// Sends the command to `hosts`, and keeps those that have a rank inside. Returns whether any
    /// such rank came before the last reopening.
    fn keep_busy(&self, hosts: &mut Vec<usize>, command: GateCommand) -> bool {
        let answers = self.routes.command(hosts, command, self.target);
        let mut is_busy =
            answers.iter().map(|answer| answer.is_some_and(|it| it != GateAnswer::Done));
        hosts.retain(|_| is_busy.next() == Some(true));
        answers.contains(&Some(GateAnswer::EarlierEntries))
    }
}
