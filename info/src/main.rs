//! Says whether an `mpirun` uses ferry, and which transports work, by running two-rank jobs of itself.

mod launcher;
mod mpi;
mod rank;
mod report;

use launcher::Launcher;
use report::Report;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const TRANSPORTS: [&str; 4] = ["shm", "verbs", "ofi", "tcp"];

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
            return Err(format!("unexpected {}\n{USAGE}", flag.to_string_lossy()).into());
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
        row("ferry", &format!("is not loaded: {}", why_not_loaded(launcher, &plain)?))?;
        return Ok(ExitCode::FAILURE);
    }
    row("ferry", &format!("is loaded from {}", plugins.join("\nand from ")))?;
    match plain.transports() {
        Ok(transports) => row("windows", &format!("are served by ferry, over {transports}"))?,
        Err(why) => row("windows", &format!("are not served by ferry: {why}"))?,
    }
    for transport in TRANSPORTS {
        let report = launcher.run_ranks(&["--mca", "osc_ferry_transports", transport])?;
        row(transport, &verdict(transport, &report, &plain.hosts_without_rdma()))?;
    }
    let explained = launcher.run_ranks(&["--mca", "osc_ferry_verbose", "1"])?;
    row(
        "xpmem",
        &explained.xpmem().map_or_else(|why| format!("is not used: {why}"), |()| "works".into()),
    )?;
    Ok(if plain.transports().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn why_not_loaded(launcher: &Launcher, report: &Report) -> Result<String> {
    if let Some(error) = report.load_error() {
        return Ok(error.into());
    }
    if !launcher.loads_plugins()? {
        return Ok("this Open MPI was built with --disable-dlopen, and loads no plugin".into());
    }
    let selection = launcher.parameter("osc", "osc")?;
    if rules_out_ferry(&selection) {
        return Ok(format!("the parameter osc is {selection}"));
    }
    let folders = launcher.parameter("mca", "mca_base_component_path")?;
    Ok(format!("every host needs mca_osc_ferry.so in one of {folders}, and osc must allow it"))
}

/// `selection` lists the components to use or, after a `^`, those to leave out.
fn rules_out_ferry(selection: &str) -> bool {
    let names_ferry = selection.trim_start_matches('^').split(',').any(|name| name == "ferry");
    !selection.is_empty() && names_ferry == selection.starts_with('^')
}

fn verdict(transport: &str, report: &Report, without_rdma: &BTreeSet<&str>) -> String {
    match report.transports() {
        Ok(used) if used == transport => "works".into(),
        Ok(used) => format!("was not tested: ferry used {used}"),
        Err(_) if transport == "verbs" && !without_rdma.is_empty() => {
            let hosts = Vec::from_iter(without_rdma.iter().copied()).join(" or ");
            format!("does not work: there is no RDMA device on {hosts}")
        }
        Err(why) => format!("does not work: {}", without_own_parameter(&why)),
    }
}

/// Leaves out of ferry's complaints that `osc_ferry_transports` names one transport only, since
/// this program has set that and not the user.
fn without_own_parameter(why: &str) -> String {
    let cause = |line| match str::split_once(line, "osc_ferry_transports leaves no way") {
        None => line,
        Some((_, rest)) => match rest.split_once(": ") {
            Some((_, cause)) => cause,
            None if rest.ends_with("on another host") => "the ranks are on different hosts",
            None => "it does not join the ranks",
        },
    };
    let mut causes = Vec::from_iter(why.lines().map(cause));
    causes.dedup();
    causes.join("\n")
}

fn row(subject: &str, text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{subject:10}{}", text.replace('\n', &format!("\n{:10}", "")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parameter_that_picks_a_transport_is_not_blamed() {
        let both_ranks = |end| {
            let start = "osc_ferry_transports leaves no way to reach rank";
            without_own_parameter(&format!("{start} 0, on {end}\n{start} 1, on {end}"))
        };
        assert_eq!(both_ranks("another host"), "the ranks are on different hosts");
        assert_eq!(both_ranks("this host: no use: mlx5_0:1 is down"), "no use: mlx5_0:1 is down");
        assert_eq!(without_own_parameter("cannot listen: no"), "cannot listen: no");
    }
}
