//! Finds the fast fabrics that have no verbs, or only a slow layer of them. It reads sysfs, and opens no
//! device.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Of those that a host has, the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::FromRepr)]
#[repr(u16)]
pub enum Fabric {
    #[strum(to_string = "EFA")]
    Efa = 1,
    Slingshot,
    #[strum(to_string = "Omni-Path")]
    OmniPath,
    #[strum(to_string = "iWARP")]
    Iwarp,
}

impl Fabric {
    pub fn of_this_host() -> Option<Self> {
        static FOUND: LazyLock<Option<Fabric>> = LazyLock::new(|| find("/sys/class".as_ref()));
        *FOUND
    }

    /// Whether libfabric is its own interface.
    pub fn is_for_ofi(self) -> bool {
        self != Self::Iwarp
    }
}

/// Whether this host has one with an active port.
pub fn has_rdma_device() -> bool {
    entries("/sys/class/infiniband".into()).any(|device| has_active_port(&device))
}

fn has_active_port(device: &Path) -> bool {
    entries(device.join("ports")).any(|port| holds(port.join("state"), "4: ACTIVE"))
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn holds(file: PathBuf, text: &str) -> bool {
    fs::read_to_string(file).is_ok_and(|all| all.trim_end() == text)
}

fn find(classes: &Path) -> Option<Fabric> {
    let slingshot = entries(classes.join("cxi")).next().map(|_| Fabric::Slingshot);
    entries(classes.join("infiniband")).filter_map(|it| of_rdma_device(&it)).chain(slingshot).min()
}

fn of_rdma_device(device: &Path) -> Option<Fabric> {
    // udev renames these devices, and old kernels give them the node type of InfiniBand.
    let driver = fs::read_link(device.join("device/driver")).unwrap_or_default();
    // Soft-iWARP is itself TCP in software.
    let is_iwarp = || {
        holds(device.join("node_type"), "4: RNIC")
            && !holds(device.join("node_desc"), "Software iWARP stack")
    };
    let fabric = match driver.file_name().and_then(|name| name.to_str()) {
        Some("efa") => Fabric::Efa,
        Some("hfi1" | "hfi2") => Fabric::OmniPath,
        _ => is_iwarp().then_some(Fabric::Iwarp)?,
    };
    has_active_port(device).then_some(fabric)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The driver, the node type, the description and the state of the second port.
    fn found_among(devices: &[[&str; 4]]) -> Option<Fabric> {
        let classes = tempfile::tempdir().unwrap();
        for (index, [driver, node_type, description, state]) in devices.iter().enumerate() {
            let device = classes.path().join(format!("infiniband/rdmap{index}s0"));
            for folder in ["device", "ports/1", "ports/2"] {
                fs::create_dir_all(device.join(folder)).unwrap();
            }
            let link = format!("../../../bus/pci/drivers/{driver}");
            std::os::unix::fs::symlink(link, device.join("device/driver")).unwrap();
            let files = ["node_type", "node_desc", "ports/1/state", "ports/2/state"];
            for (file, text) in files.iter().zip([node_type, description, "1: DOWN", state]) {
                fs::write(device.join(file), format!("{text}\n")).unwrap();
            }
        }
        find(classes.path())
    }

    #[test]
    fn only_active_hardware_counts() {
        let infiniband = ["mlx5_core", "1: CA", "host mlx5_0", "4: ACTIVE"];
        for (device, expected) in [
            (["efa", "7: unspecified", "", "4: ACTIVE"], Some(Fabric::Efa)),
            (["efa", "1: CA", "", "4: ACTIVE"], Some(Fabric::Efa)),
            (["hfi1", "1: CA", "host hfi1_0", "4: ACTIVE"], Some(Fabric::OmniPath)),
            (["hfi1", "1: CA", "host hfi1_0", "1: DOWN"], None),
            (["cxgb4", "4: RNIC", "cxgb4 Chelsio", "4: ACTIVE"], Some(Fabric::Iwarp)),
            (["ice", "4: RNIC", "", "1: DOWN"], None),
            (["ice", "1: CA", "", "4: ACTIVE"], None),
            (["e1000", "4: RNIC", "Software iWARP stack", "4: ACTIVE"], None),
        ] {
            assert_eq!(found_among(&[infiniband, device, infiniband]), expected, "{device:?}");
        }
    }

    #[test]
    fn slingshot_needs_a_device_and_not_just_its_driver() {
        let classes = tempfile::tempdir().unwrap();
        for (folder, expected) in
            [("net", None), ("cxi", None), ("cxi/cxi0", Some(Fabric::Slingshot))]
        {
            fs::create_dir(classes.path().join(folder)).unwrap();
            assert_eq!(find(classes.path()), expected);
        }
    }
}
