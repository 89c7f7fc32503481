//! The program's stack at an MPI call: as a number within one process ([`Site`]), in terms that any process
//! can look up ([`CodeLocation`]), and as lines of source.

mod location;
mod owner;
mod python;
mod recent;
mod site;
mod source;

pub use location::CodeLocation;
pub use site::{Site, callers};
pub use source::Line;
