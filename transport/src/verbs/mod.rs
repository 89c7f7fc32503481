//! RDMA devices: InfiniBand and RoCE, through libibverbs.
//!
//! Two processes share one queue pair. It carries a data lane for the calls of each, and remote memory
//! access. It has two connection managers: rdma_cm, and an exchange of addresses over a socket.

mod abi;
mod bounce;
mod cm;
mod cm_acceptor;
mod cm_channel;
mod cm_dial;
mod cm_manager;
mod completions;
mod config;
mod connection;
mod device;
mod exchange;
mod flow;
mod lane;
mod library;
mod memory;
mod pairing;
mod path;
mod port;
mod provider;
mod queue_pair;
mod receives;
mod reserve;
mod rma;
mod send_queue;
mod sizes;
mod stream;
mod topology;
mod word;

pub use config::{Config, SETTINGS};
pub use provider::open;
