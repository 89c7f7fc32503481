//! Says whether an `mpirun` uses ferry, and which transports work, by running two-rank jobs of itself.

mod launcher;
mod mpi;
mod rank;
mod report;

use launcher::Launcher;
use report::Report;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const TRANSPORTS: [&str; 3] = ["shm", "verbs", "tcp"];

const USAGE: &str = "\
usage: ferry-info [MPIRUN [ARGUMENT...]]

Runs two-rank jobs to find out whether MPIRUN (by default, mpirun) uses ferry, which transports
work, and why the others do not. The arguments go to MPIRUN, for example --host one,two.

Exits with 0 if ferry serves windows, 1 if it does not, and 2 if there is no way to tell.";

fn main() -> ExitCode {
    run(&std::env::args_os().skip(1).collect::<Vec<_>>()).unwrap_or_else(|why| {
        eprintln!("ferry-info: {why}");
        ExitCode::from(2)
    })
}

fn run(arguments: &[OsString]) -> Result<ExitCode> {
    match arguments {
        [flag] if flag == "--help" || flag == "-h" => println!("{USAGE}"),
        [flag] if flag == "--version" => println!("ferry-info {}", env!("CARGO_PKG_VERSION")),
        [flag, libraries] if flag == rank::FLAG => rank::run(libraries.as_ref())?,
        [flag, ..] if flag.as_encoded_bytes().starts_with(b"-") => {
            return Err(format!("unexpected {}\n{USAGE}", flag.display()).into());
        }
        [mpirun, rest @ ..] => return examine(&Launcher::find(mpirun.as_ref(), rest)?),
        [] => return examine(&Launcher::find("mpirun".as_ref(), &[])?),
    }
    Ok(ExitCode::SUCCESS)
}

fn examine(launcher: &Launcher) -> Result<ExitCode> {
    row("Open MPI", &format!("{}, {}", launcher.version, launcher.mpirun.display()))?;
    let plain = launcher.run_ranks(&[])?;
    let plugins = plain.plugins()?;
    if plugins.is_empty() {
        row("ferry", &format!("is not loaded\n{}", why_not_loaded(launcher)?))?;
        return Ok(ExitCode::FAILURE);
    }
    row("ferry", &format!("is loaded from {}", plugins.join("\nand from ")))?;
    match plain.transports() {
        Ok(transports) => row("windows", &format!("are served by ferry, over {transports}"))?,
        Err(why) => row("windows", &format!("are not served by ferry: {why}"))?,
    }
    for transport in TRANSPORTS {
        let report = launcher.run_ranks(&["--mca", "osc_ferry_transports", transport])?;
        row(transport, &verdict(transport, &report))?;
    }
    Ok(if plain.transports().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn why_not_loaded(launcher: &Launcher) -> Result<String> {
    let folders = launcher.parameter("mca", "mca_base_component_path")?;
    let mut why = format!("Every host needs mca_osc_ferry.so in one of {folders}");
    let selection = launcher.parameter("osc", "osc")?;
    if !selection.is_empty() {
        why += &format!("\nThe parameter osc must allow ferry. It is {selection}");
    }
    Ok(why)
}

fn verdict(transport: &str, report: &Report) -> String {
    match report.transports() {
        Ok(used) if used == transport => "works".into(),
        Ok(used) => format!("was not tested: ferry used {used}"),
        Err(why) => format!("does not work: {why}"),
    }
}

fn row(subject: &str, text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{subject:10}{}", text.replace('\n', &format!("\n{:10}", "")))
}
