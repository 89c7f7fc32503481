//! Everything that ferry knows about Open MPI's C ABI.
//!
//! A component implements [`Component`] and [`Window`] and exports a [`ComponentTable`]. Nothing is
//! linked: Open MPI's symbols are looked up at run time, so one file loads in every Open MPI and
//! can say why it declines the ones it does not know. `docs/open-mpi.md` lists the assumptions.

mod abi;
mod comm;
mod component;
mod counter;
mod creation;
mod datatype;
pub mod delegate;
mod error;
mod group;
mod handle_map;
mod hint_state;
mod info;
pub mod modex;
mod module;
mod monitoring;
mod mpool;
mod mutex;
mod ompi;
mod parameter;
mod predefined;
pub mod progress;
mod request;
mod symbols;
mod win;
mod win_ref;
mod window;

pub use abi::ProcessName;
pub use comm::Comm;
pub use component::{Component, ComponentTable};
pub use counter::Counter;
pub use creation::{Created, Creation, Flavor};
pub use datatype::{Datatype, Step, Steps};
pub use error::{Class, Error, Result, say};
pub use group::{Group, Ranks};
pub use handle_map::HandleMap;
pub use hint_state::{HintState, KeyList};
pub use info::Hinted;
pub use module::{is_watched, withdraw_shortcuts};
pub use mpool::MemoryPool;
pub use mutex::{MpiMutex, MpiMutexGuard};
pub use ompi::{InsideMpi, has_mpi_4_1, world_rank};
pub use parameter::Parameter;
pub use predefined::{Basic, Family, OpHandle, ReduceOp};
pub use request::Request;
pub use win::Win;
pub use win_ref::WinRef;
pub use window::{
    Accumulate, ActiveTarget, Assertions, Buffer, Communication, CompareAndSwap, FlushScope,
    LockKind, PassiveTarget, Segment, Shortcuts, Target, Window,
};

/// `MPI_PROC_NULL`.
pub const PROC_NULL: i32 = -2;
