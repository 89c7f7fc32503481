//! What the windows of a process share. None of it exists before the first window.

mod agent;
mod guard;
mod lock_history;
mod survey;
mod team;
mod teams;
mod ticker;
mod wait;

pub use agent::Agent;
pub use guard::Lease;
pub use lock_history::LockHistory;
pub use team::{Contact, Team};
pub use ticker::Ticker;
pub use wait::Progress;

use crate::control::Stripes;
use crate::protocol::Switchboard;
use crate::settings::{Settings, Transport};
use crate::stats::Stats;
use ferry_ffi::{Error, Result, error, say};
use ferry_transport::memory::Limits;
use ferry_transport::net::Network;
use ferry_transport::shm::{Heap, Node};
use ferry_transport::verbs::Device;
use guard::{Guard, Service};
use once_cell::sync::{Lazy, OnceCell};
use std::io::ErrorKind;
use std::sync::{Arc, OnceLock};
use teams::Teams;

static RUNTIME: Lazy<Guard<Runtime>> = Lazy::new(Guard::default);

pub struct Runtime {
    pub settings: Settings,
    pub heap: Arc<Heap>,
    pub node: Arc<Node>,
    pub switchboard: Arc<Switchboard>,
    pub teams: Arc<Teams>,
    /// Started by the first window that needs it.
    network: Arc<OnceCell<Network>>,
    /// The network's RDMA device, or why it has none.
    pub device: Arc<OnceLock<Arc<Device>>>,
    pub why_no_device: OnceLock<String>,
    pub lock_history: LockHistory,
    pub memory_limits: Limits,
    pub stats: Option<Box<Stats>>,
}

impl Service for Runtime {}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.stats.iter().for_each(|stats| stats.print(self.why_no_device.get()));
    }
}

impl Runtime {
    pub fn lease() -> Result<Lease<'static, Self>> {
        RUNTIME.lease(|| {
            let (settings, heap) = (Settings::read()?, Arc::<Heap>::default());
            let node = Arc::new(Node::new(heap.clone()).map_err(transport_error)?);
            Stripes::hold_as(node.address().number());
            let teams = Arc::new(Teams::new(node.clone()));
            // Weak, since the teams' connections lead back to the switchboard.
            let weak_teams = Arc::downgrade(&teams);
            let on_departure = move || _ = weak_teams.upgrade().map(|teams| teams.forget_ended());
            Ok(Self {
                stats: settings.stats.then(Box::default),
                settings,
                switchboard: Arc::new(Switchboard::new(node.clone(), Box::new(on_departure))),
                heap,
                node,
                teams,
                network: Arc::default(),
                device: Arc::default(),
                why_no_device: OnceLock::new(),
                lock_history: LockHistory::default(),
                memory_limits: Limits::of_this_process(),
            })
        })
    }

    /// Lets go of the processes that have ended, as far as no window still has them.
    fn forget_ended(&self) {
        self.teams.forget_ended();
        self.network.get().inspect(|network| network.forget_unused_peers());
    }

    /// Unmaps all that no window needs.
    pub fn drop_reserve(&self) {
        self.forget_ended();
        self.node.drop_reserve();
    }

    fn network(&self) -> Result<&Network> {
        self.network.get_or_try_init(|| {
            let (id, device) = (self.node.address().id, self.open_device()?);
            let network = Network::start(
                id,
                &self.settings.network,
                device.clone(),
                self.switchboard.clone(),
            );
            let network = network.map_err(transport_error)?;
            if let Some(device) = device {
                self.device.get_or_init(|| device);
            }
            Ok(network)
        })
    }

    /// Having none is an error if the user has asked for a particular one. So is one that fails to
    /// open where TCP cannot take over, and then the next window tries again.
    fn open_device(&self) -> Result<Option<Arc<Device>>> {
        let Settings { transports, device: choice, .. } = &self.settings;
        let why_not = match transports.has(Transport::Verbs).then(|| Device::open(choice)) {
            Some(Ok(device)) => return Ok(Some(device)),
            None => "osc_ferry_transports rules it out".into(),
            Some(Err(error)) if choice.device.is_some() || choice.gid_index.is_some() => {
                return Err(transport_error(error));
            }
            Some(Err(error @ ferry_transport::Error::NoDevice(_))) => error.to_string(),
            Some(Err(error)) if transports.has(Transport::Tcp) => {
                say(format_args!("{error}; TCP is used instead"));
                error.to_string()
            }
            Some(Err(error)) => return Err(transport_error(error)),
        };
        self.why_no_device.get_or_init(|| why_not);
        Ok(None)
    }
}

/// Ends every thread and mapping. The next window starts afresh.
pub fn stop() {
    Agent::stop();
    RUNTIME.stop();
}

pub fn transport_error(cause: ferry_transport::Error) -> Error {
    match &cause {
        ferry_transport::Error::NoSharedMemory { .. } => error!(NoMem, "{cause}"),
        ferry_transport::Error::Attach(source) if source.kind() == ErrorKind::OutOfMemory => {
            error!(NoMem, "{cause}")
        }
        _ => error!(Other, "{cause}"),
    }
}
