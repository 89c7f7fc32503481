//! Unchanged applications, and the examples in the manual.

use crate::job::{Job, Outcome};
use crate::open_mpi::{OpenMpi, in_project};
use crate::races::expect_no_race;
use crate::site::{Rig, Site};
use libtest_mimic::Trial;
use std::path::PathBuf;
use std::sync::LazyLock;

pub fn trials(site: Site) -> Vec<Trial> {
    let mut trials = trials![site; nwchem, coarrays, c_example, mpi4py_example];
    // Two hosts already take these over TCP.
    if site.rig != Rig::Loopback {
        trials.extend(trials![
            site;
            nwchem_direct_strides,
            global_arrays,
            global_arrays_direct_strides,
            rust_example,
            coarray_example
        ]);
    }
    if site.rig == Rig::OneHost && site.open_mpi == OpenMpi::V4 {
        trials.extend(trials![site; applications_have_no_races]);
    }
    trials
}

/// The transport between ranks 0 and 1.
fn transport(site: Site) -> &'static str {
    match site.rig {
        Rig::OneHost => "shm",
        Rig::Loopback | Rig::TwoHosts => "tcp",
        Rig::Ofi => "ofi",
        Rig::Verbs | Rig::SlowVerbs => "verbs",
    }
}

/// These programs keep their windows to themselves, so the proof is ferry's account of its routes.
fn run_on_ferry(site: Site, job: Job) -> Outcome {
    let outcome = job.prebuilt().mca("osc_ferry_verbose", "1").run();
    outcome.expect_success().expect_stderr(&format!("rank 0 to rank 1: {}", transport(site)));
    outcome
}

/// Builds against Debian's Open MPI, as Debian's libraries are.
fn build(compiler: &str, source: &str, options: &str) -> PathBuf {
    OpenMpi::V4.compile_with(compiler, &in_project(source), &format!("-O2 {options}"))
}

fn build_coarrays(source: &str) -> PathBuf {
    build("mpif90", source, "-fcoarray=lib -lcaf_openmpi")
}

/// How ARMCI-MPI, under NWChem and Global Arrays, moves a patch.
#[derive(Clone, Copy)]
enum Strides {
    Default,
    /// As one call with subarray datatypes.
    Direct,
}

fn run_on_armci(site: Site, job: Job, strides: Strides) -> Outcome {
    let Strides::Direct = strides else { return run_on_ferry(site, job) };
    let job = job.env("ARMCI_STRIDED_METHOD", "DIRECT").env("ARMCI_VERBOSE", "1");
    let outcome = run_on_ferry(site, job);
    outcome.expect_stdout("STRIDED_METHOD         = DIRECT");
    outcome
}

fn water(site: Site) -> Job {
    Job::new(site, 4, "nwchem.openmpi")
        .arg(in_project("mpi-tests/apps/h2o_dft.nw"))
        .env("NWCHEM_BASIS_LIBRARY", "/usr/share/nwchem/libraries/")
}

fn expect_energy_of_water(outcome: &Outcome) {
    let energy =
        outcome.stdout.lines().find_map(|line| line.trim().strip_prefix("Total DFT energy ="));
    let energy: f64 = energy.and_then(|energy| energy.trim().parse().ok()).unwrap_or_default();
    outcome.expect((energy + 76.42036914).abs() < 1e-8, "an energy of -76.42036914");
}

fn nwchem(site: Site) {
    expect_energy_of_water(&run_on_armci(site, water(site), Strides::Default));
}

fn nwchem_direct_strides(site: Site) {
    expect_energy_of_water(&run_on_armci(site, water(site), Strides::Direct));
}

fn patches(site: Site) -> Job {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        let libraries =
            "-lga-openmpi -larmci-openmpi -lscalapack-openmpi -llapack -lblas -lgfortran -lm";
        build("mpicc", "mpi-tests/apps/ga_patches.c", libraries)
    });
    Job::new(site, 4, &*PROGRAM)
}

fn global_arrays(site: Site) {
    run_on_armci(site, patches(site), Strides::Default).expect_stdout("patches ok");
}

fn global_arrays_direct_strides(site: Site) {
    run_on_armci(site, patches(site), Strides::Direct).expect_stdout("patches ok");
}

static HEAT: LazyLock<PathBuf> = LazyLock::new(|| build_coarrays("mpi-tests/apps/caf_heat.f90"));

fn coarrays(site: Site) {
    for (images, result) in [(2, " 9410.38270327 bad=0"), (4, " 31367.94234423 bad=0")] {
        run_on_ferry(site, Job::new(site, images, &*HEAT)).expect_stdout(result);
    }
}

fn applications_have_no_races(site: Site) {
    let run = |job: Job, strides| {
        let outcome = run_on_armci(site, job.mca("osc_ferry_checks", "races"), strides);
        expect_no_race(&outcome);
        outcome
    };
    expect_energy_of_water(&run(water(site), Strides::Default));
    run(patches(site), Strides::Direct).expect_stdout("patches ok");
    run(Job::new(site, 2, &*HEAT), Strides::Default).expect_stdout(" 9410.38270327 bad=0");
}

fn expect_tickets(site: Site, job: Job) {
    let outcome = run_on_ferry(site, job);
    for ticket in 0..2 {
        outcome.expect_stdout(&format!("drew ticket {ticket} (ferry: {})", transport(site)));
    }
}

fn c_example(site: Site) {
    let program = site.open_mpi.compile(&in_project("docs/examples/counter.c"));
    expect_tickets(site, Job::new(site, 2, program));
}

fn rust_example(site: Site) {
    expect_tickets(site, Job::new(site, 2, env!("CARGO_BIN_EXE_counter")));
}

fn mpi4py_example(site: Site) {
    let script = in_project("docs/examples/counter.py");
    expect_tickets(site, Job::new(site, 2, "/usr/bin/python3").arg(script));
}

fn coarray_example(site: Site) {
    static PROGRAM: LazyLock<PathBuf> =
        LazyLock::new(|| build_coarrays("docs/examples/counter.f90"));
    run_on_ferry(site, Job::new(site, 2, &*PROGRAM))
        .expect_stdout("drew ticket 0\n")
        .expect_stdout("drew ticket 1\n");
}
