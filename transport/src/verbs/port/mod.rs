//! Finds the ports that could be used, and the GID of each.

pub mod path;
pub mod sizes;
pub mod topology;

use super::config::Config;
use super::library::abi::*;
use super::library::{Owned, Verbs, checked};
use crate::{Error, Result};
use path::PathPolicy;
use std::ffi::{CStr, c_char};
use std::io;
use std::net::{IpAddr, Ipv6Addr};
use topology::{LinkLayer, PortRating};

/// An active port of an open device.
pub struct Port {
    pub device_name: String,
    pub number: u8,
    pub limits: ibv_device_attr,
    pub attributes: ibv_port_attr,
    pub gid: ibv_gid_entry,
    pub policy: PathPolicy,
    numa_node: Option<usize>,
    pub context: Owned<ibv_context>,
}

pub fn name_of(device: &ibv_device) -> String {
    text(&device.name)
}

fn text(field: &[c_char]) -> String {
    // SAFETY: the library terminates a device's names.
    unsafe { CStr::from_ptr(field.as_ptr()) }.to_string_lossy().into()
}

impl Port {
    /// The ports that `config` allows. There is at least one.
    pub fn all(verbs: &Verbs, config: &Config) -> Result<Vec<Self>> {
        let mut count = 0;
        // SAFETY: the list holds `count` devices. Those that are opened outlive it.
        let (_list, devices) = unsafe {
            let list =
                Owned::new((verbs.ibv_get_device_list)(&mut count), verbs.ibv_free_device_list)
                    .map_err(|error| Error::NoDevice(format!("the kernel lists none ({error})")))?;
            let devices = std::slice::from_raw_parts(list.raw, count as usize);
            (list, devices.iter().map(|&device| &*device))
        };
        let (mut usable, mut refusals) = (Vec::new(), Vec::new());
        for device in devices {
            for number in 1..=u8::MAX {
                match Self::open(verbs, device, number, config) {
                    Ok(Some(port)) => usable.push(port),
                    Ok(None) => break,
                    Err(Refusal::Port(why)) => {
                        refusals.push(format!("{}:{number} {why}", name_of(device)));
                    }
                    Err(Refusal::Device(error)) => {
                        refusals.push(format!("{}: {error}", name_of(device)));
                        break;
                    }
                }
            }
        }
        match (usable.is_empty(), refusals.is_empty()) {
            (false, _) => Ok(usable),
            (true, true) => Err(Error::NoDevice("this host has none".into())),
            (true, false) => Err(Error::NoDevice(refusals.join("; "))),
        }
    }

