//! What a transport gives an endpoint. No method may block.

use super::End;
use crate::api::Rma;
use std::io::{self, IoSlice};
use std::time::Instant;

/// The connection-manager lane: it finds the peer, makes data lanes, and notices when the peer is
/// lost. Dropping it must stop all events for the endpoint.
pub trait Manager: Send {
    /// Goes on connecting, and returns a data lane once there is one.
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End>;

    /// Whether [`Self::connect`] could replace a data lane that has failed.
    fn has_another_lane(&mut self) -> bool {
        false
    }

    /// Runs its timers. Returns whether any are still running.
    fn check(&mut self, _now: Instant) -> Result<bool, End> {
        Ok(false)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interest {
    pub read: bool,
    pub write: bool,
}

/// A data lane: a reliable stream of bytes each way. It reports that it is full, or empty, with
/// `WouldBlock`, and the end of the peer's stream by reading nothing.
pub trait Lane: Send {
    fn write(&mut self, parts: &[IoSlice]) -> io::Result<usize>;
    /// The same, but it may go on reading what it has taken of the last part, until the peer has that.
    fn write_lending(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        self.write(parts)
    }

    fn read(&mut self, room: &mut [u8]) -> io::Result<usize>;

    /// Asks for events for as long as one of these is possible.
    fn watch(&mut self, interest: Interest) -> io::Result<()>;

    /// Has the lane fail soon if the peer's process has ended, where it would not by itself. Returns
    /// whether it is such a lane.
    fn probe(&mut self) -> bool {
        false
    }

    /// Delivers what it has accepted and then goes, in the background.
    fn discard(self: Box<Self>);

    /// A new queue of remote memory operations, if the lane carries those too.
    fn open_rma(&self) -> Option<Box<dyn Rma>> {
        None
    }
}

/// See [`MessageSizes::lent_from`](crate::api::MessageSizes::lent_from).
pub const LENT_FROM: usize = 128 << 10;

/// `None` if the lane would block.
pub(super) fn ready(outcome: io::Result<usize>) -> Result<Option<usize>, End> {
    match outcome {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error)
            if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
        {
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

/// Whether the kernel could not read the caller's memory. The lane has then moved nothing,
/// and is as good as before.
pub(super) fn is_bad_address(outcome: &io::Result<usize>) -> bool {
    outcome.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EFAULT))
}
