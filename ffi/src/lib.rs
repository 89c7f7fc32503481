//! Everything that ferry knows about Open MPI's C ABI.
//!
//! A component implements [`Component`] and [`Window`] and exports a [`ComponentTable`]. Nothing is
//! linked: Open MPI's symbols are looked up at run time, so one file loads in every Open MPI and
//! can say why it declines the ones it does not know. `docs/open-mpi.md` lists the assumptions.

mod component;
mod error;
mod library;
pub mod modex;
mod mutex;
mod objects;
pub mod progress;
mod window;

pub use component::counter::{Counter, Measure};
pub use component::creation::{Created, Creation, Flavor};
pub use component::delegate;
pub use component::mpool::MemoryPool;
pub use component::parameter::Parameter;
pub use component::{Component, ComponentTable};
pub use error::{Class, Error, Result, catch_panic};
pub use library::abi::ProcessName;
pub use library::handle_map::HandleMap;
pub use library::predefined::{Basic, Family, OpHandle, ReduceOp};
pub use library::symbols::find as find_symbol;
pub use library::{InsideMpi, has_mpi_4_1, world_rank};
pub use mutex::{MpiMutex, MpiMutexGuard};
pub use objects::comm::Comm;
pub use objects::datatype::{Datatype, Step, Steps};
pub use objects::group::{Group, Ranks};
pub use objects::request::Request;
pub use objects::two_sided;
pub use objects::win::{Win, WinRef};
pub use window::hint_state::{HintState, KeyList};
pub use window::info::Hinted;
pub use window::module::{is_watched, withdraw_shortcuts};
pub use window::{
    ActiveTarget, Assertions, Buffer, Call, CallKind, Communication, FlushScope, LockKind,
    PassiveTarget, SharedPart, StartRequest, Target, Window,
};

/// `MPI_PROC_NULL`.
pub const PROC_NULL: i32 = -2;
