//! All that a tool may use: a [`Window`], with the methods in `window/tool.rs`, and the values that those take.

pub use crate::gpu::{has_device_buffer, holds as is_on_device};
pub use crate::intercept::MpiHooks;
pub use crate::memory::layout::{
    Cursor, EncodedRuns, Layout, Place, Run, RunEncoder, RunList, pack, unpack,
};
pub use crate::memory::reduce::Element;
pub use crate::memory::{Action, Op};
pub use crate::message::observer::{ANSWER_BYTES, Listener, ReadWindow};
pub use crate::path::Path;
pub use crate::redirect::is_open_mpi;
pub use crate::runtime::job;
pub use crate::runtime::presence::Tools;
pub use crate::settings::ProfileSettings;
pub use crate::wait::take_awaited;
pub use crate::window::Window;
pub use ferry_transport::api::Transport;
pub use ferry_transport::registry::RMA_TRANSPORT;
