//! What the windows of a process share. None of it exists before the first window.

mod budget;
mod guard;
pub mod job;
mod peer_table;
pub mod presence;
mod progress;
mod survey;
mod table_cache;

pub use budget::ProgressBudget;
pub use guard::Lease;
#[cfg(test)]
pub use peer_table::Member;
pub use peer_table::{PeerTable, Route};
pub use progress::ProgressAgent;

use crate::message::Dispatcher;
use crate::settings::Settings;
use crate::shared::Stripes;
use ferry_ffi::{Error, Result, error, modex, world_rank};
use ferry_transport::api::{ProcessId, Provider, Providers};
use ferry_transport::memory::{Files, Heap, Limits, huge_pages, pool, registration};
use guard::{Guard, Service};
use parking_lot::Mutex;
use std::io::ErrorKind;
use std::sync::{Arc, LazyLock};
use table_cache::TableCache;

static RUNTIME: LazyLock<Guard<Runtime>> = LazyLock::new(Guard::default);

pub struct Runtime {
    pub settings: Settings,
    pub heap: Arc<Heap>,
    pub id: ProcessId,
    pub providers: Arc<Providers>,
    /// Held while the first window that needs the remote provider starts it.
    remote_start: Mutex<()>,
    pub dispatcher: Arc<Dispatcher>,
    pub tables: TableCache,
    pub limits: Limits,
}

impl Service for Runtime {}

impl Runtime {
    pub fn lease() -> Result<Lease<'static, Self>> {
        RUNTIME.lease(|| Self::start().map_err(transport_error))
    }

    fn start() -> ferry_transport::Result<Self> {
        let (settings, are_preferred) = (Settings::read()?, presence::is_ipc_divided());
        if world_rank().is_none_or(|rank| rank == 0) {
            settings.warn_of_idle_parameters();
        }
        let heap =
            Arc::new(Heap::with_files(Files { are_preferred, on_create: modex::remove_at_end }));
        let on_departure = || _ = RUNTIME.lease(|| Err(())).map(|runtime| runtime.forget_ended());
        let dispatcher = Arc::new(Dispatcher::new(on_departure));
        let local = settings.transports.start_local(
            heap.clone(),
            settings.alloc_mem,
            dispatcher.clone(),
        )?;
        Stripes::hold_as(heap.process_number());
        let (id, providers, limits) =
            (local.address().id, Providers::new(local), Limits::of_this_process());
        let (remote_start, tables) = Default::default();
        Ok(Self { settings, heap, id, providers, remote_start, dispatcher, tables, limits })
    }

    /// Lets go of the processes that have ended, as far as no window still has them.
    fn forget_ended(&self) {
        self.providers.all().for_each(|it| it.forget_ended(&|ended| self.tables.forget(ended)));
    }

    /// Unmaps all that no window needs.
    pub fn drop_reserve(&self) {
        self.forget_ended();
        self.providers.all().for_each(|provider| provider.drop_reserve());
        self.heap.drop_reserve();
        pool::drop_reserve();
    }

    /// If it fails, the next window tries again.
    fn start_remote(&self) -> Result<&Arc<dyn Provider>> {
        let _starting = self.remote_start.lock();
        if let Some(remote) = self.providers.remote.get() {
            return Ok(remote);
        }
        let remote = self.settings.transports.start_remote(self.id, self.dispatcher.clone());
        let remote = remote.map_err(transport_error)?;
        Ok(self.providers.remote.get_or_init(|| remote))
    }

    /// For the user, if the remote provider has started without remote memory access.
    pub fn why_no_rma(&self) -> Option<&str> {
        self.providers.remote.get()?.rma_domain().err()
    }

    /// For the user, about a rank that is reached without it.
    pub fn why_no_rma_to_peer(&self) -> &str {
        self.why_no_rma().unwrap_or("it has no RDMA device of this one's kind")
    }
}

/// Ends every thread and mapping, but for the program's blocks from `MPI_Alloc_mem`. The next window
/// starts afresh.
pub fn stop() {
    job::stop();
    ProgressAgent::stop();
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
