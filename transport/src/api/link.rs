//! The sending side of calls. A call is a request, and a reply whose length the caller states. Calls
//! over one link are served, and answered, in order.

use super::{Direction, Fill, Full, Import, Key, Mapping, Need, ProcessId, Rma};
use crate::Result;
use crate::tuning::Choice;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// The way to one process.
pub trait Link: Send + Sync {
    fn id(&self) -> ProcessId;

    fn sizes(&self) -> MessageSizes;

    /// Secures the memory for this thread to send any number of requests of up to `length` bytes,
    /// while the result lives. So an operation fails before its first request, or not at all.
    fn reserve(&self, _length: usize) -> Result<Reservation> {
        Ok(None)
    }

    /// Sends the `length` bytes that one call of `fill` writes, and then the payload. A
    /// `reply_length` of zero asks for no reply. A request over a failed link is dropped.
    fn try_call(
        &self,
        length: usize,
        reply_length: usize,
        fill: Fill,
        payload: Option<Payload>,
    ) -> Result<(), Full>;

    /// The same for a request that is ready.
    fn try_call_with(&self, request: &[u8], reply_length: usize) -> Result<(), Full> {
        self.try_call(request.len(), reply_length, &mut |room| room.copy_from_slice(request), None)
    }

    /// Makes sure that requests get served, or that the link fails. Whoever waits for room or for a
    /// reply must call it now and then.
    fn wake(&self) {}

    /// The same for requests that nobody will wait for. It takes a few microseconds at most.
    fn wake_once(&self) {}

    /// Looks for the process, so that a later call if not this one finds it lost. For waits that no
    /// request is part of.
    fn probe_for_loss(&self) -> bool;

    /// Why the process is lost, once it is.
    fn failure(&self) -> Option<&str>;

    /// Whether a call would need no further connection.
    fn is_connected(&self) -> bool {
        true
    }

    /// Starts to connect if nothing has. Returns whether a call would not have to wait for that.
    fn try_connect(&self) -> bool {
        true
    }

    /// An address in the result is good while the mapping lives. Over a network, a key only serves [`Link::open_rma`].
    fn import(&self, key: Key, _: Need) -> Result<(Import, Option<Mapping>)> {
        Ok((if key == Key::NONE { Import::Nothing } else { Import::Rma(key) }, None))
    }

    /// Whether it can map the private memory of the process. The error tells the user why not.
    fn maps_private_memory(&self) -> Result<(), &str> {
        Err("the transport cannot")
    }

    /// Whether an access to a mapping of private memory has met a page that the process no longer has. Accesses to
    /// such mappings may reach blank pages from then on, so each must ask this afterwards.
    fn has_faulted(&self) -> bool {
        false
    }

    /// Follows the end of some mappings. It may keep a few for later imports.
    fn release_imports(&self) {}

    /// Has [`Handler::on_departure`](super::Handler::on_departure) called in the process when this one ends.
    fn expect_to_be_outlived(&self) {}

    /// The error tells the user why there is none.
    fn single_copy(&self) -> Result<&dyn SingleCopy, &str> {
        Err("the transport has none")
    }

    /// A new queue of operations, if the link can have one. That is settled once a call is answered.
    fn open_rma(&self) -> Option<Box<dyn Rma>> {
        None
    }
}

#[derive(Clone, Copy)]
pub struct MessageSizes {
    /// The best length for the pieces of a long transfer: short enough that the peer works on one
    /// while the next is written. A message may be up to 16 KiB longer.
    pub piece: usize,
    /// How much of short operations is worth gathering into one message.
    pub batch: usize,
    /// The same, in operations.
    pub batch_entries: usize,
    /// Operations up to this long, either way, wait for others to share their request.
    pub batched: usize,
    /// After any [`Link::reserve`], the room for requests of up to this length stays for good.
    pub reserved: usize,
    /// From this length, a payload or a reply in place is read until the caller has the reply, or a later one. It
    /// is more than `batched`.
    pub lent_from: usize,
}

/// A shorter message costs no more than an empty one.
pub const LEAST_SINGLE_COPY: usize = 256;

/// Half of a shorter single copy is not worth a second system call.
pub const LEAST_SPLIT_PRIVATE: usize = 32 << 10;

/// A mapped copy that is shorter is too quick for the kernel to be of help with a part of it.
pub const LEAST_SPLIT_MAPPED: usize = 256 << 10;

/// What is quicker with one process, each by [`Direction`].
#[derive(Default)]
pub struct CopyChoices {
    /// A message and its reply, or else a single copy.
    pub lone: [Choice<LEAST_SINGLE_COPY>; 2],
    /// A single copy that is split with the target, or else by the origin alone.
    pub private: [Choice<LEAST_SPLIT_PRIVATE>; 2],
    /// A mapped copy by the origin alone, or else split with the target.
    pub mapped: [Choice<LEAST_SPLIT_MAPPED>; 2],
}

/// The private memory of another process on this host, which the kernel copies to and from.
pub trait SingleCopy: Send + Sync {
    /// # Safety
    /// What the copy writes, here or in the process, must be the caller's to write.
    unsafe fn copy(&self, way: Direction, remote: usize, local: Range<usize>) -> io::Result<()>;

    fn choices(&self) -> &CopyChoices;

    /// Whether the process has not polled for messages since it was last found not to.
    fn is_absent(&self) -> bool;
}

/// See [`Link::reserve`].
pub type Reservation = Option<Arc<()>>;

/// The end of a request, which may be sent from where it lies.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    bytes: &'a [u8],
    token: &'a Arc<PayloadToken>,
}

impl<'a> Payload<'a> {
    /// # Safety
    /// The bytes must stay valid and unchanged for as long as `token` has other owners. See also
    /// [`MessageSizes::lent_from`].
    pub unsafe fn new(bytes: &'a [u8], token: &'a Arc<PayloadToken>) -> Self {
        Self { bytes, token }
    }

    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The bytes stay valid for as long as the result lives.
    pub fn hold(self) -> Arc<PayloadToken> {
        self.token.clone()
    }
}

/// A link holds a reference to it for as long as it uses a payload. Relaxed: the last owner reads
/// it, and dropping the other references orders that.
#[derive(Default)]
pub struct PayloadToken(AtomicBool);

impl PayloadToken {
    pub(crate) fn note(&self, was_unreadable: bool) {
        self.0.fetch_or(was_unreadable, Relaxed);
    }

    /// Whether a request has gone without its payload, or with zeros for a part of it.
    pub fn was_unreadable(&mut self) -> bool {
        *self.0.get_mut()
    }
}
