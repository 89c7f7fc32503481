//! Operations as messages, for memory that the origin cannot map.
//!
//! An origin's [`Channel`] gathers operations into requests. The target applies each request to an
//! [`Exposure`] and answers it, so a flush is a wait for the last answer. Over verbs, a channel also carries
//! operations that the NICs apply by themselves.

mod channel;
mod command;
mod cut;
mod errand;
mod exposure;
mod in_place;
mod inbound;
mod keyring;
mod lock_proxy;
mod neighbours;
mod operation;
mod regions;
mod serve;
mod switchboard;
mod transfer;
mod wire;

pub use channel::{Channel, StandIn, Ticket};
pub use errand::pause;
pub use exposure::{Bounds, Exposure};
pub use inbound::lost;
pub use keyring::{Keyring, Keys};
pub use neighbours::Neighbour;
pub use regions::Regions;
pub use switchboard::{Key, Switchboard};
pub use transfer::{Direction, Transfer};
pub use wire::{Action, Half};

/// How the protocol waits. The layer above knows what else must make progress meanwhile.
pub trait Patience {
    /// Returns once `done` does. Calls `remind` now and then.
    fn until(done: impl FnMut() -> bool, remind: impl FnMut());

    /// Handles what has come, without waiting.
    fn glance();
}
