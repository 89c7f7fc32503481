//! The settings of verbs.

use crate::Result;
use crate::api::Values;

crate::settings! {
    DEVICE: c"verbs_device" = c"",
        c"The RDMA device to use, such as mlx5_0, or mlx5_0:2 for one of its ports. By default, the \
          first of the fastest active ports";
    GID_INDEX: c"verbs_gid_index" = c"",
        c"The port's GID to use. By default, a RoCE v2 one for IPv4 or else IPv6, or else the first";
    RDMA_CM: c"verbs_rdma_cm" = c"1",
        c"1: connect queue pairs by rdma_cm, and over a socket where that fails. 0: always over a socket";
    DEVICE_MEMORY_RETRIES: c"device_memory_retries" = c"0",
        c"How often to try again, 10 ms apart, when the RDMA device's own memory is full, before host \
          memory is used";
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Such as `mlx5_0`, or `mlx5_0:2` for one of its ports.
    pub device: Option<String>,
    pub gid_index: Option<u8>,
    pub avoids_rdma_cm: bool,
    pub device_memory_retries: u32,
}

impl Config {
    pub fn read(values: Values) -> Result<Self> {
        Ok(Self {
            device: values.optional(&DEVICE, "a name")?,
            gid_index: values.optional(&GID_INDEX, "from 0 to 255")?,
            avoids_rdma_cm: !values.flag(&RDMA_CM)?,
            device_memory_retries: values.number(
                &DEVICE_MEMORY_RETRIES,
                0..=100_000,
                "from 0 to 100000",
            )?,
        })
    }

    /// Whether the user has asked for a particular device or GID.
    pub fn is_specific(&self) -> bool {
        self.device.is_some() || self.gid_index.is_some()
    }
}
