//! An `mpirun`, and the Open MPI that it belongs to.

use crate::report::{RANKS, Report};
use crate::{Result, rank};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

const TIMEOUT_SECONDS: &str = "60";

pub struct Launcher {
    pub mpirun: PathBuf,
    pub version: String,
    arguments: Vec<OsString>,
    ompi_info: PathBuf,
    /// The folder of `libmpi`.
    libraries: String,
}

impl Launcher {
    pub fn find(name: &Path, arguments: &[OsString]) -> Result<Self> {
        let mpirun = locate(name)
            .ok_or_else(|| format!("cannot find {}; name an Open MPI's mpirun", name.display()))?;
        let version = open_mpi_version(&mpirun)?;
        let ompi_info = [&mpirun.canonicalize()?, &mpirun]
            .map(|mpirun| mpirun.with_file_name("ompi_info"))
            .into_iter()
            .find(|tool| tool.is_file())
            .ok_or_else(|| format!("there is no ompi_info beside {}", mpirun.display()))?;
        let libraries = ask(&ompi_info, &["--path", "libdir"], "path:libdir:")?;
        Ok(Self { mpirun, version, arguments: arguments.into(), ompi_info, libraries })
    }

    /// The value that the environment and Open MPI's files give to an MCA parameter.
    pub fn parameter(&self, framework: &str, name: &str) -> Result<String> {
        let key = format!("mca:{framework}:base:param:{name}:value:");
        ask(&self.ompi_info, &["--param", framework, "all", "--level", "9"], &key)
    }

    pub fn loads_plugins(&self) -> Result<bool> {
        Ok(ask(&self.ompi_info, &["--config"], "option:dlopen:")? != "no")
    }

    /// Runs [`rank::run`] on each rank.
    pub fn run_ranks(&self, options: &[&str]) -> Result<Report> {
        let timeout = env::var_os("MPIEXEC_TIMEOUT").unwrap_or(TIMEOUT_SECONDS.into());
        let mut job = Command::new(&self.mpirun);
        job.env("MPIEXEC_TIMEOUT", timeout)
            .env("OMPI_MCA_mca_base_component_show_load_errors", "1")
            .args(["--allow-run-as-root", "--oversubscribe", "-n", &RANKS.to_string()])
            .args(&self.arguments)
            .args(options)
            .arg(env::current_exe()?)
            .args([rank::FLAG, &self.libraries]);
        Ok(Report::new(&output_of(&mut job)?))
    }
}

/// Finds a command as a shell would.
fn locate(name: &Path) -> Option<PathBuf> {
    if name.components().count() > 1 {
        return name.is_file().then(|| name.into());
    }
    env::split_paths(&env::var_os("PATH")?).map(|at| at.join(name)).find(|file| file.is_file())
}

fn open_mpi_version(mpirun: &Path) -> Result<String> {
    let banner = output_of(Command::new(mpirun).arg("--version"))?.stdout;
    let banner = String::from_utf8_lossy(&banner);
    // 4.1 gives the second when it is called by another name than mpirun.
    let version = ["(Open MPI) ", "(OpenRTE) "]
        .iter()
        .find_map(|product| banner.split_once(product)?.1.split_whitespace().next());
    Ok(version.ok_or_else(|| format!("{} is not Open MPI's mpirun", mpirun.display()))?.into())
}

/// What follows `key` in the answer of `ompi_info`.
fn ask(ompi_info: &Path, question: &[&str], key: &str) -> Result<String> {
    let answer = output_of(Command::new(ompi_info).arg("--parsable").args(question))?.stdout;
    let answer = String::from_utf8_lossy(&answer);
    let value = answer.lines().find_map(|line| line.strip_prefix(key));
    let value = value.ok_or_else(|| format!("{} does not report {key}", ompi_info.display()))?;
    Ok(value.trim_matches('"').into())
}

fn output_of(command: &mut Command) -> Result<Output> {
    let output = command.output();
    Ok(output
        .map_err(|why| format!("cannot run {}: {why}", command.get_program().to_string_lossy()))?)
}
