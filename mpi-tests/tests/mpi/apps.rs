//! Unchanged applications, and the examples in the manual.

use crate::host::{Host, in_project, output_of};
use crate::job::{Job, Outcome};
use libtest_mimic::Trial;
use std::process::Command;

pub fn trials(host: Host) -> Vec<Trial> {
    trials![host; nwchem, coarrays, mpi4py_example, c_example]
}

fn run_on_ferry(job: Job) -> Outcome {
    let outcome = job.prebuilt().mca("osc_ferry_verbose", "1").run();
    outcome.expect_success().expect_stderr("rank 0 to rank 1: ");
    outcome
}

fn nwchem(host: Host) {
    let job = Job::new(host, 2, "nwchem.openmpi").arg(in_project("mpi-tests/apps/h2o_dft.nw"));
    let outcome = run_on_ferry(job.env("NWCHEM_BASIS_LIBRARY", "/usr/share/nwchem/libraries/"));
    let energy =
        outcome.stdout.lines().find_map(|line| line.trim().strip_prefix("Total DFT energy ="));
    let energy: f64 = energy.and_then(|energy| energy.trim().parse().ok()).unwrap_or_default();
    outcome.expect((energy + 76.42036914).abs() < 1e-8, "an energy of -76.42036914");
}

fn coarrays(host: Host) {
    let source = in_project("mpi-tests/apps/caf_heat.f90");
    let program = host.scratch(&source);
    let mut compiler = Command::new(Host::V4.tool("mpif90"));
    output_of(
        compiler
            .args(["-fcoarray=lib", "-O2"])
            .arg(source)
            .arg("-lcaf_openmpi")
            .arg("-o")
            .arg(&program),
    );
    run_on_ferry(Job::new(host, 2, program)).expect_stdout(" 9410.38270327 bad=0");
}

fn expect_tickets(job: Job) {
    run_on_ferry(job)
        .expect_stdout("drew ticket 0 (ferry: shm)")
        .expect_stdout("drew ticket 1 (ferry: shm)");
}

fn mpi4py_example(host: Host) {
    expect_tickets(
        Job::new(host, 2, "/usr/bin/python3").arg(in_project("docs/examples/counter.py")),
    );
}

fn c_example(host: Host) {
    expect_tickets(Job::new(host, 2, host.compile(&in_project("docs/examples/counter.c"))));
}
