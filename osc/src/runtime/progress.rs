//! Handles this process's messages: on its own threads while they are inside MPI, and on a helper
//! while they are not. Windows that every rank can map need no helper.

use super::guard::{Guard, Lease, Service};
use super::{Runtime, transport_error};
use crate::message::Dispatcher;
use ferry_ffi::progress::{self, Poller};
use ferry_ffi::{InsideMpi, Result};
use ferry_transport::Helper;
use ferry_transport::registry::Network;
use ferry_transport::shm::{self, Node};
use parking_lot::Mutex;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};

static AGENT: LazyLock<Guard<ProgressAgent>> = LazyLock::new(Guard::default);

/// The agent while it has a lease. Polling reads this instead of taking the guard's lock.
static RUNNING: AtomicPtr<ProgressAgent> = AtomicPtr::new(ptr::null_mut());

pub struct ProgressAgent {
    helper: Mutex<Option<Helper>>,
    node: Arc<Node>,
    network: Arc<OnceLock<Network>>,
    dispatcher: Arc<Dispatcher>,
}

impl ProgressAgent {
    pub fn lease(runtime: &Runtime) -> Result<Lease<'static, Self>> {
        let agent = Self::lease_without_helper(runtime)?;
        if let helper @ None = &mut *agent.helper.lock() {
            let started = shm::start_helper(agent.node.clone(), agent.dispatcher.clone());
            *helper = Some(started.map_err(transport_error)?);
        }
        Ok(agent)
    }

    /// For messages on which nothing depends.
    pub fn lease_without_helper(runtime: &Runtime) -> Result<Lease<'static, Self>> {
        AGENT.lease(|| {
            let (node, dispatcher) = (runtime.node.clone(), runtime.dispatcher.clone());
            Ok(Self {
                helper: Mutex::default(),
                node,
                network: runtime.network.clone(),
                dispatcher,
            })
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

    /// Handles the messages that have come.
    pub fn handle_messages(mpi: InsideMpi) -> usize {
        Self::running(mpi).map_or(0, Self::poll_transports)
    }

    fn poll_transports(&self) -> usize {
        self.node.poll(&*self.dispatcher) + self.network.get().map_or(0, Network::poll)
    }
}

impl Poller for ProgressAgent {
    #[inline(always)]
    fn is_idle(mpi: InsideMpi) -> bool {
        Self::running(mpi).is_none_or(|agent| {
            agent.network.get().is_none()
                && agent.dispatcher.backlog.is_empty()
                && agent.node.try_idle_poll()
        })
    }

    fn poll(mpi: InsideMpi) -> usize {
        let Some(agent) = Self::running(mpi) else { return 0 };
        agent.dispatcher.backlog.advance(mpi);
        agent.poll_transports() + agent.dispatcher.backlog.complete_requests(mpi)
    }
}

impl Service for ProgressAgent {
    fn resume(&self) {
        // Release: pairs with the load in `running`.
        RUNNING.store(ptr::from_ref(self).cast_mut(), Ordering::Release);
        progress::register::<Self>();
    }

    fn pause(&self) {
        progress::unregister::<Self>();
        // Relaxed: it publishes nothing.
        RUNNING.store(ptr::null_mut(), Ordering::Relaxed);
    }
}
