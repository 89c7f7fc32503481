//! The MCA parameters. The transports declare their own.

use ferry_ffi::{Parameter, say_once, world_rank};
use ferry_transport::api::{Setting, Values};
use ferry_transport::{Result, registry};
use std::sync::LazyLock;

ferry_transport::settings! {
    PRIORITY: c"priority" = c"200",
        c"Open MPI gives a window to the component with the highest priority. Its own have up to \
          101; a negative number turns ferry off";
    ALLOC_MEM: c"alloc_mem" = c"1",
        c"1: in a program that can make created or dynamic windows, MPI_Alloc_mem gives shared \
          memory, and a host's ranks reach windows on that by loads and stores. 0: neither";
    GPU: c"gpu" = c"1",
        c"1: once the process has loaded CUDA or HIP, ask it about every buffer. 0: take all memory for \
          the host's, which is faster and crashes on GPU memory";
    CHECKS: c"checks" = c"auto",
        c"auto: a mistake with an evident meaning gives one warning for each kind, and is carried out, \
          if Open MPI's own components all do that or the error would end the job. lenient: it always \
          is. strict: every mistake is an error. races: as strict, and races between one-sided \
          operations, buffers and windows are reported";
    RACES_FATAL: c"races_fatal" = c"0",
        c"1: the first race that osc_ferry_checks=races finds ends the job";
    RACES_EXIT_CODE: c"races_exit_code" = c"66",
        c"The exit status of a job with a reported race, if it would otherwise succeed. 0: it succeeds";
    RACES_SUPPRESSIONS: c"races_suppressions" = c"",
        c"A file of races that are not to be reported, with lines such as race:FUNCTION or race:FILE";
    RACES_MEMORY: c"races_memory" = c"512",
        c"How many MiB each rank may spend on finding races. Past that, it says what goes unchecked";
    VERBOSE: c"verbose" = c"0",
        c"0: print only fatal errors. 1: also print each kind of path that the first two ranks get and \
          why, every error, and whom a wait of ten seconds is for. 2 or more: every rank's path to each \
          peer of each window";
    PROFILE: c"profile" = c"0",
        c"1: when MPI finalizes, report which lines of the program have waited, for whom, and what would \
          have been faster";
    PROFILE_TIMELINE: c"profile_timeline" = c"",
        c"A file for a timeline of all ranks' waits, which Perfetto opens. It turns the profile on";
    STATS: c"stats" = c"0",
        c"1: turns the profile on, and has each rank print its own operations and bytes by path too";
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
    Auto,
    Lenient,
    Strict,
    Races,
}

impl Checks {
    pub fn is_strict(self) -> bool {
        matches!(self, Self::Strict | Self::Races)
    }
}

pub struct Settings {
    pub transports: registry::Config,
    pub alloc_mem: bool,
    pub gpu: bool,
    pub checks: Checks,
    pub races_fatal: bool,
    pub races_exit_code: u8,
    pub races_suppressions: String,
    /// In bytes.
    pub races_memory: usize,
    pub verbosity: Verbosity,
    pub profile: ProfileSettings,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verbosity {
    Quiet,
    Brief,
    Full,
}

#[derive(Clone, Default)]
pub struct ProfileSettings {
    /// Never together with the race finder, which would be all that it measures.
    pub is_on: bool,
    pub timeline: Option<String>,
    /// Whether each rank prints its own counts.
    pub stats: bool,
}

impl ProfileSettings {
    pub fn read() -> Result<Self> {
        let (values, timeline) = (Values(value), value(&PROFILE_TIMELINE));
        let timeline = Some(timeline.trim().to_owned()).filter(|it| !it.is_empty());
        let (is_asked_for, stats) =
            (values.flag(&PROFILE)? || timeline.is_some(), values.flag(&STATS)?);
        if is_asked_for && finds_races() && world_rank().is_none_or(|rank| rank == 0) {
            say_once!(
                "warning: there is no profile with osc_ferry_checks=races, which changes every wait"
            );
        }
        Ok(Self { is_on: (is_asked_for || stats) && !finds_races(), timeline, stats })
    }
}

impl Settings {
    pub fn read() -> Result<Self> {
        let values = Values(value);
        values.number(&PRIORITY, i32::MIN..=i32::MAX, "a whole number")?;
        Ok(Self {
            transports: registry::Config::read(values)?,
            alloc_mem: values.flag(&ALLOC_MEM)?,
            gpu: values.flag(&GPU)?,
            checks: values.choice(
                &CHECKS,
                &[
                    ("auto", Checks::Auto),
                    ("lenient", Checks::Lenient),
                    ("strict", Checks::Strict),
                    ("normal", Checks::Strict),
                    ("races", Checks::Races),
                ],
            )?,
            races_fatal: values.flag(&RACES_FATAL)?,
            races_exit_code: values.number(&RACES_EXIT_CODE, 0..=u8::MAX, "from 0 to 255")?,
            races_suppressions: value(&RACES_SUPPRESSIONS).trim().into(),
            races_memory: values.number(&RACES_MEMORY, 1..=1_usize << 24, "1 to 16777216 (MiB)")?
                << 20,
            verbosity: match values.verbosity(&VERBOSE)? {
                0 => Verbosity::Quiet,
                1 => Verbosity::Brief,
                _ => Verbosity::Full,
            },
            profile: ProfileSettings::read()?,
        })
    }

    /// Says so if the user has set a parameter of the race finder's, and not turned that on.
    pub fn warn_of_idle_parameters(&self) {
        let is_set = |it: &&Setting| value(it).trim().as_bytes() != it.default.to_bytes();
        let mut set = [&RACES_FATAL, &RACES_EXIT_CODE, &RACES_SUPPRESSIONS, &RACES_MEMORY]
            .into_iter()
            .filter(is_set);
        if let Some(Setting { name, .. }) = set.next().filter(|_| self.checks != Checks::Races) {
            let name = name.to_string_lossy();
            say_once!(
                "warning: osc_ferry_{name} is set, but no race is looked for without osc_ferry_checks=races"
            );
        }
    }

    /// Whether ranks must answer each other's questions about every window.
    pub fn is_observed(&self) -> bool {
        self.is_verbose() || self.profile.is_on || self.checks == Checks::Races
    }

    pub fn is_verbose(&self) -> bool {
        self.verbosity != Verbosity::Quiet
    }
}

/// A bad value is reported with the first window.
pub fn is_verbose() -> bool {
    Values(value).verbosity(&VERBOSE).is_ok_and(|it| it > 0)
}

/// Likewise.
pub fn finds_races() -> bool {
    Values(value).choice(&CHECKS, &[("races", true)]).unwrap_or(false)
}

/// A bad value wins the window, so that creating it reports the mistake.
pub fn priority() -> i32 {
    Values(value).number(&PRIORITY, i32::MIN..=i32::MAX, "").unwrap_or(i32::MAX)
}
