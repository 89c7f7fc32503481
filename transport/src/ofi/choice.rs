//! Finds the provider and the NIC to use, or what the providers lack.

use super::abi::*;
use super::library::{Libfabric, text};
use crate::locality::Locality;
use crate::{Error, Result};
use std::ptr::{NonNull, null, null_mut};

/// The providers of the fabrics that ferry has no other transport for.
const NATIVE: [&str; 3] = ["cxi", "efa", "opx"];

#[derive(Clone, Copy)]
pub struct Demands {
    /// Whether the provider must be one of those, unless `FI_PROVIDER` names another.
    pub is_native: bool,
    pub reaches_own_host: bool,
}

/// What ferry needs, in the order in which [`hint`] adds them.
const NEEDS: [&str; 7] = [
    "reliable datagram endpoints (FI_EP_RDM)",
    "messages between hosts (FI_MSG, FI_REMOTE_COMM)",
    "remote memory access (FI_RMA)",
    "FI_DELIVERY_COMPLETE",
    "FI_THREAD_SAFE",
    "flow control (FI_RM_ENABLED)",
    "a way to work with only the modes that ferry has (fi_info -v shows its own)",
];

/// Asks for the first few `needs`.
///
/// # Safety
/// The hints must have all their attributes.
unsafe fn hint(hints: &mut fi_info, demands: Demands, needs: usize) {
    // SAFETY: the caller vouches for them.
    let (endpoint, transmit, domain) =
        unsafe { (&mut *hints.ep_attr, &mut *hints.tx_attr, &mut *hints.domain_attr) };
    // Any mode will do at first. The helper drives progress, so a provider need not start a thread of its own.
    (hints.mode, domain.mr_mode, domain.data_progress) = (u64::MAX, !0b11, FI_PROGRESS_MANUAL);
    for need in 0..needs {
        match need {
            0 => endpoint.r#type = FI_EP_RDM,
            1 => {
                hints.caps = FI_MSG
                    | FI_REMOTE_COMM
                    | if demands.reaches_own_host { FI_LOCAL_COMM } else { 0 }
            }
            2 => hints.caps |= FI_RMA,
            3 => transmit.op_flags = FI_DELIVERY_COMPLETE,
            4 => domain.threading = FI_THREAD_SAFE,
            5 => domain.resource_mgmt = FI_RM_ENABLED,
            _ => {
                hints.mode = FI_CONTEXT | FI_CONTEXT2;
                domain.mr_mode = FI_MR_LOCAL
                    | FI_MR_VIRT_ADDR
                    | FI_MR_ALLOCATED
                    | FI_MR_PROV_KEY
                    | FI_MR_ENDPOINT;
            }
        }
    }
}

/// The head of a list that libfabric has allocated.
pub struct Info(pub NonNull<fi_info>, &'static Libfabric);

// SAFETY: it is plain memory, which is only read once it is shared.
unsafe impl Send for Info {}
// SAFETY: as for `Send`.
unsafe impl Sync for Info {}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: this owns the list.
        unsafe { (self.1.fi_freeinfo)(self.0.as_ptr()) }
    }
}

/// One provider on one NIC.
pub struct Offer {
    pub info: Info,
    pub provider: String,
    pub domain: String,
    fabric: String,
    pci: Option<fi_pci_attr>,
}

impl Offer {
    /// The provider that libfabric puts first, on its nearest NIC.
    pub fn choose(library: &'static Libfabric, demands: Demands) -> Result<Self> {
        let mut offers = Self::all(library, demands, NEEDS.len())?;
        let Some(first) = offers.first() else { return Err(explain(library, demands)?) };
        // Without a NIC of their own they are network interfaces, of which all ranks must take the same.
        let (network, has_nic) =
            ((first.provider.clone(), first.fabric.clone()), first.pci.is_some());
        let mut domains = Vec::new();
        offers.retain(|it| {
            let is_new = (&it.provider, &it.fabric) == (&network.0, &network.1)
                && !domains.contains(&it.domain);
            domains.extend(is_new.then(|| it.domain.clone()));
            is_new && (has_nic || domains.len() == 1)
        });
        let locality = Locality::of_this_process();
        locality.sort_by_key(&mut offers, |it| locality.distance(it.numa_node()));
        Ok(offers.swap_remove(0))
    }

    /// Those that meet the first few `needs`, best first.
    fn all(library: &'static Libfabric, demands: Demands, needs: usize) -> Result<Vec<Self>> {
        let copy = |info: *const fi_info| {
            // SAFETY: it is null, for an empty one, or libfabric's own.
            let copied = NonNull::new(unsafe { (library.fi_dupinfo)(info) });
            copied.map(|it| Info(it, library)).ok_or(Error::Libfabric("it is out of memory".into()))
        };
        let (mut hints, mut list, mut offers) = (copy(null())?, null_mut(), Vec::new());
        // SAFETY: hints and results have all their attributes, but for the NIC, and the list lives to the end.
        unsafe {
            let hints = hints.0.as_mut();
            hint(hints, demands, needs);
            if (library.fi_getinfo)(API_VERSION, null(), null(), 0, hints, &mut list) < 0 {
                return Ok(offers);
            }
            let _list = NonNull::new(list).map(|it| Info(it, library));
            for it in std::iter::successors(list.as_ref(), |it| it.next.as_ref()) {
                let bus = it.nic.as_ref().and_then(|nic| nic.bus_attr.as_ref());
                offers.push(Self {
                    info: copy(it)?,
                    provider: text((*it.fabric_attr).prov_name),
                    fabric: text((*it.fabric_attr).name),
                    domain: text((*it.domain_attr).name),
                    pci: bus.filter(|bus| bus.bus_type == FI_BUS_PCI).map(|bus| bus.attr),
                });
            }
        }
        let takes_any = !demands.is_native || named_providers().is_some();
        // efa-direct takes no message longer than a packet, and none before its receive is posted.
        offers.retain(|it| {
            it.fabric != "efa-direct" && (takes_any || NATIVE.contains(&&*it.provider))
        });
        Ok(offers)
    }

    fn numa_node(&self) -> Option<usize> {
        let fi_pci_attr { domain_id, bus_id, device_id, function_id } = self.pci?;
        let device = format!("{domain_id:04x}:{bus_id:02x}:{device_id:02x}.{function_id:x}");
        std::fs::read_to_string(format!("/sys/bus/pci/devices/{device}/numa_node"))
            .ok()?
            .trim()
            .parse()
            .ok()
    }
}

fn named_providers() -> Option<String> {
    std::env::var("FI_PROVIDER").ok().filter(|it| !it.is_empty())
}

/// Adds one need after another, until no provider is left.
fn explain(library: &'static Libfabric, demands: Demands) -> Result<Error> {
    let mut why = match named_providers() {
        Some(names) => format!("FI_PROVIDER is {names}, and no such provider finds a device"),
        None if demands.is_native => "none of its providers cxi, efa and opx finds a device".into(),
        None => "none of its providers finds a device".into(),
    };
    for (met, need) in NEEDS.iter().enumerate() {
        let Some(offer) = Offer::all(library, demands, met)?.into_iter().next() else { break };
        why = format!("its provider {} lacks {need}", offer.provider);
    }
    Ok(Error::Libfabric(why))
}
