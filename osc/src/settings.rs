//! The MCA parameters. The transports declare their own.

use ferry_ffi::Parameter;
use ferry_transport::api::{Setting, Values};
use ferry_transport::{Result, registry};
use std::sync::LazyLock;

ferry_transport::settings! {
    PRIORITY: c"priority" = c"200",
        c"Open MPI gives a window to the component with the highest priority. Its own have up to \
          101; a negative number turns ferry off";
    SINGLE_COPY: c"single_copy" = c"1",
        c"1: where the kernel allows it, copy straight to and from the private memory of another \
          rank on the same host. 0: never";
    ALLOC_MEM: c"alloc_mem" = c"1",
        c"1: MPI_Alloc_mem gives shared memory, and the ranks of a host reach created and dynamic \
          windows on shared memory by loads and stores. 0: neither";
    CHECKS: c"checks" = c"normal",
        c"normal: a mistake in the program is an error. lenient: those with an evident meaning give one \
          warning for each kind, and are carried out. An access out of range is always an error";
    VERBOSE: c"verbose" = c"0",
        c"0: print only fatal errors. 1 or more: also print which path each peer of a window got and \
          why, and every error";
    STATS: c"stats" = c"0",
        c"1: when MPI finalizes, each rank prints its operations and bytes by path, and what would \
          have been faster. Counting slows the fastest operations";
}

pub static PARAMETERS: LazyLock<Vec<Parameter>> = LazyLock::new(|| {
    let all = SETTINGS.iter().copied().chain(registry::settings());
    all.map(|setting| Parameter::new(setting.name, setting.default, setting.help)).collect()
});

fn value(setting: &Setting) -> String {
    let parameter = PARAMETERS.iter().find(|parameter| parameter.name == setting.name);
    parameter.expect("every setting is listed").value()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checks {
    Normal,
    Lenient,
}

pub struct Settings {
    pub transports: registry::Config,
    pub single_copy: bool,
    pub alloc_mem: bool,
    pub checks: Checks,
    pub verbose: bool,
    pub stats: bool,
}

impl Settings {
    pub fn read() -> Result<Self> {
        let values = Values(value);
        values.number(&PRIORITY, i32::MIN..=i32::MAX, "a whole number")?;
        Ok(Self {
            transports: registry::Config::read(values)?,
            single_copy: values.flag(&SINGLE_COPY)?,
            alloc_mem: values.flag(&ALLOC_MEM)?,
            checks: values.parse(&CHECKS, "normal or lenient", |name| match name {
                "normal" => Some(Checks::Normal),
                "lenient" => Some(Checks::Lenient),
                _ => None,
            })?,
            verbose: values.number(&VERBOSE, 0..=u32::MAX, "0 (quiet), or 1 or more")? > 0,
            stats: values.flag(&STATS)?,
        })
    }
}

/// A bad value wins the window, so that creating it reports the mistake.
pub fn priority() -> i32 {
    value(&PRIORITY).trim().parse().unwrap_or(i32::MAX)
}
