//! This rank's own part of a window. Dropping it gives everything back, also half-way through.

use super::placement::Demand;
use crate::message::{Bounds, TargetWindow};
use crate::path::Part;
use crate::runtime::{Lease, ProgressAgent, Runtime, transport_error};
use crate::shared::{Control, MAX_RANKS, Regions};
use crate::window::lenient::Mistake;
use ferry_ffi::{Creation, Flavor, Result, WinRef, error, say};
use ferry_transport::api::{Key, LEAST_SPLIT_MAPPED, Mapping};
use ferry_transport::memory::{Block, Fit, Purpose};
use std::sync::Arc;

pub struct Local {
    pub window: Arc<TargetWindow>,
    pub part: Part,
    /// The arenas of its blocks, which the other ranks on this host map.
    pub arenas: [u32; 2],
    _memory: Option<Block>,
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
            Flavor::Allocate if ranks > 1 && creation.size >= LEAST_SPLIT_MAPPED => {
                Some(ProgressAgent::lease_without_helper(&runtime)?)
            }
            _ => None,
        };

        let demand = Demand::new(&runtime, block.unwrap_or(0))?;
        let allocate = |bytes, alignment, purpose| {
            runtime.heap.allocate(bytes, alignment, purpose, fit).map_err(transport_error)
        };
        let memory = match block {
            Some(bytes) => Some(allocate(bytes, alignment.max(1), purpose(creation, &runtime)?)?),
            None => None,
        };
        if memory.as_ref().is_some_and(Block::awaits_advice) {
            crate::redirect::listen_to_advice();
        }
        let control = allocate(Control::bytes(ranks), 1, Purpose::Control)?;

        let export = |bytes, is_programs| {
            // SAFETY: the window is there for other ranks to use those bytes, and a local key holds nothing.
            unsafe { runtime.providers.local.export(bytes, is_programs) }
                .map_or(Key::NONE, |it| it.key)
        };
        let (base, size) = (memory.as_ref().map_or(creation.base, Block::address), creation.size);
        let key = match (&memory, base.checked_add(size)) {
            (Some(block), _) => export(block.range(), false),
            (None, Some(end)) if flavor == Flavor::Create => export(base..end, true),
            _ => Key::NONE,
        };
        let arena = control.arena();
        let arenas = [arena, memory.as_ref().map_or(arena, Block::arena)];
        let control_key = export(control.range(), false);
        // SAFETY: the block is zeros, aligned and that long.
        let control = unsafe { Control::new(control.address(), Mapping::new(Box::new(control))) };
        let bounds = match flavor {
            Flavor::Dynamic => {
                Bounds::attached(Regions::new(control.clone(), runtime.heap.clone()))
            }
            Flavor::Create | Flavor::Allocate => Bounds { base, size, regions: None },
            // Every rank maps a shared window, so no request ever comes.
            Flavor::Shared => Bounds::default(),
        };
        let (ranks, providers) = ([creation.comm.rank, ranks], runtime.providers.clone());
        // SAFETY: the memory outlives the window's entry and its exports, which `drop` removes.
        let window = unsafe { TargetWindow::new(bounds, control, ranks, providers) };
        let window = runtime.dispatcher.add_window(window);
        let (is_on_device, unit) = (window.has_device_memory().into(), creation.displacement_unit);
        let (control, id) = (control_key, window.id);
        let part = Part { control, memory: key, base, size, is_on_device, unit, window: id };
        Ok(Self { window, part, arenas, _memory: memory, demand, takes_messages, agent, runtime })
    }

    /// For a window that turns out to need messages although its memory is ferry's.
    pub fn start_agent(&mut self) -> Result {
        if !self.takes_messages {
            (self.agent, self.takes_messages) = (Some(ProgressAgent::lease(&self.runtime)?), true);
        }
        Ok(())
    }

    /// Makes the word for the window's lock. Returns whether there is a device for it.
    pub fn add_nic_lock(&self) -> Result<bool> {
        let Some(Ok(domain)) = self.runtime.providers.remote.get().map(|it| it.rma_domain()) else {
            return Ok(false);
        };
        let (word, is_on_device) =
            domain.new_word(&mut |line| say!("{line}")).map_err(transport_error)?;
        let place = if is_on_device { "device" } else { "host" };
        if super::explain::is_wanted(&self.runtime.settings, || place.into()) {
            say!("window {}: its lock is in {place} memory", self.window.id);
        }
        *self.window.exports.lock_word.lock() = Some(word);
        Ok(true)
    }
}

/// The memory of a rank that no other will map can be private.
fn purpose(creation: &Creation, runtime: &Runtime) -> Result<Purpose> {
    let may_map =
        creation.flavor == Flavor::Shared || runtime.settings.transports.allowed.has_local();
    let is_alone = !may_map || creation.comm.is_alone_on_host()?;
    Ok(if is_alone { Purpose::PrivateData } else { Purpose::Data })
}

impl Drop for Local {
    fn drop(&mut self) {
        self.runtime.dispatcher.remove_window(self.window.id);
        self.window.exports.clear();
    }
}
