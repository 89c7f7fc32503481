//! Connections between hosts, whether TCP or a [`Driver`] carries their data.
//!
//! A [`Worker`] delivers events to listeners and endpoints. A [`Network`] is one process's worker
//! and listener, with one link for each process that it calls.

mod config;
mod dial;
mod drain;
mod driver;
mod handshake;
mod history;
mod hot_socket;
mod incoming;
mod interfaces;
mod link;
mod listener;
mod network;
mod reactor;
mod socket;
mod splice;
mod tcp;
mod worker;

pub use config::{Config, SETTINGS};
pub use drain::{LONGEST_DRAIN, drain};
pub use driver::{CompletionQueue, Connector, Dialling, Driver, MakeManager};
pub use handshake::{ConnectMethod, Contact, Greeting, Partial};
pub use incoming::{Authenticator, Incoming};
pub use interfaces::{Filter, Selection};
pub use listener::Listener;
pub use network::Network;
pub use reactor::{READ, Reactor};
pub use socket::WatchedSocket;
pub use worker::Worker;
