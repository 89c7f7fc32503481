//! Unchanged applications, and the examples in the manual.

use crate::host::{Host, in_project, output_of};
use crate::job::{Job, Outcome};
use crate::site::{Rig, Site};
use libtest_mimic::Trial;
use std::process::Command;

pub fn trials(site: Site) -> Vec<Trial> {
    trials![site; nwchem, coarrays, mpi4py_example, c_example]
}

fn run_on_ferry(job: Job) -> Outcome {
    let outcome = job.prebuilt().mca("osc_ferry_verbose", "1").run();
    outcome.expect_success().expect_stderr("rank 0 to rank 1: ");
    outcome
}

fn nwchem(site: Site) {
    let job = Job::new(site, 4, "nwchem.openmpi").arg(in_project("mpi-tests/apps/h2o_dft.nw"));
    let outcome = run_on_ferry(job.env("NWCHEM_BASIS_LIBRARY", "/usr/share/nwchem/libraries/"));
    let energy =
        outcome.stdout.lines().find_map(|line| line.trim().strip_prefix("Total DFT energy ="));
    let energy: f64 = energy.and_then(|energy| energy.trim().parse().ok()).unwrap_or_default();
    outcome.expect((energy + 76.42036914).abs() < 1e-8, "an energy of -76.42036914");
}

fn coarrays(site: Site) {
    let source = in_project("mpi-tests/apps/caf_heat.f90");
    let program = site.host.scratch(&source);
    let mut compiler = Command::new(Host::V4.tool("mpif90"));
    output_of(
        compiler
            .args(["-fcoarray=lib", "-O2"])
            .arg(source)
            .arg("-lcaf_openmpi")
            .arg("-o")
            .arg(&program),
    );
    for (images, result) in [(2, " 9410.38270327 bad=0"), (4, " 31367.94234423 bad=0")] {
        run_on_ferry(Job::new(site, images, &program)).expect_stdout(result);
    }
}

fn expect_tickets(site: Site, job: Job) {
    let (outcome, transport) =
        (run_on_ferry(job), if site.rig == Rig::OneHost { "shm" } else { "tcp" });
    (0..2).for_each(|ticket| {
        _ = outcome.expect_stdout(&format!("drew ticket {ticket} (ferry: {transport})"))
    });
}

fn mpi4py_example(site: Site) {
    expect_tickets(
        site,
        Job::new(site, 2, "/usr/bin/python3").arg(in_project("docs/examples/counter.py")),
    );
}

fn c_example(site: Site) {
    expect_tickets(
        site,
        Job::new(site, 2, site.host.compile(&in_project("docs/examples/counter.c"))),
    );
}
