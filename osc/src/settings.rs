//! The MCA parameters.

use ferry_ffi::{Error, Parameter, Result, error};
use ferry_transport::net::{Config, Selection};
use ferry_transport::verbs::Choice;
use std::ffi::CStr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

static PRIORITY: Parameter = Parameter::new(
    c"priority",
    c"200",
    c"Open MPI gives a window to the component with the highest priority. Its own have up to \
      101; a negative number turns ferry off",
);
static TRANSPORTS: Parameter = Parameter::new(
    c"transports",
    c"shm,verbs,tcp",
    c"The transports that ferry may use: a comma-separated list out of shm,verbs,tcp",
);
static SINGLE_COPY: Parameter = Parameter::new(
    c"single_copy",
    c"1",
    c"1: where the kernel allows it, copy straight to and from the private memory of another \
      rank on the same host. 0: never",
);
static CHECKS: Parameter = Parameter::new(
    c"checks",
    c"normal",
    c"normal: a mistake in the program is an error. lenient: those with an evident meaning give one \
      warning for each kind, and are carried out. An access out of range is always an error",
);
static VERBOSE: Parameter = Parameter::new(
    c"verbose",
    c"0",
    c"0: print only fatal errors. 1 or more: also print which route each peer of a window got and \
      why, and every error",
);
static STATS: Parameter = Parameter::new(
    c"stats",
    c"0",
    c"1: when MPI finalizes, each rank prints its operations and bytes by route, and what would \
      have been faster. Counting slows the fastest operations",
);

static TCP_IF_INCLUDE: Parameter = Parameter::new(
    c"tcp_if_include",
    c"",
    c"Use only these network interfaces: a comma-separated list of names and subnets, such as \
      eth0,10.1.0.0/16. It cannot be set together with osc_ferry_tcp_if_exclude",
);
static TCP_IF_EXCLUDE: Parameter = Parameter::new(
    c"tcp_if_exclude",
    c"",
    c"Use all network interfaces but these: a comma-separated list of names and subnets",
);
static TCP_PORT_MIN: Parameter =
    Parameter::new(c"tcp_port_min", c"0", c"The first port to listen on. 0: any free port");
static TCP_PORT_RANGE: Parameter = Parameter::new(
    c"tcp_port_range",
    c"65535",
    c"How many ports to try, from osc_ferry_tcp_port_min. Each rank on a host needs one",
);
static TIMEOUT: Parameter = Parameter::new(
    c"timeout",
    c"60",
    c"After how many seconds without an answer from its host a rank counts as lost. A rank that \
      is only busy or stopped never does",
);

static VERBS_DEVICE: Parameter = Parameter::new(
    c"verbs_device",
    c"",
    c"The RDMA device to use, such as mlx5_0, or mlx5_0:2 for one of its ports. By default, the \
      first of the fastest active ports",
);
static VERBS_GID_INDEX: Parameter = Parameter::new(
    c"verbs_gid_index",
    c"",
    c"The port's GID to use. By default, a RoCE v2 one for IPv4 or else IPv6, or else the first",
);
static VERBS_RDMA_CM: Parameter = Parameter::new(
    c"verbs_rdma_cm",
    c"1",
    c"1: connect queue pairs by rdma_cm, and over a socket where that fails. 0: always over a socket",
);
static DEVICE_MEMORY_RETRIES: Parameter = Parameter::new(
    c"device_memory_retries",
    c"0",
    c"How often to try again, 10 ms apart, when the RDMA device's own memory is full, before host \
      memory is used",
);

pub static PARAMETERS: &[&Parameter] = &[
    &PRIORITY,
    &TRANSPORTS,
    &SINGLE_COPY,
    &CHECKS,
    &VERBOSE,
    &STATS,
    &TCP_IF_INCLUDE,
    &TCP_IF_EXCLUDE,
    &TCP_PORT_MIN,
    &TCP_PORT_RANGE,
    &TIMEOUT,
    &VERBS_DEVICE,
    &VERBS_GID_INDEX,
    &VERBS_RDMA_CM,
    &DEVICE_MEMORY_RETRIES,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Shm,
    Verbs,
    Tcp,
}

/// A set of transports, as one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transports(pub u32);

impl Transports {
    pub fn with(self, transport: Transport) -> Self {
        Self(self.0 | 1 << transport as u32)
    }

    pub fn has(self, transport: Transport) -> bool {
        self.with(transport) == self
    }

