//! What the windows of a process share. None of it exists before the first window.

mod agent;
mod guard;
mod team;
mod wait;

pub use agent::Agent;
pub use guard::Lease;
pub use team::{Contact, Team, Teams};
pub use wait::{Progress, Ticker};

use crate::control::Stripes;
use crate::protocol::Switchboard;
use crate::settings::Settings;
use ferry_ffi::{Error, Result, error};
use ferry_transport::memory::Limits;
use ferry_transport::net::Network;
use ferry_transport::shm::Node;
use guard::{Guard, Service};
use once_cell::sync::{Lazy, OnceCell};
use std::sync::Arc;

static RUNTIME: Lazy<Guard<Runtime>> = Lazy::new(Guard::default);

pub struct Runtime {
    pub settings: Settings,
    pub node: Arc<Node>,
    pub switchboard: Arc<Switchboard>,
    pub teams: Teams,
    /// Started by the first window that needs it.
    network: Arc<OnceCell<Network>>,
    pub memory_limits: Limits,
}

impl Service for Runtime {}

impl Runtime {
    pub fn lease() -> Result<Lease<'static, Self>> {
        RUNTIME.lease(|| {
            let (settings, node) =
                (Settings::read()?, Arc::new(Node::new().map_err(transport_error)?));
            Stripes::hold_as(node.address().number());
            Ok(Self {
                settings,
                node,
                switchboard: Arc::default(),
                teams: Teams::default(),
                network: Arc::default(),
                memory_limits: Limits::of_this_process(),
            })
        })
    }

    fn network(&self) -> Result<&Network> {
        let start = || {
            Network::start(self.node.address().id, &self.settings.network, self.switchboard.clone())
        };
        self.network.get_or_try_init(start).map_err(transport_error)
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
