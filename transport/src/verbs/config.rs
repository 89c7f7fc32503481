//! The settings of verbs.

use crate::Result;
use crate::api::{Setting, Values};

crate::settings! {
    DEVICE: c"verbs_device" = c"",
        c"The RDMA device to use, such as mlx5_0, or mlx5_0:2 for one of its ports. By default, the \
          fast port that is nearest to the rank's cores";
    GID_INDEX: c"verbs_gid_index" = c"",
        c"The port's GID to use. By default, a RoCE v2 one for IPv4 or else IPv6, or else the first";
    TRAFFIC_CLASS: c"verbs_traffic_class" = c"auto",
        c"The traffic class, from 0 to 255. auto: on RoCE v2 the port's own, or else 106, and \
          otherwise 0";
    SERVICE_LEVEL: c"verbs_service_level" = c"auto",
        c"The service level, from 0 to 15. auto: 0, unless rdma_cm's route has another";
    PARTITION_KEY: c"verbs_partition_key" = c"auto",
        c"The InfiniBand partition, such as 0x12. auto: the first of which the port is a full member";
    RDMA_CM: c"verbs_rdma_cm" = c"1",
        c"1: connect queue pairs by rdma_cm or over a socket, whichever works. 0: always over a socket";
    ON_DEMAND: c"verbs_on_demand" = c"0",
        c"1: where the device has on-demand paging, windows use it and are not pinned, at the risk \
          of long stalls. 0: never";
    RELAXED_ORDERING: c"verbs_relaxed_ordering" = c"auto",
        c"1: the device may place long transfers in memory in any order, which is faster behind some \
          processors. 0: never. auto: behind AMD's Zen and Fujitsu's";
    REGISTER_FROM: c"verbs_register_from" = c"8m",
        c"From how many bytes a put or get registers a buffer that is not in ferry's shared \
          memory. Shorter ones are copied";
    DEVICE_MEMORY_RETRIES: c"device_memory_retries" = c"0",
        c"How often to try again, 10 ms apart, when the RDMA device's own memory is full, before host \
          memory is used";
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Such as `mlx5_0`, or `mlx5_0:2` for one of its ports.
    pub device: Option<String>,
    pub gid_index: Option<u8>,
    pub traffic_class: Option<u8>,
    pub service_level: Option<u8>,
    pub partition_key: Option<u16>,
    pub avoids_rdma_cm: bool,
    pub pages_on_demand: bool,
    pub relaxes_order: bool,
    pub register_from: usize,
    pub device_memory_retries: u32,
}

impl Config {
    pub fn read(values: Values) -> Result<Self> {
        Ok(Self {
            device: values.optional(&DEVICE, "a name")?,
            gid_index: number_or_auto(values, &GID_INDEX, u8::MAX)?,
            traffic_class: number_or_auto(values, &TRAFFIC_CLASS, u8::MAX)?,
            service_level: number_or_auto(values, &SERVICE_LEVEL, 15)?,
            partition_key: number_or_auto(values, &PARTITION_KEY, u16::MAX)?,
            avoids_rdma_cm: !values.flag(&RDMA_CM)?,
            pages_on_demand: values.flag(&ON_DEMAND)?,
            relaxes_order: match values.choice(&RELAXED_ORDERING, &[("auto", ())]) {
                Ok(()) => gains_by_relaxed_ordering(),
                Err(_) => values.flag(&RELAXED_ORDERING)?,
            },
            register_from: values.number(&REGISTER_FROM, 0..=usize::MAX, "a number of bytes")?,
            device_memory_retries: values.number(
                &DEVICE_MEMORY_RETRIES,
                0..=100_000,
                "from 0 to 100000",
            )?,
        })
    }

    /// Whether the user has asked for a particular device, GID or partition.
    pub fn is_specific(&self) -> bool {
        self.device.is_some() || self.gid_index.is_some() || self.partition_key.is_some()
    }
}

/// Whether it is one of the processors for which UCX turns that on.
fn gains_by_relaxed_ordering() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        const ZEN: u8 = 0x17;
        let cpu = raw_cpuid::CpuId::new();
        cpu.get_vendor_info().is_some_and(|it| it.as_str() == "AuthenticAMD")
            && cpu.get_feature_info().is_some_and(|it| it.family_id() >= ZEN)
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        const FUJITSU: &str = "0x0000000046";
        std::fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1")
            .is_ok_and(|id| id.starts_with(FUJITSU))
    }
}

fn number_or_auto<T>(values: Values, setting: &Setting, most: T) -> Result<Option<T>>
where
    T: TryFrom<i128> + PartialOrd + Default + std::fmt::Display,
{
    if values.choice(setting, &[("auto", ()), ("", ())]).is_ok() {
        return Ok(None);
    }
    let valid = format!("from 0 to {most}, or auto");
    values.number(setting, T::default()..=most, &valid).map(Some)
}
