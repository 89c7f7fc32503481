//! The MCA parameters.

use ferry_ffi::{Error, Parameter, Result, error};
use std::ops::RangeInclusive;
use std::str::FromStr;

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

pub static PARAMETERS: &[&Parameter] = &[&PRIORITY, &TRANSPORTS, &SINGLE_COPY, &VERBOSE];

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
        })
    }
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
