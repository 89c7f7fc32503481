//! RDMA devices: InfiniBand and RoCE, through libibverbs.
//!
//! A queue pair is a data lane that carries remote memory access too. It has two connection managers:
//! rdma_cm, and an exchange of addresses over a socket, for fabrics without IP addresses.

mod abi;
mod bounce;
mod cm;
mod cm_acceptor;
mod cm_dial;
mod config;
mod connection;
mod device;
mod exchange;
mod lane;
mod library;
mod memory;
mod port;
mod provider;
mod queue_pair;
mod queues;
mod rma;
mod send_queue;
mod stream;
mod word;

pub use config::{Config, SETTINGS};
pub use provider::open;
