//! Open MPI's objects, as far as a window's calls need them.

pub mod comm;
pub mod datatype;
pub mod group;
pub mod request;
pub mod two_sided;
pub mod win;
