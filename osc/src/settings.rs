//! The MCA parameters.

use ferry_ffi::{Error, Parameter, Result, error};
use ferry_transport::net::{Config, Selection};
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
    c"1: where the kernel allows it, copy large puts and gets straight to and from the memory of \
      another rank on the same host. 0: never",
);
static VERBOSE: Parameter = Parameter::new(
    c"verbose",
    c"0",
    c"0: print only fatal errors. 1 or more: also print which route each peer of a window got and \
      why, and every error",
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

pub static PARAMETERS: &[&Parameter] = &[
    &PRIORITY,
    &TRANSPORTS,
    &SINGLE_COPY,
    &VERBOSE,
    &TCP_IF_INCLUDE,
    &TCP_IF_EXCLUDE,
    &TCP_PORT_MIN,
    &TCP_PORT_RANGE,
    &TIMEOUT,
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

    /// Of a set that is in use.
    pub fn names(self) -> &'static CStr {
        match (self.has(Transport::Shm), self.has(Transport::Tcp)) {
            (true, true) => c"shm,tcp",
            (false, true) => c"tcp",
            (_, false) => c"shm",
        }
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

pub struct Settings {
    pub transports: Transports,
    pub single_copy: bool,
    pub verbose: bool,
    pub network: Config,
}

impl Settings {
    pub fn read() -> Result<Self> {
        number(&PRIORITY, i32::MIN..=i32::MAX, "a whole number")?;
        Ok(Self {
            transports: Transports::parse(&TRANSPORTS.value()).ok_or_else(|| {
                invalid(&TRANSPORTS, "a comma-separated list out of shm,verbs,tcp")
            })?,
            single_copy: number(&SINGLE_COPY, 0..=1, "0 or 1")? == 1,
            verbose: number(&VERBOSE, 0..=u32::MAX, "0 (quiet), or 1 or more")? > 0,
            network: Config {
                selection: interfaces()?,
                ports: ports()?,
                timeout: Duration::from_secs(number(
                    &TIMEOUT,
                    1..=86_400,
                    "from 1 to 86400 seconds",
                )?),
            },
        })
    }
}

fn interfaces() -> Result<Selection> {
    let filter = |parameter: &Parameter| {
        let list = Some(parameter.value()).filter(|list| !list.trim().is_empty());
        let valid =
            "a comma-separated list of interface names and subnets, such as eth0,10.1.0.0/16";
        list.map(|list| list.parse().map_err(|_| invalid(parameter, valid))).transpose()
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
