//! Who gets shared memory from `MPI_Alloc_mem`. These programs lack `support/`, which makes windows.

use crate::job::Job;
use crate::open_mpi::OpenMpi;
use crate::site::{Rig, Site};
use libtest_mimic::Trial;
use std::path::PathBuf;

pub fn trials(site: Site) -> Vec<Trial> {
    match site.rig {
        Rig::OneHost => trials![
            site;
            only_a_program_that_can_make_windows_gets_shared_blocks,
            a_checked_malloc_keeps_the_blocks
        ],
        Rig::TwoHosts => trials![site; a_rank_alone_on_its_host_gets_ordinary_blocks],
        _ => Vec::new(),
    }
}

fn with_window(open_mpi: OpenMpi) -> PathBuf {
    open_mpi.compile_plain("whose_block", &["-DWINDOW"])
}

fn expect_blocks(job: Job, whose: &str) {
    job.run().expect_success().expect_stdout(&format!("{whose}\n{whose}\n"));
}

fn only_a_program_that_can_make_windows_gets_shared_blocks(site: Site) {
    let without = || Job::new(site, 2, site.open_mpi.compile_plain("whose_block", &[]));
    let library = |flag| site.open_mpi.compile_plain("library", &["-shared", "-fPIC", flag]);
    expect_blocks(without(), "malloc");
    expect_blocks(Job::new(site, 2, with_window(site.open_mpi)), "ferry");
    expect_blocks(without().arg(library("-fplt")).arg(library("-fno-plt")), "ferry");
    // A profiler passes on calls that the program never makes.
    expect_blocks(
        without().arg(library("-DMPI_Win_create_dynamic=PMPI_Win_create_dynamic")),
        "malloc",
    );
}

fn a_checked_malloc_keeps_the_blocks(site: Site) {
    let program = site.open_mpi.compile_plain("whose_block", &["-DWINDOW", "-fsanitize=address"]);
    let outcome = Job::new(site, 2, program).arg("overrun").run();
    outcome.expect_failure().expect_stderr("heap-buffer-overflow");
    if site.open_mpi == OpenMpi::V4 {
        let job = Job::new(site, 2, "valgrind").arg("--quiet").arg("--undef-value-errors=no");
        let outcome = job.arg(with_window(site.open_mpi)).arg("overrun").run();
        outcome.expect_stderr("0 bytes after a block of size 64");
    }
}

/// As under srun, which does not set that variable.
fn a_rank_alone_on_its_host_gets_ordinary_blocks(site: Site) {
    let job = Job::new(site, 2, "env").arg("--unset=OMPI_COMM_WORLD_LOCAL_SIZE");
    expect_blocks(job.arg(with_window(site.open_mpi)), "malloc");
}
