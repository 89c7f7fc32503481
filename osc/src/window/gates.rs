//! Carries a command to the gates of a window's hosts, through one rank of each.

use super::Window;
use super::epoch::Hold;
use crate::control::{GateAnswer, GateCommand};
use crate::protocol::{Channel, pause};
use crate::runtime::{Contact, Progress};
use std::time::Instant;

impl Window {
    /// See `LockRoutes::command`. `hosts` are indices into `Team::islands`.
    pub(super) fn command_gates(
        &self,
        hosts: &[usize],
        command: GateCommand,
        target: Option<usize>,
    ) -> Vec<Option<GateAnswer>> {
        if command == GateCommand::Turn(self.exclusive_side) {
            self.local.runtime.lock_history.note_exclusive();
        }
        let obey_here = |&host: &usize| {
            (self.team.islands[host][0] == self.team.mapped[0])
                .then(|| self.gate.gate().obey(command, self.neighbours()))
        };
        let mut answers: Vec<_> = hosts.iter().map(obey_here).collect();
        let mut began = None;
        loop {
            let unanswered = (0..hosts.len()).filter(|&index| answers[index].is_none());
            let (indices, ranks): (Vec<_>, Vec<_>) = unanswered
                .filter_map(|index| Some((index, self.gatekeeper(hosts[index], target)?)))
                .unzip();
            if ranks.is_empty() {
                return answers;
            }
            match began {
                None => began = Some(Instant::now()),
                Some(began) => pause::<Progress>(began.elapsed()),
            }
            let channels: Vec<_> = ranks.iter().map(|&rank| self.channel(rank)).collect();
            let replies =
                Channel::command_gates::<Progress>(&channels, self.local.switchboard(), command);
            for ((index, rank), reply) in indices.into_iter().zip(ranks).zip(replies) {
                // The program's own operations on a lost rank must still fail its unlock.
                if reply.is_err() && self.members[rank].claim.get() < Hold::Started {
                    self.channel(rank).write_off();
                }
                answers[index] = reply.unwrap_or(None);
            }
        }
    }

    /// The rank to ask on another host: if possible one that needs no further connection, and
    /// otherwise one that this host's other ranks do not choose.
    fn gatekeeper(&self, host: usize, target: Option<usize>) -> Option<usize> {
        let ranks = &self.team.islands[host];
        let place_here = self.team.mapped.partition_point(|&rank| rank < self.rank);
        let candidates =
            ranks.iter().copied().cycle().skip(place_here % ranks.len()).take(ranks.len());
        let cost = |rank: usize| match &self.team.contacts[rank] {
            Contact::Net { peer, .. } if peer.failure().is_none() => {
                Some((target != Some(rank), !peer.is_dialled()))
            }
            _ => None,
        };
        candidates.filter(|&rank| cost(rank).is_some()).min_by_key(|&rank| cost(rank))
    }
}
