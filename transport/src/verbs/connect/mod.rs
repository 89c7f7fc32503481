//! The two connection managers, and the data lanes that they make.

pub mod cm;
pub mod cm_accept;
pub mod cm_dial;
pub mod cm_manager;
pub mod exchange;
pub mod lane;
pub mod pairing;
