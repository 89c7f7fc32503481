//! What every [`Provider`] offers: calls over a [`Link`], and ways to import the memory at its other end.
//!
//! No method waits. One that has no room returns [`Full`], having done nothing.

mod handler;
mod import;
mod link;
mod provider;
mod rma;
mod setting;
mod transport;

pub use handler::{Handler, SendReply, Sender};
pub use import::{Import, Key, Mapping, Need};
pub use link::{
    CopyChoices, LEAST_SINGLE_COPY, LEAST_SPLIT_MAPPED, LEAST_SPLIT_PRIVATE, Link, MessageSizes,
    Payload, PayloadToken, Reservation, SingleCopy,
};
pub use provider::{Address, LayerAddress, Provider, Providers};
pub use rma::*;
pub use setting::{Setting, Values};
pub use transport::{Fabrics, Transport, Transports};

/// Names one run of one process. It is random, so no other run is mistaken for it.
pub type ProcessId = u64;

/// Writes bytes into the room that a transport has found for them. It is called at most once.
pub type Fill<'a> = &'a mut dyn FnMut(&mut [u8]);

/// The caller polls the transports, and tries again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;
