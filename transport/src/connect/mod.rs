//! Connections between hosts, whichever [`Provider`] carries their data.
//!
//! A [`Worker`] delivers events to listeners and endpoints. A [`Network`] is one process's worker
//! and listener, with one link for each process that it calls.

mod config;
mod dial;
mod drain;
mod handshake;
mod history;
mod hot_socket;
mod incoming;
mod interfaces;
mod listener;
mod network;
mod peer;
mod provider;
mod reactor;
mod socket;
mod worker;

pub use config::{Config, SETTINGS};
pub use drain::{LONGEST_DRAIN, drain};
pub use handshake::{ConnectMethod, Contact, Greeting, Partial};
pub use incoming::{Authenticator, Incoming};
pub use interfaces::{Filter, Selection};
pub use listener::Listener;
pub use network::Network;
pub use provider::{CompletionQueue, MakeManager, Provider, Side};
pub use reactor::{READ, Reactor};
pub use socket::WatchedSocket;
pub use worker::Worker;
