//! MPI's calls on a checked window.

pub mod active;
pub mod communication;
mod order;
pub mod passive;
