//! The way to one process, whichever transport that is.

use crate::{ProcessId, Result, net, shm};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// See [`Link::reserve`].
#[derive(Default)]
pub struct Reservation {
    pub(crate) _held: Option<Arc<()>>,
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

#[derive(Clone)]
pub enum Link {
    Shm(Arc<shm::Peer>),
    Net(Arc<net::Peer>),
}

impl Link {
    #[inline]
    pub fn id(&self) -> ProcessId {
        match self {
            Self::Shm(peer) => peer.id(),
            Self::Net(peer) => peer.id(),
        }
    }

    /// The best length for the pieces of a long transfer: short enough that the peer works on one
    /// while the next is written. A message may be up to 16 KiB longer.
    #[inline]
    pub fn piece(&self) -> usize {
        match self {
            Self::Shm(_) => 16 << 10,
            Self::Net(_) => 256 << 10,
        }
    }

    /// How much of short operations is worth gathering into one message. A peer on this host can
    /// start on one while the next is gathered, and a message costs it little.
    #[inline]
    pub fn batch(&self) -> usize {
        match self {
            Self::Shm(_) => 512,
            Self::Net(_) => 4 << 10,
        }
    }

    /// Secures the memory for this thread to send any number of requests of up to `length` bytes,
    /// while the result lives. So an operation fails before its first request, or not at all.
    #[inline]
    pub fn reserve(&self, length: usize) -> Result<Reservation> {
        match self {
            Self::Shm(_) => Ok(Reservation::default()),
            Self::Net(peer) => peer.reserve(length),
        }
    }

    /// Sends the request that `fill` writes, or returns false if there is no room for it now.
    /// Whoever then waits, for room or for the reply, must [`Self::nudge`]. A request over a failed
    /// link is dropped.
    #[inline]
    pub fn try_call(
        &self,
        length: usize,
        reply_length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        match self {
            Self::Shm(peer) => {
                peer.try_call(length, reply_length, fill) || peer.failure().is_some()
            }
            // SAFETY: there is no payload.
            Self::Net(peer) => unsafe { peer.try_call(length, reply_length, fill, None) },
        }
    }

    /// The same, with `payload` behind what `fill` writes. It may be sent from where it lies.
    ///
    /// # Safety
    /// The payload must stay valid and unchanged for as long as `token` has other owners.
    pub unsafe fn try_call_with(
        &self,
        length: usize,
        reply_length: usize,
        fill: impl FnOnce(&mut [u8]),
        payload: &[u8],
        token: &Arc<PayloadToken>,
    ) -> bool {
        match self {
            Self::Shm(_) => self.try_call(length + payload.len(), reply_length, |request| {
                let (head, tail) = request.split_at_mut(length);
                fill(head);
                // SAFETY: both have that length.
                unsafe {
                    crate::move_bytes(tail.as_mut_ptr() as _, payload.as_ptr() as _, tail.len())
                };
            }),
            // SAFETY: passed on.
            Self::Net(peer) => unsafe {
                peer.try_call(length, reply_length, fill, Some((payload, token)))
            },
        }
    }

    /// Makes sure that requests get served, or that the link fails.
    pub fn nudge(&self) {
        if let Self::Shm(peer) = self {
            peer.nudge();
        }
    }

    /// Looks for the peer, so that a later call if not this one finds it lost. For waits that no
    /// request is part of.
    pub fn probe_for_loss(&self) -> bool {
        match self {
            Self::Shm(peer) => peer.nudge(),
            Self::Net(peer) => peer.watch(),
        }
        self.failure().is_some()
    }

    /// Why the peer is lost, once it is.
    #[inline]
    pub fn failure(&self) -> Option<&str> {
        match self {
            Self::Shm(peer) => peer.failure(),
            Self::Net(peer) => peer.failure(),
        }
    }
}
