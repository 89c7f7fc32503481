//! MPI's calls on a checked window.

pub mod active;
pub mod communication;
pub mod passive;
