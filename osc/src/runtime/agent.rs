//! Handles this process's messages: on its own threads while they are inside MPI, and on a helper
//! while they are not. Windows that every rank can map never start it.

use super::guard::{Guard, Lease, Service};
use super::{Runtime, transport_error};
use crate::protocol::Switchboard;
use ferry_ffi::Result;
use ferry_ffi::progress::{self, Poller};
use ferry_transport::net::Network;
use ferry_transport::shm::{Helper, Node};
use once_cell::sync::{Lazy, OnceCell};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

static AGENT: Lazy<Guard<Agent>> = Lazy::new(Guard::default);

/// The agent while it has a lease. Polling reads this instead of taking the guard's lock.
static ON_DUTY: AtomicPtr<Agent> = AtomicPtr::new(ptr::null_mut());

pub struct Agent {
    _helper: Helper,
    node: Arc<Node>,
    network: Arc<OnceCell<Network>>,
    switchboard: Arc<Switchboard>,
}

impl Agent {
    pub fn lease(runtime: &Runtime) -> Result<Lease<'static, Self>> {
        AGENT.lease(|| {
            let (node, switchboard) = (runtime.node.clone(), runtime.switchboard.clone());
            let helper =
                Helper::start(node.clone(), switchboard.clone()).map_err(transport_error)?;
            Ok(Self { _helper: helper, node, network: runtime.network.clone(), switchboard })
        })
    }

    pub(super) fn stop() {
        AGENT.stop();
    }

    #[inline]
    fn on_duty() -> Option<&'static Self> {
        // Acquire: pairs with the store in `resume`.
        // SAFETY: an agent outlasts its duty. It is dropped only when MPI finalizes, and then no
        // other thread is inside MPI.
        unsafe { ON_DUTY.load(Ordering::Acquire).as_ref() }
    }

    /// Handles the messages that have come. For threads inside MPI only.
    #[inline]
    pub fn read_mail() -> usize {
        Self::on_duty().map_or(0, Self::poll_transports)
    }

    #[inline]
    fn poll_transports(&self) -> usize {
        self.node.poll(&*self.switchboard) + self.network.get().map_or(0, Network::poll)
    }
}

impl Poller for Agent {
    #[inline(always)]
    fn is_idle() -> bool {
        Self::on_duty().is_none_or(|agent| {
            agent.network.get().is_none() && agent.switchboard.is_quiet() && agent.node.try_pass()
        })
    }

    fn poll() -> usize {
        let Some(agent) = Self::on_duty() else { return 0 };
        agent.switchboard.tend_backlog();
        agent.poll_transports() + agent.switchboard.complete_requests()
    }
}

impl Service for Agent {
    fn resume(&self) {
        // Release: pairs with the load in `on_duty`.
        ON_DUTY.store(ptr::from_ref(self).cast_mut(), Ordering::Release);
        progress::register::<Self>();
    }

    fn pause(&self) {
        progress::unregister::<Self>();
        // Relaxed: it publishes nothing.
        ON_DUTY.store(ptr::null_mut(), Ordering::Relaxed);
    }
}
