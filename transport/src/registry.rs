//! The only file that names the providers: their settings, and which of them a process starts.

use crate::api::{Handler, ProcessId, Provider, Setting, Transport, Transports, Values};
use crate::connect::{self, Network};
use crate::memory::Heap;
use crate::shm::Shm;
use crate::tuning::{self, Tuning};
use crate::{Error, Result, verbs};
use std::sync::Arc;

crate::settings! {
    TRANSPORTS: c"transports" = c"shm,verbs,tcp",
        c"The transports that ferry may use: a comma-separated list out of shm,verbs,tcp, or ^ and \
          those to leave out";
    SINGLE_COPY: c"single_copy" = c"1",
        c"1: where the kernel allows it, copy straight to and from the private memory of another \
          rank on the same host. 0: never";
}

pub fn settings() -> impl Iterator<Item = &'static Setting> {
    [SETTINGS, tuning::SETTINGS, connect::SETTINGS, verbs::SETTINGS].concat().into_iter()
}

pub struct Config {
    pub allowed: Transports,
    tuning: &'static Tuning,
    single_copy: bool,
    connect: connect::Config,
    verbs: verbs::Config,
}

impl Config {
    pub fn read(values: Values) -> Result<Self> {
        let valid = "a comma-separated list out of shm,verbs,tcp, or ^ and those to leave out";
        Ok(Self {
            allowed: values.parse(&TRANSPORTS, valid, Transports::parse)?,
            tuning: Tuning::read(values)?,
            single_copy: values.flag(&SINGLE_COPY)?,
            connect: connect::Config::read(values)?,
            verbs: verbs::Config::read(values)?,
        })
    }

    /// Whether the user has chosen an RDMA device.
    pub fn names_device(&self) -> bool {
        self.verbs.device.is_some()
    }

    /// Starts [`Providers::local`](crate::api::Providers::local), whose peers map that heap.
    pub fn start_local(
        &self,
        heap: Arc<Heap>,
        handler: Arc<dyn Handler>,
    ) -> Result<Arc<dyn Provider>> {
        self.tuning.make_current();
        Ok(Arc::new(Shm::new(heap, self.single_copy, handler)?))
    }

    /// Having no RDMA device is an error if the user has asked for a particular one. So is one that
    /// fails to open where TCP cannot take over.
    pub fn start_remote(
        &self,
        id: ProcessId,
        handler: Arc<dyn Handler>,
    ) -> Result<Arc<dyn Provider>> {
        let has_tcp = self.allowed.has(Transport::Tcp);
        let verbs = self.allowed.has(Transport::Verbs).then(|| verbs::open(&self.verbs));
        let is_fork_unsafe = matches!(verbs, Some(Err(Error::ForkUnsafe)));
        let (driver, why_no_rma) = match verbs {
            Some(Ok(driver)) => (Some(driver), String::new()),
            None => (None, "osc_ferry_transports rules it out".into()),
            Some(Err(error)) if self.verbs.is_specific() => return Err(error),
            Some(Err(error @ (Error::NoDevice(_) | Error::ForkUnsafe))) => {
                (None, error.to_string())
            }
            Some(Err(error)) if has_tcp => {
                handler.on_tcp_fallback(&format!("{error}; TCP is used instead"));
                (None, error.to_string())
            }
            Some(Err(error)) => return Err(error),
        };
        let mut network = Network::start(id, &self.connect, (driver, has_tcp), handler)?;
        (network.why_no_rma, network.is_fork_unsafe) = (why_no_rma, is_fork_unsafe);
        Ok(Arc::new(network))
    }
}

/// For messages: the transport that would give remote memory access.
pub const RMA_TRANSPORT: Transport = Transport::Verbs;
