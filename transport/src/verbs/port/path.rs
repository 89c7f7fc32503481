//! What packets say of their class and their partition, whichever manager has found the route.
//!
//! The defaults are UCX's, since a cluster's switches are set up for those.

use crate::verbs::config::Config;
use crate::verbs::library::abi::*;

/// DSCP 26 with ECN, which lossless RoCE networks keep for RDMA.
const LOSSLESS_CLASS: u8 = 106;
const FULL_MEMBER: u16 = 0x8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathPolicy {
    pub traffic_class: u8,
    /// `None` leaves it to the route.
    pub service_level: Option<u8>,
    pub partition_index: u16,
}

impl PathPolicy {
    /// `port_class` is the text of the port's `traffic_class` file, and `keys` is its table of
    /// partitions. The error says what the port lacks.
    pub fn new(
        config: &Config,
        gid: &ibv_gid_entry,
        port_class: &str,
        keys: impl Iterator<Item = u16>,
    ) -> Result<Self, String> {
        let own_class = port_class
            .strip_prefix("Global tclass=")
            .and_then(|rest| rest.split_whitespace().next()?.parse().ok());
        let is_roce_v2 = gid.gid_type == IBV_GID_TYPE_ROCE_V2;
        let usual_class = if is_roce_v2 { own_class.unwrap_or(LOSSLESS_CLASS) } else { 0 };
        let wanted = config.partition_key.map(|key| key & !FULL_MEMBER);
        let (mut fitting, full) = (
            keys.zip(0..).filter(|(key, _)| {
                let partition = key & !FULL_MEMBER;
                partition != 0 && wanted.is_none_or(|wanted| wanted == partition)
            }),
            |(key, _): &(u16, u16)| key & FULL_MEMBER != 0,
        );
        let first = fitting.next().ok_or_else(|| match wanted {
            Some(partition) => format!("is not in partition {partition:#x}"),
            None => "is in no partition".into(),
        })?;
        Ok(Self {
            traffic_class: config.traffic_class.unwrap_or(usual_class),
            service_level: config.service_level,
            partition_index: [first].into_iter().chain(fitting).find(full).unwrap_or(first).1,
        })
    }

    pub fn apply(&self, path: &mut ibv_qp_attr) {
        path.ah_attr.grh.traffic_class = self.traffic_class;
        path.ah_attr.sl = self.service_level.unwrap_or(path.ah_attr.sl);
        path.pkey_index = self.partition_index;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_class_is_the_users_or_the_ports_or_the_lossless_one() {
        let class = |traffic_class, gid_type, file| {
            let config = Config { traffic_class, ..Config::default() };
            let gid = ibv_gid_entry { gid_type, ..zeroed() };
            PathPolicy::new(&config, &gid, file, [0xffff].into_iter()).unwrap().traffic_class
        };
        assert_eq!(class(None, IBV_GID_TYPE_ROCE_V2, ""), 106);
        assert_eq!(class(None, IBV_GID_TYPE_ROCE_V2, "Global tclass=162\n"), 162);
        assert_eq!(class(Some(0), IBV_GID_TYPE_ROCE_V2, "Global tclass=162\n"), 0);
        assert_eq!([0, 1].map(|gid_type| class(None, gid_type, "")), [0, 0]);
    }

    #[test]
    fn the_partition_is_the_first_with_full_membership_that_fits() {
        let index = |partition_key, keys: &[u16]| {
            let config = Config { partition_key, ..Config::default() };
            let policy = PathPolicy::new(&config, &zeroed(), "", keys.iter().copied());
            policy.map(|policy| policy.partition_index)
        };
        let keys = [0x7fff, 0x8000, 0x8012, 0x0034, 0x8034, 0x0056];
        assert_eq!(index(None, &keys), Ok(2));
        assert_eq!([0x34, 0x8034, 0x56].map(|it| index(Some(it), &keys)), [Ok(4), Ok(4), Ok(5)]);
        assert_eq!(index(None, &keys[..2]), Ok(0));
        assert_eq!(index(Some(0x99), &keys), Err("is not in partition 0x99".into()));
        assert_eq!(index(None, &[0]), Err("is in no partition".into()));
    }
}
