//! The teams of recent windows, which spare the next window its introductions.

use super::{Contact, Team};
use ferry_ffi::Comm;
use ferry_transport::shm::Node;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

const REMEMBERED_TEAMS: usize = 32;

/// An attribute on the communicator would be exact, but on 5.0 its key keeps MPI from finalizing.
/// So this only guesses, and the ranks compare fingerprints in the exchange that they need anyway.
pub struct Teams {
    node: Arc<Node>,
    /// Newest first, each with the address of its communicator.
    recent: Mutex<VecDeque<(usize, Arc<Team>)>>,
}

impl Teams {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, recent: Mutex::default() }
    }

    /// Forgets the teams with a process that has ended, and unmaps it unless a window still has it.
    pub fn forget_ended(&self) {
        let ended = self.node.ended_peers();
        let has_ended = |contact: &Contact| match contact {
            Contact::Own => false,
            Contact::Shm { peer, .. } => ended.contains(&peer.id()),
            Contact::Net { peer, .. } => peer.failure().is_some(),
        };
        self.recent.lock().retain(|(_, team)| !team.contacts.iter().any(has_ended));
        self.node.disconnect(&ended);
    }

    pub fn guess(&self, comm: &Comm, is_for_sharing: bool) -> Option<Arc<Team>> {
        let teams = self.recent.lock();
        let wanted = (comm.rank(), comm.size(), is_for_sharing);
        let mut alike = teams
            .iter()
            .filter(|(_, team)| (team.rank, team.contacts.len(), team.is_for_sharing) == wanted);
        let same = alike.clone().find(|(address, _)| *address == comm.address());
        same.or_else(|| alike.next()).map(|(_, team)| team.clone())
    }

    pub fn remember(&self, comm: &Comm, team: Arc<Team>) {
        let mut teams = self.recent.lock();
        teams.retain(|(address, other)| {
            (*address, other.is_for_sharing) != (comm.address(), team.is_for_sharing)
        });
        teams.push_front((comm.address(), team));
        teams.truncate(REMEMBERED_TEAMS);
    }
}
