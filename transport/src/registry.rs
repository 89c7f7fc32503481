//! The only file that names the providers: their settings, and which of them a process starts.

use crate::api::{Handler, ProcessId, Provider, Setting, Transport, Transports, Values};
use crate::connect::{self, Network};
use crate::fabric::Fabric;

use crate::memory::Heap;
use crate::ofi::{Demands, Ofi};
use crate::shm::{self, Shm};
use crate::{Error, Result, verbs};
use std::sync::Arc;

crate::settings! {
    TRANSPORTS: c"transports" = c"",
        c"The transports that ferry may use: a comma-separated list out of shm,verbs,ofi,tcp, or ^ and \
          those to leave out. By default all. Unless it is named, ofi is only for Slingshot, EFA and \
          Omni-Path, and leaves windows to Open MPI's own components if it can";
    SINGLE_COPY: c"single_copy" = c"1",
        c"1: where the kernel allows it, copy straight to and from the private memory of another \
          rank on the same host. 0: never";
    XPMEM: c"xpmem" = c"1",
        c"1: where the host has XPMEM, reach the private memory of its other ranks by loads and stores. \
          0: never. osc_ferry_single_copy=0 turns it off too";
}

pub fn settings() -> impl Iterator<Item = &'static Setting> {
    [SETTINGS, connect::SETTINGS, verbs::SETTINGS].concat().into_iter()
}

pub struct Config {
    pub allowed: Transports,
    names_ofi: bool,
    single_copy: bool,
    xpmem: bool,
    connect: connect::Config,
    verbs: verbs::Config,
}

impl Config {
    pub fn read(values: Values) -> Result<Self> {
        let valid = "a comma-separated list out of shm,verbs,ofi,tcp, or ^ and those to leave out";
        let parse = |list: &str| {
            Some((Transports::parse(list)?, !list.is_empty() && !list.starts_with('^')))
        };
        let (allowed, is_named) = values.parse(&TRANSPORTS, valid, parse)?;
        let has_other = allowed.has(Transport::Verbs) || allowed.has(Transport::Tcp);
        Ok(Self {
            allowed,
            names_ofi: allowed.has(Transport::Ofi) && (is_named || !has_other),
            single_copy: values.flag(&SINGLE_COPY)?,
            xpmem: values.flag(&XPMEM)?,
            connect: connect::Config::read(values)?,
            verbs: verbs::Config::read(values)?,
        })
    }

    /// Whether the user has chosen how to cross hosts: by ofi, by TCP, or by a certain RDMA device.
    pub fn names_network(&self) -> bool {
        self.names_ofi || !self.allowed.has(Transport::Verbs) || self.verbs.device.is_some()
    }

    fn allows_xpmem(&self) -> Result<(), &'static str> {
        self.allowed.has_local().then_some(()).ok_or("osc_ferry_transports rules out shm")?;
        self.xpmem.then_some(()).ok_or("osc_ferry_xpmem is 0")?;
        self.single_copy.then_some(()).ok_or("osc_ferry_single_copy is 0")
    }

    /// Whether the host's other ranks will be able to map any memory of this one's.
    pub fn maps_private_memory(&self) -> bool {
        self.allows_xpmem().is_ok() && shm::xpmem::is_available()
    }

    /// Starts [`Providers::local`](crate::api::Providers::local), whose peers map that heap. They map the shared memory
    /// that the program gives to a window if it `exports_shared_blocks`.
    pub fn start_local(
        &self,
        heap: Arc<Heap>,
        exports_shared_blocks: bool,
        handler: Arc<dyn Handler>,
    ) -> Result<Arc<dyn Provider>> {
        crate::copy::measure();
        let mut shm = Shm::new(heap, self.single_copy, handler)?;
        shm.exports_shared_blocks = exports_shared_blocks;
        shm.start_xpmem(self.allows_xpmem());
        Ok(Arc::new(shm))
    }

    /// ofi takes the place of verbs if it is named, or if this host has a fabric for it. TCP stays for the peers
    /// that have no such fabric.
    pub fn start_remote(
        &self,
        id: ProcessId,
        handler: Arc<dyn Handler>,
    ) -> Result<Arc<dyn Provider>> {
        let (has_tcp, is_native) = (self.allowed.has(Transport::Tcp), !self.names_ofi);
        let suits_ofi =
            || !self.names_network() && Fabric::of_this_host().is_some_and(Fabric::is_for_ofi);
        if !(self.allowed.has(Transport::Ofi) && (self.names_ofi || suits_ofi())) {
            return Ok(Arc::new(self.start_network(id, handler)?));
        }
        let demands = Demands { is_native, reaches_own_host: !self.allowed.has_local() };
        match Ofi::start(id, demands, self.connect.timeout, handler.clone()) {
            Ok(mut ofi) => {
                let sockets = Network::start(id, &self.connect, (None, true), handler).ok();
                (ofi.offers_sockets, ofi.sockets) = (has_tcp, sockets.map(|it| Box::new(it) as _));
                Ok(Arc::new(ofi))
            }
            Err(error) if has_tcp || self.allowed.has(Transport::Verbs) => {
                let mut network = self.start_network(id, handler.clone())?;
                if self.names_ofi {
                    handler.on_tcp_fallback(&format!(
                        "{error}; the other transports are used instead"
                    ));
                }
                network.why_no_rma = format!("{}, and {error}", network.why_no_rma);
                Ok(Arc::new(network))
            }
            Err(error) => Err(error),
        }
    }

    /// Having no RDMA device is an error if the user has asked for a particular one. So is one that
    /// fails to open where TCP cannot take over.
    fn start_network(&self, id: ProcessId, handler: Arc<dyn Handler>) -> Result<Network> {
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
        Ok(network)
    }
}

/// For messages: the transport that would give remote memory access.
pub const RMA_TRANSPORT: Transport = Transport::Verbs;
