//! What the windows of a process share. None of it exists before the first window.

mod budget;
mod guard;
mod peer_table;
pub mod presence;
mod progress;
mod survey;
mod table_cache;
pub mod wait;

pub use budget::ProgressBudget;
pub use guard::Lease;
pub use peer_table::{Connection, PeerTable};
pub use progress::ProgressAgent;

use crate::message::{Dispatcher, SharedDomain};
use crate::settings::Settings;
use crate::shared::Stripes;
use ferry_ffi::{Error, Result, error, modex};
use ferry_transport::memory::{Files, Heap, Limits, huge_pages, pool};
use ferry_transport::registration;
use ferry_transport::registry::Network;
use ferry_transport::shm::Node;
use guard::{Guard, Service};
use parking_lot::Mutex;
use std::io::ErrorKind;
use std::sync::{Arc, LazyLock, OnceLock};
use table_cache::TableCache;

static RUNTIME: LazyLock<Guard<Runtime>> = LazyLock::new(Guard::default);

pub struct Runtime {
    pub settings: Settings,
    pub heap: Arc<Heap>,
    pub node: Arc<Node>,
    pub dispatcher: Arc<Dispatcher>,
    pub tables: Arc<TableCache>,
    /// Started by the first window that needs it, under `network_start`.
    pub network: Arc<OnceLock<Network>>,
    network_start: Mutex<()>,
    pub rma_domain: SharedDomain,
    pub memory_limits: Limits,
}

impl Service for Runtime {}

impl Runtime {
    pub fn lease() -> Result<Lease<'static, Self>> {
        RUNTIME.lease(|| {
            let settings = Settings::read().map_err(transport_error)?;
            let heap = Arc::new(Heap::with_files(Files {
                are_preferred: presence::is_ipc_divided(),
                on_create: modex::remove_at_end,
            }));
            settings.transports.tuning.make_current();
            let node = Arc::new(Node::new(heap.clone()).map_err(transport_error)?);
            Stripes::hold_as(node.address().number());
            let tables = Arc::new(TableCache::new(node.clone()));
            // Weak, since the tables' links lead back to the dispatcher.
            let weak_tables = Arc::downgrade(&tables);
            let on_departure =
                move || _ = weak_tables.upgrade().map(|tables| tables.forget_ended());
            let dispatcher = Arc::new(Dispatcher::new(Box::new(on_departure)));
            let (network, network_start, rma_domain) = Default::default();
            let memory_limits = Limits::of_this_process();
            Ok(Self {
                settings,
                heap,
                node,
                dispatcher,
                tables,
                network,
                network_start,
                rma_domain,
                memory_limits,
            })
        })
    }

    /// Lets go of the processes that have ended, as far as no window still has them.
    fn forget_ended(&self) {
        self.tables.forget_ended();
        self.network.get().inspect(|network| network.forget_unused_peers());
    }

    /// Unmaps all that no window needs.
    pub fn drop_reserve(&self) {
        self.forget_ended();
        self.node.drop_reserve();
        pool::drop_reserve();
    }

    /// If it fails, the next window tries again.
    fn start_network(&self) -> Result<&Network> {
        let _starting = self.network_start.lock();
        if let Some(network) = self.network.get() {
            return Ok(network);
        }
        let network =
            self.settings.transports.start_network(self.node.address().id, self.dispatcher.clone());
        let network = network.map_err(transport_error)?;
        network.rma_domain().map(|domain| self.rma_domain.get_or_init(|| domain));
        Ok(self.network.get_or_init(|| network))
    }

    /// For the user, if the network has started without remote memory access.
    pub fn why_no_rma(&self) -> Option<&str> {
        self.network.get()?.why_no_rma.as_deref()
    }

    /// For the user, about a rank that is reached without it.
    pub fn why_no_rma_to_peer(&self) -> &str {
        self.why_no_rma().unwrap_or("it has no RDMA device of this one's kind")
    }
}

/// Ends every thread and mapping, but for the program's blocks from `MPI_Alloc_mem`, after a
/// `last_look` at the runtime. The next window starts afresh.
pub fn stop(last_look: impl FnOnce(&Runtime)) {
    ProgressAgent::stop();
    RUNTIME.lease(|| Err(())).ok().inspect(|runtime| last_look(runtime));
    RUNTIME.stop();
    registration::release_all();
    pool::drop_reserve();
    huge_pages::stop();
}

pub fn transport_error(cause: ferry_transport::Error) -> Error {
    use ferry_transport::Error::{Attach, NoSharedMemory, Setting};
    match &cause {
        Setting { .. } => error!(Arg, "{cause}"),
        NoSharedMemory { .. } => error!(NoMem, "{cause}"),
        Attach(source) if source.kind() == ErrorKind::OutOfMemory => error!(NoMem, "{cause}"),
        _ => error!(Other, "{cause}"),
    }
}
