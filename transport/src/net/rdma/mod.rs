//! Verbs as a data lane, and its two connection managers: rdma_cm, and an exchange of queue pair
//! addresses over a socket, for fabrics without IP addresses.

mod cm_dial;
mod cm_door;
mod exchange;
mod lane;
mod watch;

pub use cm_dial::CmDial;
pub use cm_door::{CmDoor, CmRequest};
pub use exchange::Exchange;
pub use lane::queue_pair_of;
pub use watch::watch;
