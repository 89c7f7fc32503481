//! This rank's own part of a window. Dropping it gives everything back, also half-way through.

use super::placement::Demand;
use crate::message::{Bounds, TargetWindow, WindowId};
use crate::runtime::{Lease, ProgressAgent, Runtime, transport_error};
use crate::shared::{Control, MAX_RANKS};
use ferry_ffi::{Creation, Flavor, Result, error};
use ferry_transport::api::Transport;
use ferry_transport::shm::{Block, Fit, Location, Purpose};
use std::iter::once;
use std::sync::Arc;

pub struct Local {
    pub id: WindowId,
    pub window: Arc<TargetWindow>,
    pub control: Block,
    pub memory: Option<Block>,
    pub demand: Demand,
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
        let (flavor, ranks, unit) =
            (creation.flavor, creation.comm.size, creation.displacement_unit);
        if unit <= 0 {
            return Err(error!(Disp, "the displacement unit is {unit}"));
        }
        if creation.size > isize::MAX as usize {
            return Err(error!(Size, "the window's size is {}", creation.size as isize));
        }
        if ranks > MAX_RANKS {
            return Err(error!(Other, "a window can have {MAX_RANKS} ranks"));
        }
        let runtime = Runtime::lease()?;
        let is_private = matches!(flavor, Flavor::Create | Flavor::Dynamic);
        let agent =
            (is_private && ranks > 1).then(|| ProgressAgent::lease(&runtime)).transpose()?;

        let demand = Demand::new(&runtime, block.unwrap_or(0))?;
        let allocate = |bytes, alignment, purpose| {
            runtime.heap.allocate(bytes, alignment, purpose, fit).map_err(transport_error)
        };
        let memory = match block {
            Some(bytes) => Some(allocate(bytes, alignment, purpose(creation, &runtime)?)?),
            None => None,
        };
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
        Ok(Self { id, window, control, memory, demand, agent, runtime })
    }

    /// For a window that turns out to need messages although its memory is ferry's.
    pub fn start_agent(&mut self) -> Result {
        if self.agent.is_none() {
            self.agent = Some(ProgressAgent::lease(&self.runtime)?);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn takes_messages(&self) -> bool {
        self.agent.is_some()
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
