//! RDMA devices: InfiniBand and RoCE, through libibverbs.
//!
//! A [`Device`] makes [`Connection`]s. Finding the other end, and sleeping, belong to `net`.

mod abi;
mod bounce;
pub(crate) mod cm;
mod connection;
mod device;
mod library;
mod memory;
mod port;
mod queue_pair;
mod queues;
mod send_queue;
mod stream;
mod word;

pub use bounce::PAGE_BYTES;
pub use connection::Connection;
pub use device::Device;
pub use memory::{Access, Domain, Region, Remote};
pub use port::{Choice, Fabric, Port};
pub(crate) use queue_pair::Address;
pub use send_queue::{Atomic, Destination, Serial};
pub use word::Word;
