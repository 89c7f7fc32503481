//! RDMA devices: InfiniBand and RoCE, through libibverbs.
//!
//! Two processes share one queue pair. It carries a data lane for the calls of each, and remote memory
//! access. It has two connection managers: rdma_cm, and an exchange of addresses over a socket.

mod cm_channel;
mod config;
mod connect;
mod connection;
mod device;
mod driver;
mod library;
mod memory;
mod port;
mod queues;

pub use config::{Config, SETTINGS};
pub use driver::open;
