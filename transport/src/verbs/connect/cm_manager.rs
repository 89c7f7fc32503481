//! An rdma_cm identifier as part of a connection manager, on either side.

use super::lane::OpenConnection;
use crate::verbs::cm_channel::Id;
use std::sync::Arc;

/// It stays after the handshake, since it hears at once when the peer's process ends.
pub struct ManagedId {
    /// `None` only while it is dropped.
    id: Option<Id>,
    pub open: Option<Arc<OpenConnection>>,
    pub has_given_lane: bool,
}

impl ManagedId {
    pub fn new(id: Id) -> Self {
        Self { id: Some(id), open: None, has_given_lane: false }
    }

    pub fn id(&self) -> &Id {
        self.id.as_ref().expect("it is not being dropped")
    }

    /// From here on, whatever ends the identifier's connection fails the queue pair too.
    pub fn attach(&mut self, open: &Arc<OpenConnection>) {
        let (device, connection) = (open.device.clone(), open.connection.clone());
        let on_failure = Arc::new(move |cause| device.fail(&connection, cause));
        self.id().with_inbox(|inbox| inbox.on_failure = Some(on_failure));
        self.open = Some(open.clone());
    }
}

impl Drop for ManagedId {
    /// The identifier goes here and now, unless the connection is well. Its disconnect could then
    /// overtake the last sends, or cut the other stream.
    fn drop(&mut self) {
        match &self.open {
            Some(open) if self.has_given_lane && open.connection.check().is_ok() => {
                *open.id.lock() = self.id.take();
            }
            open => _ = open.as_ref().inspect(|open| open.connection.halt()),
        }
    }
}
