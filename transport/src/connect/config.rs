//! The settings of listeners and connections.

use super::interfaces::Selection;
use crate::Result;
use crate::api::Values;
use std::ops::RangeInclusive;
use std::time::Duration;

crate::settings! {
    TCP_IF_INCLUDE: c"tcp_if_include" = c"",
        c"Use only these network interfaces: a comma-separated list of names and subnets, such as \
          eth0,10.1.0.0/16. It cannot be set together with osc_ferry_tcp_if_exclude";
    TCP_IF_EXCLUDE: c"tcp_if_exclude" = c"",
        c"Use all network interfaces but these: a comma-separated list of names and subnets";
    TCP_PORT_MIN: c"tcp_port_min" = c"0",
        c"The first port to listen on. 0: any free port";
    TCP_PORT_RANGE: c"tcp_port_range" = c"65535",
        c"How many ports to try, from osc_ferry_tcp_port_min. Each rank on a host needs one";
    TIMEOUT: c"timeout" = c"60",
        c"After how many seconds without an answer from its host a rank counts as lost. A rank that \
          is only busy or stopped never does";
}

#[derive(Clone, Debug)]
pub struct Config {
    pub selection: Selection,
    /// Port zero is any.
    pub ports: RangeInclusive<u16>,
    /// How long a peer's host may stay silent.
    pub timeout: Duration,
}

impl Config {
    pub fn read(values: Values) -> Result<Self> {
        let list =
            "a comma-separated list of interface names and subnets, such as eth0,10.1.0.0/16";
        let only = values.optional(&TCP_IF_INCLUDE, list)?;
        let except = values.optional(&TCP_IF_EXCLUDE, list)?;
        let valid = "empty if osc_ferry_tcp_if_include is set";
        values.parse(&TCP_IF_EXCLUDE, valid, |text| {
            (only.is_none() || text.is_empty()).then_some(())
        })?;
        let first = values.number(&TCP_PORT_MIN, 0..=u16::MAX, "from 0 to 65535")?;
        let count = values.number(&TCP_PORT_RANGE, 1..=u16::MAX, "from 1 to 65535")?;
        let seconds = values.number(&TIMEOUT, 1..=86_400, "from 1 to 86400 seconds")?;
        Ok(Self {
            selection: only.map_or(Selection::Except(except.unwrap_or_default()), Selection::Only),
            ports: first..=if first == 0 { 0 } else { first.saturating_add(count - 1) },
            timeout: Duration::from_secs(seconds),
        })
    }
}
