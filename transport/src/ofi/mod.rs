//! libfabric, for Slingshot, EFA and Omni-Path.
//!
//! A process has one reliable datagram endpoint. It carries the calls to and from every peer, cut into frames, and
//! remote memory access.

mod abi;
mod choice;
mod endpoint;
mod library;
mod link;
mod operations;
mod peer;
mod provider;
mod stream;
mod worker;

pub use choice::Demands;
pub use provider::Ofi;
