//! The receiving side of calls.

use super::{ProcessId, SingleCopy};

/// Where a request has come from.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub id: ProcessId,
    pub memory: Option<&'a dyn SingleCopy>,
}

/// A long message of which only the start has come.
pub trait Arriving {
    fn length(&self) -> usize;

    fn start(&mut self) -> &mut [u8];

    /// Receives what follows the first `head` bytes of the start straight into `place`. Returns how many
    /// bytes have left the message that way: a multiple of 8, and never all. The head must then be changed
    /// to describe the rest, which is offered again or delivered as a shorter message.
    ///
    /// # Safety
    /// The place must be writable, and as long as all that follows the head. It may be called once.
    unsafe fn divert(&mut self, head: usize, place: *mut u8) -> usize;
}

/// What a process does with the messages that reach it. No method may block.
pub trait Handler: Send + Sync + 'static {
    /// Must write all of `reply`, which is empty if the caller wants none.
    fn serve(&self, from: Sender, request: &[u8], reply: &mut [u8]);

    /// Instead of [`Self::serve`], for a long reply that lies somewhere already: passes its head and
    /// its body, `length` bytes in all, to `send`. Returns false, having done nothing, if it does not.
    fn serve_in_place(
        &self,
        _request: &[u8],
        _length: usize,
        _send: &mut dyn FnMut(&[u8], &[u8]),
    ) -> bool {
        false
    }

    fn on_reply(&self, from: ProcessId, reply: &[u8]);

    /// May save a copy of the next request. All earlier ones have been served.
    fn on_request_arriving(&self, _request: &mut dyn Arriving) {}

    /// The same for the next reply.
    fn on_reply_arriving(&self, _from: ProcessId, _reply: &mut dyn Arriving) {}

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
