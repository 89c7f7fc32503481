//! The receiving side of calls.

use super::{ProcessId, SingleCopy};

/// Where a request has come from.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub id: ProcessId,
    pub memory: Option<&'a dyn SingleCopy>,
}

/// Takes the head of a reply, and its body.
pub type SendReply<'a> = &'a mut dyn FnMut(&[u8], &[u8]);

/// What a process does with the messages that reach it. No method may block.
pub trait Handler: Send + Sync + 'static {
    /// Must write all of `reply`, which is empty if the caller wants none.
    fn serve(&self, from: Sender, request: &[u8], reply: &mut [u8]);

    /// Instead of [`Self::serve`], for a long reply of that length that lies somewhere already. `None`, with
    /// nothing done, if it does not.
    fn serve_in_place(&self, _request: &[u8], _length: usize, _send: SendReply) -> Option<()> {
        None
    }

    fn on_reply(&self, from: ProcessId, reply: &[u8]);

    /// The network has lost a process for good. This may be said more than once.
    fn on_lost(&self, _process: ProcessId) {}

    /// Some peer on this host has ended in good order.
    fn on_departure(&self) {}

    /// A faster transport has failed. The message is for the user.
    fn on_tcp_fallback(&self, _message: &str) {}

    /// This process has given up accepting sockets.
    fn on_accept_failed(&self, _cause: &std::io::Error) {}

    /// Called by the network some twenty times a second, after traffic and for as long as it
    /// returns true.
    fn on_tick(&self) -> bool {
        false
    }
}
