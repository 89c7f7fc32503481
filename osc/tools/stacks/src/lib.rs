//! The program's stack at an MPI call: as a number within one process ([`Site`]), in terms that any process
//! can look up ([`CodeLocation`]), and as lines of source.

mod location;
mod python;
mod recent;
mod site;

pub use location::{CodeLocation, Line};
pub use site::{Site, callers};
