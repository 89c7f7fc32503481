//! What the windows of a process share. None of it exists before the first window.

mod agent;
mod guard;
mod team;
mod wait;

pub use agent::Agent;
pub use guard::Lease;
pub use team::{Contact, Team, Teams};
pub use wait::{Progress, Ticker};

use crate::protocol::Switchboard;
use crate::settings::Settings;
use ferry_ffi::{Error, Result, error};
use ferry_transport::memory::Limits;
use ferry_transport::shm::Node;
use guard::{Guard, Service};
use once_cell::sync::Lazy;
use std::sync::Arc;

static RUNTIME: Lazy<Guard<Runtime>> = Lazy::new(Guard::default);

pub struct Runtime {
    pub settings: Settings,
    pub node: Arc<Node>,
    pub switchboard: Arc<Switchboard>,
    pub teams: Teams,
    pub memory_limits: Limits,
}

impl Service for Runtime {}

impl Runtime {
    pub fn lease() -> Result<Lease<'static, Self>> {
        RUNTIME.lease(|| {
            Ok(Self {
                settings: Settings::read()?,
                node: Arc::new(Node::new().map_err(transport_error)?),
                switchboard: Arc::default(),
                teams: Teams::default(),
                memory_limits: Limits::of_this_process(),
            })
        })
    }
}

/// Ends every thread and mapping. The next window starts afresh.
pub fn stop() {
    Agent::stop();
    RUNTIME.stop();
}

pub fn transport_error(cause: ferry_transport::Error) -> Error {
    match cause {
        ferry_transport::Error::NoSharedMemory { .. } => error!(NoMem, "{cause}"),
        _ => error!(Other, "{cause}"),
    }
}
