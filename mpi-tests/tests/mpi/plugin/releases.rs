//! Open MPI 6.0: the real one, if there is one, and a 5.0 that passes for it.

use crate::job::Job;
use crate::open_mpi::{OpenMpi, build, in_project};
use crate::site::{Rig, Site};
use libtest_mimic::Trial;
use std::process::Command;

pub fn trials(site: Site) -> Vec<Trial> {
    match (site.open_mpi, site.rig) {
        (OpenMpi::V5, Rig::OneHost) => {
            trials![site; serves_the_entry_table_of_6, steps_aside_in_a_6_that_differs]
        }
        (OpenMpi::V6, Rig::OneHost) => trials![
            site;
            serves_mpi_4,
            reports_the_sessions_memory_kinds,
            steps_aside_under_the_standard_abi
        ],
        (OpenMpi::V6, Rig::Loopback) => trials![site; serves_mpi_4],
        _ => Vec::new(),
    }
}

fn serves_the_entry_table_of_6(site: Site) {
    Job::special(site, 2, "mpi_4_as_6").arg("put").run().expect_success().expect_stdout("ok");
}

fn steps_aside_in_a_6_that_differs(site: Site) {
    for (difference, why) in [
        ("abi", "the program uses MPI's standard ABI"),
        ("interface", "its osc interface has version 5.0.0"),
        ("requests", "its requests are laid out differently"),
        ("windows", "lays out its windows differently"),
        ("datatypes", "describes its datatypes differently"),
    ] {
        let outcome =
            Job::special(site, 1, "who_serves_as_6").any_component().arg(difference).run();
        outcome.expect_success().expect_stdout("missing\nok").expect_stderr(why);
        let is_quiet = outcome.stderr.starts_with("no window so far");
        outcome.expect(is_quiet || difference != "abi", "no word before the first window");
    }
}

fn serves_mpi_4(site: Site) {
    let calls = ["put", "rget", "raccumulate", "get_accumulate"];
    let job = calls.into_iter().fold(Job::special(site, 2, "mpi_4"), Job::arg);
    job.run().expect_success().expect_stdout("ok");
}

fn reports_the_sessions_memory_kinds(site: Site) {
    let outcome = Job::special(site, 1, "memory_kinds").run();
    outcome.expect_success().expect_stdout("mpi:win_allocate").expect_stdout("mpi,system\nok");
}

fn steps_aside_under_the_standard_abi(site: Site) {
    let source = in_project("docs/examples/counter.c");
    let program = site.open_mpi.scratch(&source).with_extension("abi");
    build(Command::new(site.open_mpi.tool("mpicc_abi")).arg(source).arg("-o").arg(&program));
    let outcome = Job::new(site, 2, program).any_component().run();
    outcome.expect_success().expect_stderr("the program uses MPI's standard ABI");
    outcome.expect(outcome.stderr.lines().count() == 1, "one line");
}
