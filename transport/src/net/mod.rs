//! Connections between hosts: the connection managers, and TCP and verbs as data lanes.
//!
//! A [`Worker`] delivers events to listeners and endpoints. A [`Network`] is one process's worker
//! and listener, with one [`Peer`] for each process that it calls.

mod dial;
mod drain;
mod favourite;
mod handover;
mod handshake;
mod incoming;
mod interfaces;
mod listener;
mod network;
mod peer;
mod rdma;
mod reactor;
mod tcp;
mod worker;

pub use handshake::{Carrier, Contact, Offer};
pub use incoming::Incoming;
pub use interfaces::{Filter, Interfaces, Selection};
pub use listener::Listener;
pub use network::{Config, Network};
pub use peer::Peer;
pub use rdma::queue_pair_of;
pub use worker::{Way, Worker};
