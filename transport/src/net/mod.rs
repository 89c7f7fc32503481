//! Connections between hosts: the socket connection manager, and TCP as a data lane.
//!
//! A [`Worker`] delivers events to listeners and endpoints. A [`Network`] is one process's worker
//! and listener, with one [`Peer`] for each process that it calls.

mod dial;
mod drain;
mod handshake;
mod interfaces;
mod listener;
mod network;
mod peer;
mod reactor;
mod tcp;
mod worker;

pub use handshake::Contact;
pub use interfaces::{Filter, Interfaces, Selection};
pub use listener::{Incoming, Listener};
pub use network::{Config, Network};
pub use peer::Peer;
pub use worker::Worker;
