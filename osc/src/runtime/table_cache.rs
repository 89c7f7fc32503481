//! The peer tables of recent windows, which spare the next window its introductions.

use super::peer_table::{PeerTable, Route};
use ferry_ffi::Comm;
use ferry_transport::api::ProcessId;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

const REMEMBERED_TABLES: usize = 32;

/// An attribute on the communicator would be exact, but on 5.0 its key keeps MPI from finalizing.
/// So this only guesses, and the ranks compare fingerprints in the exchange that they need anyway.
#[derive(Default)]
pub struct TableCache {
    /// Newest first, each with the address of its communicator.
    recent: Mutex<VecDeque<(usize, Arc<PeerTable>)>>,
}

impl TableCache {
    /// Forgets the tables with any of those processes.
    pub fn forget(&self, ended: &[ProcessId]) {
        let has_ended = |it: &Route| ended.contains(&it.link.id());
        self.recent.lock().retain(|(_, table)| !table.routes.iter().flatten().any(has_ended));
    }

    pub fn guess(&self, comm: &Comm, is_for_sharing: bool) -> Option<Arc<PeerTable>> {
        let tables = self.recent.lock();
        let wanted = (comm.rank, comm.size, is_for_sharing);
        let mut alike = tables
            .iter()
            .filter(|(_, table)| (table.rank, table.routes.len(), table.is_for_sharing) == wanted);
        let same = alike.clone().find(|(address, _)| *address == comm.address());
        same.or_else(|| alike.next()).map(|(_, table)| table.clone())
    }

    pub fn remember(&self, comm: &Comm, table: Arc<PeerTable>) {
        let mut tables = self.recent.lock();
        tables.retain(|(address, other)| {
            (*address, other.is_for_sharing) != (comm.address(), table.is_for_sharing)
        });
        tables.push_front((comm.address(), table));
        tables.truncate(REMEMBERED_TABLES);
    }
}
