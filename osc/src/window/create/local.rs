//! This rank's own part of a window. Dropping it gives everything back, also half-way through.

use super::placement::Demand;
use crate::message::{Bounds, TargetWindow, WindowId};
use crate::path::SPLIT_MAPPED_FROM;
use crate::runtime::{Lease, ProgressAgent, Runtime, transport_error};
use crate::shared::{Control, MAX_RANKS, RegionWriter};
use crate::window::lenient::Mistake;
use ferry_ffi::{Creation, Flavor, Result, WinRef, error};
use ferry_transport::api::Transport;
use ferry_transport::memory::{Block, Fit, Location, Purpose};
use parking_lot::Mutex;
use std::iter::once;
use std::sync::{Arc, OnceLock};

pub struct Local {
    pub id: WindowId,
    pub window: Arc<TargetWindow>,
    /// For a dynamic window with other ranks on this host. Held across an attach or a detach.
    pub regions: OnceLock<Box<Mutex<RegionWriter>>>,
    pub control: Block,
    pub memory: Option<Block>,
    pub demand: Demand,
    /// Whether operations may come as messages. Offers to split a copy may come in any case.
    pub takes_messages: bool,
    agent: Option<Lease<'static, ProgressAgent>>,
    pub runtime: Lease<'static, Runtime>,
}

impl Local {
    /// Allocates `block` bytes, if given. The window takes requests from here on, since another
    /// rank may return from creating it, and use it, before this one does.
    pub fn new(
        creation: &Creation,
        block: Option<usize>,
        alignment: usize,
        fit: Fit,
    ) -> Result<Self> {
        let (flavor, ranks) = (creation.flavor, creation.comm.size);
        if creation.size > isize::MAX as usize {
            return Err(error!(Size, "the window's size is {}", creation.size as isize));
        }
        if ranks > MAX_RANKS {
            return Err(error!(Other, "a window can have {MAX_RANKS} ranks"));
        }
        let runtime = Runtime::lease()?;
        creation.check_displacement_unit().or_else(|error| {
            if flavor != Flavor::Shared || !creation.has_unit_zero() {
                return Err(error);
            }
            // SAFETY: it is used during this call.
            let win = unsafe { WinRef::of(creation.win) };
            Mistake::UNIT_ZERO.tolerate(runtime.settings.checks, win, error)
        })?;
        if runtime.settings.gpu {
            crate::gpu::watch();
        }
        let is_private = matches!(flavor, Flavor::Create | Flavor::Dynamic);
        let takes_messages = (is_private || runtime.settings.is_observed()) && ranks > 1;
        let agent = match flavor {
            _ if takes_messages => Some(ProgressAgent::lease(&runtime)?),
            Flavor::Allocate if ranks > 1 && creation.size >= SPLIT_MAPPED_FROM => {
                Some(ProgressAgent::lease_without_helper(&runtime)?)
            }
            _ => None,
        };

        let demand = Demand::new(&runtime, block.unwrap_or(0))?;
        let allocate = |bytes, alignment, purpose| {
            runtime.heap.allocate(bytes, alignment, purpose, fit).map_err(transport_error)
        };
        let memory = match block {
            Some(bytes) => Some(allocate(bytes, alignment, purpose(creation, &runtime)?)?),
            None => None,
        };
        if memory.as_ref().is_some_and(Block::awaits_advice) {
            crate::redirect::listen_to_advice();
        }
        let control = allocate(Control::bytes(ranks), 1, Purpose::Control)?;

        let bounds = match (flavor, &memory) {
            (Flavor::Dynamic, _) => Bounds::Attached(Default::default()),
            (Flavor::Create, _) => Bounds::Fixed { base: creation.base, size: creation.size },
            (Flavor::Allocate, Some(memory)) => {
                Bounds::Fixed { base: memory.address(), size: creation.size }
            }
            // Every rank maps a shared window, so no request ever comes.
            _ => Bounds::Fixed { base: 0, size: 0 },
        };
        // SAFETY: the block is zeros, aligned and that long. It and the memory outlive the window's
        // entry and its keys, which `drop` removes.
        let window = unsafe {
            TargetWindow::new(
                bounds,
                Control::at(control.address()),
                ranks,
                runtime.rma_domain.clone(),
            )
        };
        let (id, window) = runtime.dispatcher.add_window(window);
        Ok(Self {
            id,
            window,
            regions: OnceLock::new(),
            control,
            memory,
            demand,
            takes_messages,
            agent,
            runtime,
        })
    }

    /// For a window that turns out to need messages although its memory is ferry's.
    pub fn start_agent(&mut self) -> Result {
        if !self.takes_messages {
            (self.agent, self.takes_messages) = (Some(ProgressAgent::lease(&self.runtime)?), true);
        }
        Ok(())
    }

    /// Where the host's other ranks find memory that the program has given to the window.
    pub fn locate(&self, base: usize, size: usize) -> Location {
        let end = base.checked_add(size).filter(|_| self.runtime.settings.alloc_mem);
        end.map_or(Location::default(), |end| Location::of_intact(base..end))
    }

    /// The blocks that the other ranks on this host map.
    pub fn blocks(&self) -> impl Iterator<Item = Location> {
        once(&self.control).chain(&self.memory).map(Block::location)
    }
}

/// The memory of a rank that no other will map can be private.
fn purpose(creation: &Creation, runtime: &Runtime) -> Result<Purpose> {
    let may_map = creation.flavor == Flavor::Shared
        || runtime.settings.transports.allowed.has(Transport::Shm);
    let is_alone = !may_map || creation.comm.is_alone_on_host()?;
    Ok(if is_alone { Purpose::PrivateData } else { Purpose::Data })
}

impl Drop for Local {
    fn drop(&mut self) {
        self.runtime.dispatcher.remove_window(self.id);
        self.window.keys.clear();
    }
}