    /// `None` past the device's last port.
    fn open(
        verbs: &Verbs,
        device: &ibv_device,
        number: u8,
        config: &Config,
    ) -> std::result::Result<Option<Self>, Refusal> {
        if device.transport_type != IBV_TRANSPORT_IB {
            return Err(io::Error::other("it is neither InfiniBand nor RoCE").into());
        }
        let (mut limits, mut attributes): (ibv_device_attr, ibv_port_attr) = (zeroed(), zeroed());
        // SAFETY: the device is in a live list, and each query fills the structure of its kind.
        let context = unsafe {
            let opened = (verbs.ibv_open_device)(std::ptr::from_ref(device).cast_mut());
            let context = Owned::new(opened, verbs.ibv_close_device)?;
            checked((verbs.ibv_query_device)(context.raw, &mut limits))?;
            if number > limits.phys_port_cnt {
                return Ok(None);
            }
            checked((verbs.ibv_query_port)(context.raw, number, &mut attributes))?;
            context
        };
        let device_name = name_of(device);
        let is_other =
            |wanted: &&String| ![&device_name, &format!("{device_name}:{number}")].contains(wanted);
        if let Some(wanted) = config.device.as_ref().filter(is_other) {
            return Err(Refusal::Port(format!("is not {wanted}")));
        }
        if attributes.state != IBV_PORT_ACTIVE {
            return Err(Refusal::Port("is down".into()));
        }
        if limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom) < 1 {
            return Err(Refusal::Port("has no RDMA read".into()));
        }
        let query = |index: u32| {
            let (mut entry, size) = (zeroed(), size_of::<ibv_gid_entry>());
            // SAFETY: the entry has that size.
            let code = unsafe {
                (verbs._ibv_query_gid_ex)(context.raw, number.into(), index, &mut entry, 0, size)
            };
            (code == 0).then_some(entry)
        };
        let gid = match config.gid_index {
            Some(index) => query(index.into()).ok_or_else(|| format!("has no GID {index}")),
            None => best_gid((0..attributes.gid_tbl_len.min(256) as u32).filter_map(query))
                .ok_or_else(|| "has no GID".into()),
        };
        let gid = gid.map_err(Refusal::Port)?;
        let key = |index: u16| {
            let mut key = 0;
            // SAFETY: the context is open. A failure leaves zero, which is no key.
            unsafe { (verbs.ibv_query_pkey)(context.raw, number, index.into(), &mut key) };
            u16::from_be(key)
        };
        let folder = text(&device.ibdev_path);
        let file =
            |name: &str| std::fs::read_to_string(format!("{folder}/{name}")).unwrap_or_default();
        let class = file(&format!("tc/{number}/traffic_class"));
        let policy = match attributes.link_layer {
            // Ethernet has no partitions, and its one key is the first.
            IBV_LINK_LAYER_ETHERNET => {
                let config = Config { partition_key: None, ..config.clone() };
                PathPolicy::new(&config, &gid, &class, [u16::MAX].into_iter())
            }
            _ => PathPolicy::new(config, &gid, &class, (0..attributes.pkey_tbl_len).map(key)),
        };
        let (policy, numa_node) =
            (policy.map_err(Refusal::Port)?, file("device/numa_node").trim().parse().ok());
        Ok(Some(Self { device_name, number, limits, attributes, gid, policy, numa_node, context }))
    }

    pub fn fabric(&self) -> LinkLayer {
        match self.attributes.link_layer {
            IBV_LINK_LAYER_ETHERNET => LinkLayer::Roce,
            _ => LinkLayer::InfiniBand,
        }
    }

    pub fn candidate(&self) -> PortRating {
        let ibv_port_attr { active_width, active_speed, sm_lid, .. } = self.attributes;
        // Both codes are single bits. The speeds are in Gbit/s, from SDR to NDR.
        let decode =
            |table: &[u32], code: u8| *table.get(code.trailing_zeros() as usize).unwrap_or(&1);
        let speed = decode(&[2, 4, 8, 10, 14, 25, 50, 100], active_speed);
        let fabric = self.fabric();
        PortRating {
            fabric,
            subnet: if fabric == LinkLayer::Roce { (0, 0) } else { (self.gid.gid[0], sm_lid) },
            rate: decode(&[1, 4, 8, 12, 2], active_width) * speed,
            numa_node: self.numa_node,
        }
    }

    /// The calls that the headers make inline, if the provider's table reaches back to them.
    pub fn extensions(&self) -> Option<&verbs_context> {
        (self.context.abi_compat == usize::MAX).then_some(())?;
        let offset = std::mem::offset_of!(verbs_context, context);
        let table = self.context.raw.wrapping_byte_sub(offset).cast::<verbs_context>();
        // SAFETY: that mark says that the context is the last field of such a table.
        unsafe { ((*table).sz >= size_of::<verbs_context>()).then(|| &*table) }
    }

    /// Whether all that peers do to a window works on pages that are not pinned.
    pub fn pages_on_demand(&self) -> bool {
        let mut all: ibv_device_attr_ex = zeroed();
        let query = self.extensions().and_then(|table| table.query_device_ex);
        // SAFETY: the context is open, and the call is told the structure's size.
        let code = query.map(|it| unsafe { it(self.context.raw, 0, &mut all, size_of_val(&all)) });
        let atomics = if self.has_atomics() { IBV_ODP_SUPPORT_ATOMIC } else { 0 };
        let needed = IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | atomics;
        let ibv_odp_caps { general_caps, per_transport_caps: [reliable, ..] } = all.odp_caps;
        code == Some(0)
            && general_caps & u64::from(IBV_ODP_SUPPORT) != 0
            && reliable & needed == needed
    }

    pub fn has_atomics(&self) -> bool {
        self.limits.atomic_cap != IBV_ATOMIC_NONE
    }

    /// Soft-RoCE's fence waits for every read and atomic that it has begun. Once it has to resend a
    /// packet, that includes the fenced request and those behind it, so the queue stops for good.
    pub fn can_fence(&self) -> bool {
        const SOFT_ROCE: u32 = 0xff_ffff;
        self.limits.vendor_id != SOFT_ROCE
    }

    /// The address that a RoCE GID stands for, if other hosts can use it.
    pub fn ip(&self) -> Option<IpAddr> {
        routable_ip(&self.gid)
    }
}

enum Refusal {
    Device(io::Error),
    Port(String),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Device(error)
    }
}

fn routable_ip(entry: &ibv_gid_entry) -> Option<IpAddr> {
    let octets: [u8; 16] = zerocopy::transmute!(entry.gid);
    let ip = Ipv6Addr::from(octets);
    (entry.gid_type == IBV_GID_TYPE_ROCE_V2 && !ip.is_unicast_link_local())
        .then(|| ip.to_canonical())
}

/// RoCE v2 on IPv4, then on IPv6, then whatever comes first.
fn best_gid(entries: impl Iterator<Item = ibv_gid_entry>) -> Option<ibv_gid_entry> {
    entries.min_by_key(|entry| match routable_ip(entry) {
        Some(IpAddr::V4(_)) => 0,
        Some(IpAddr::V6(_)) => 1,
        None => 2,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_routable_gid_is_preferred_and_ipv4_most() {
        let table = [
            ("fe80::1", 1),
            ("fe80::1", 2),
            ("fd00::1", 2),
            ("::ffff:10.0.0.1", 1),
            ("::ffff:10.0.0.1", 2),
        ];
        let entries = table.into_iter().zip(0..).map(|((ip, gid_type), gid_index)| {
            let gid = zerocopy::transmute!(ip.parse::<Ipv6Addr>().unwrap().octets());
            ibv_gid_entry { gid, gid_index, gid_type, ..zeroed() }
        });
        let best = |count| best_gid(entries.clone().take(count)).map(|entry| entry.gid_index);
        assert_eq!([0, 2, 4, 5].map(best), [None, Some(0), Some(2), Some(4)]);
    }
}
