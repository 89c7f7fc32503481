//! Handles this process's messages: on its own threads while they are inside MPI, and on a helper
//! while they are not. Windows that every rank can map need no helper.

use super::guard::{Guard, Lease, Service};
use super::{Runtime, transport_error};
use crate::message::Dispatcher;
use ferry_ffi::progress::{self, Poller};
use ferry_ffi::{InsideMpi, Result};
use ferry_transport::Helper;
use ferry_transport::api::Providers;
use parking_lot::Mutex;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, LazyLock};

static AGENT: LazyLock<Guard<ProgressAgent>> = LazyLock::new(Guard::default);

/// The agent while it has a lease. Polling reads this instead of taking the guard's lock.
static RUNNING: AtomicPtr<ProgressAgent> = AtomicPtr::new(ptr::null_mut());

pub struct ProgressAgent {
    helper: Mutex<Option<Helper>>,
    providers: Arc<Providers>,
    dispatcher: Arc<Dispatcher>,
}

impl ProgressAgent {
    pub fn lease(runtime: &Runtime) -> Result<Lease<'static, Self>> {
        let agent = Self::lease_without_helper(runtime)?;
        if let helper @ None = &mut *agent.helper.lock() {
            *helper = agent.providers.local.clone().start_helper().map_err(transport_error)?;
        }
        Ok(agent)
    }

    /// For messages on which nothing depends.
    pub fn lease_without_helper(runtime: &Runtime) -> Result<Lease<'static, Self>> {
        AGENT.lease(|| {
            let (providers, dispatcher) = (runtime.providers.clone(), runtime.dispatcher.clone());
            Ok(Self { helper: Mutex::default(), providers, dispatcher })
        })
    }

    pub(super) fn stop() {
        AGENT.stop();
    }

    fn running(_: InsideMpi<'_>) -> Option<&Self> {
        // Acquire: pairs with the store in `resume`.
        // SAFETY: an agent is dropped only when MPI finalizes, and then no
        // other thread is inside MPI.
        unsafe { RUNNING.load(Ordering::Acquire).as_ref() }
    }
}

impl Poller for ProgressAgent {
    #[inline(always)]
    fn is_idle(mpi: InsideMpi) -> bool {
        Self::running(mpi).is_none_or(|agent| {
            let Providers { local, remote, .. } = &*agent.providers;
            agent.dispatcher.backlog.is_empty() && remote.get().is_none() && local.try_idle_poll()
        })
    }

    fn poll(mpi: InsideMpi) -> usize {
        let Some(agent) = Self::running(mpi) else { return 0 };
        agent.dispatcher.backlog.advance(mpi);
        agent.providers.poll() + agent.dispatcher.backlog.complete_requests(mpi)
    }
}

impl Service for ProgressAgent {
    fn resume(&self) {
        // Release: pairs with the load in `running`.
        RUNNING.store(ptr::from_ref(self).cast_mut(), Ordering::Release);
        self.providers.are_polled.store(true, Ordering::Relaxed);
        progress::register::<Self>();
    }

    fn pause(&self) {
        progress::unregister::<Self>();
        // Relaxed: neither publishes anything.
        self.providers.are_polled.store(false, Ordering::Relaxed);
        RUNNING.store(ptr::null_mut(), Ordering::Relaxed);
    }
}