    pub fn names(self) -> &'static CStr {
        [c"", c"shm", c"verbs", c"shm,verbs", c"tcp", c"shm,tcp", c"verbs,tcp", c"shm,verbs,tcp"]
            [self.0 as usize]
    }

    /// The first of them, in the order shm, tcp, verbs.
    pub fn simplest(self) -> Self {
        let first =
            [Transport::Shm, Transport::Tcp].into_iter().find(|&transport| self.has(transport));
        Self::default().with(first.unwrap_or(Transport::Verbs))
    }

    fn parse(list: &str) -> Option<Self> {
        list.split(',').try_fold(Self::default(), |set, name| match name.trim() {
            "shm" => Some(set.with(Transport::Shm)),
            "verbs" => Some(set.with(Transport::Verbs)),
            "tcp" => Some(set.with(Transport::Tcp)),
            _ => None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checks {
    Normal,
    Lenient,
}

pub struct Settings {
    pub transports: Transports,
    pub single_copy: bool,
    pub checks: Checks,
    pub verbose: bool,
    pub stats: bool,
    pub network: Config,
    pub device: Choice,
    pub device_memory_retries: u32,
}

impl Settings {
    pub fn read() -> Result<Self> {
        number(&PRIORITY, i32::MIN..=i32::MAX, "a whole number")?;
        let transports = Transports::parse(&TRANSPORTS.value())
            .ok_or_else(|| invalid(&TRANSPORTS, "a comma-separated list out of shm,verbs,tcp"))?;
        let gid_index =
            given(&VERBS_GID_INDEX).map(|_| number(&VERBS_GID_INDEX, 0..=u8::MAX, "from 0 to 255"));
        Ok(Self {
            transports,
            device: Choice { device: given(&VERBS_DEVICE), gid_index: gid_index.transpose()? },
            device_memory_retries: number(&DEVICE_MEMORY_RETRIES, 0..=100_000, "from 0 to 100000")?,
            single_copy: number(&SINGLE_COPY, 0..=1, "0 or 1")? == 1,
            checks: match CHECKS.value().trim() {
                "normal" => Checks::Normal,
                "lenient" => Checks::Lenient,
                _ => return Err(invalid(&CHECKS, "normal or lenient")),
            },
            verbose: number(&VERBOSE, 0..=u32::MAX, "0 (quiet), or 1 or more")? > 0,
            stats: number(&STATS, 0..=1, "0 or 1")? == 1,
            network: Config {
                selection: interfaces()?,
                ports: ports()?,
                allows_tcp: transports.has(Transport::Tcp),
                allows_rdma_cm: number(&VERBS_RDMA_CM, 0..=1, "0 or 1")? == 1,
                timeout: Duration::from_secs(number(
                    &TIMEOUT,
                    1..=86_400,
                    "from 1 to 86400 seconds",
                )?),
            },
        })
    }
}

fn given(parameter: &Parameter) -> Option<String> {
    Some(parameter.value().trim().to_owned()).filter(|value| !value.is_empty())
}

fn interfaces() -> Result<Selection> {
    let filter = |parameter: &Parameter| {
        let valid =
            "a comma-separated list of interface names and subnets, such as eth0,10.1.0.0/16";
        given(parameter).map(|list| list.parse().map_err(|_| invalid(parameter, valid))).transpose()
    };
    match (filter(&TCP_IF_INCLUDE)?, filter(&TCP_IF_EXCLUDE)?) {
        (Some(_), Some(_)) => {
            Err(invalid(&TCP_IF_EXCLUDE, "empty if osc_ferry_tcp_if_include is set"))
        }
        (Some(only), None) => Ok(Selection::Only(only)),
        (None, except) => Ok(Selection::Except(except.unwrap_or_default())),
    }
}

fn ports() -> Result<RangeInclusive<u16>> {
    let first = number(&TCP_PORT_MIN, 0..=u16::MAX, "from 0 to 65535")?;
    let count = number(&TCP_PORT_RANGE, 1..=u16::MAX, "from 1 to 65535")?;
    Ok(first..=if first == 0 { 0 } else { first.saturating_add(count - 1) })
}

/// A bad value wins the window, so that creating it reports the mistake.
pub fn priority() -> i32 {
    PRIORITY.value().trim().parse().unwrap_or(i32::MAX)
}

fn number<T: FromStr + PartialOrd>(
    parameter: &Parameter,
    range: RangeInclusive<T>,
    valid: &str,
) -> Result<T> {
    let value = parameter.value().trim().parse().ok();
    value.filter(|value| range.contains(value)).ok_or_else(|| invalid(parameter, valid))
}

fn invalid(parameter: &Parameter, valid: &str) -> Error {
    let (name, value) = (parameter.name.to_string_lossy(), parameter.value());
    error!(Arg, "osc_ferry_{name} is \"{value}\"; it must be {valid}")
}
