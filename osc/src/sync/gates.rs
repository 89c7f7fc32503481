//! Carries a command to the gates of a window's hosts, through one rank of each.

use crate::message::Command;
use crate::path::Peers;
use crate::shared::{Gate, GateAnswer, GateCommand};
use crate::wait;
use ferry_ffi::InsideMpi;
use std::time::Instant;

/// See `Locks::command`. `hosts` are indices into `PeerTable::local_groups`, and `gate` is this host's.
pub fn command_gates(
    mpi: InsideMpi,
    peers: &Peers,
    gate: &Gate,
    hosts: &[usize],
    command: GateCommand,
    target: Option<usize>,
) -> Vec<Option<GateAnswer>> {
    let handle_here = |&host: &usize| {
        let is_here = peers.table.local_groups[host][0] == peers.table.mapped[0];
        is_here.then(|| gate.handle_command(command, peers.on_this_host().iter()))
    };
    let (mut answers, mut began) = (Vec::from_iter(hosts.iter().map(handle_here)), None);
    // A rank that is lost, or is still creating the window, gives no answer.
    loop {
        let unanswered = (0..hosts.len()).filter(|&index| answers[index].is_none());
        let ask = |index: usize| Some((index, rank_to_ask(peers, hosts[index], target)?));
        let (indices, ranks): (Vec<_>, Vec<_>) = unanswered.filter_map(ask).unzip();
        if ranks.is_empty() {
            return answers;
        }
        match began {
            None => began = Some(Instant::now()),
            Some(began) => wait::pause(mpi, &peers.window.providers, began.elapsed()),
        }
        for (index, reply) in
            indices.into_iter().zip(peers.ask_all(mpi, &ranks, Command::Gate(command)))
        {
            answers[index] = reply.ok().flatten();
        }
    }
}

/// A rank of another host: if possible one that needs no further connection, and otherwise one that
/// this host's other ranks do not choose.
fn rank_to_ask(peers: &Peers, host: usize, target: Option<usize>) -> Option<usize> {
    let ranks = &peers.table.local_groups[host];
    let place_here = peers.table.mapped.partition_point(|&rank| rank < peers.rank);
    let candidates = ranks.iter().copied().cycle().skip(place_here % ranks.len()).take(ranks.len());
    let cost = |rank: usize| {
        let link = peers.table.link(rank).filter(|link| link.failure().is_none())?;
        Some((target != Some(rank), !link.is_connected()))
    };
    candidates.filter(|&rank| cost(rank).is_some()).min_by_key(|&rank| cost(rank))
}
