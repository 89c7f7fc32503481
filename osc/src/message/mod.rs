//! Operations as messages, for memory that the origin cannot map.
//!
//! An [`Origin`] gathers operations into requests. A [`TargetWindow`] applies each request and answers
//! it, so a flush is a wait for the last answer. Only an origin ever waits, and all bytes go
//! through the transport's interfaces, which tests replace.

mod bounds;
mod command;
mod cut;
mod dispatcher;
mod exports;
mod local_peer;
mod lock_proxy;
pub mod observer;
mod origin;
mod target;
mod wire;

pub use bounds::Bounds;
pub use command::{Command, LockReply, SplitOffer};
pub use cut::{Cut, RUNS_IN_PIECE};
pub use dispatcher::Dispatcher;
pub use local_peer::LocalPeer;
pub use origin::{
    Imported, Imports, LONGEST_DENSE, Origin, OriginApply, QUEUED_WHILE_CONNECTING, Ticket, lost,
    out_of_range,
};
pub use target::TargetWindow;
pub use wire::WindowId;

#[cfg(test)]
#[path = "../../tests/unit/message/mod.rs"]
mod tests;
