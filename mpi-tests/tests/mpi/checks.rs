//! `osc_ferry_checks`, and the checks of ThreadSanitizer.

use crate::job::Job;
use crate::site::{Rig, Site};
use libtest_mimic::Trial;
use std::collections::BTreeMap;

const RANKS: usize = 2;
const KINDS_OF_MISTAKE: usize = 11;

pub fn trials(site: Site) -> Vec<Trial> {
    let mut trials = trials![site; mistakes_are_carried_out_with_one_warning_for_each_kind, thread_sanitizer_reports_only_the_programs_races];
    if site.rig == Rig::OneHost {
        trials.extend(trials![
            site;
            lenient_checks_also_carry_out_what_a_handler_would_get,
            strict_checks_stop_at_the_first_mistake,
            a_handler_gets_only_what_some_component_refuses
        ]);
    }
    trials
}

fn expect_warnings(job: Job, kinds: usize) {
    let outcome = job.run();
    outcome.expect_success().expect_stdout("ok\n");
    let mut remedies = BTreeMap::<&str, usize>::new();
    for line in outcome.stderr.lines().filter(|line| line.starts_with("ferry: warning: ")) {
        *remedies.entry(line.rsplit("; ").next().unwrap()).or_default() += 1;
    }
    let is_once_each = remedies.values().all(|&count| count == RANKS);
    outcome.expect(remedies.len() == kinds && is_once_each, "one warning for each kind and rank");
}

fn mistakes_are_carried_out_with_one_warning_for_each_kind(site: Site) {
    expect_warnings(Job::special(site, RANKS, "old_habits"), KINDS_OF_MISTAKE);
}

fn lenient_checks_also_carry_out_what_a_handler_would_get(site: Site) {
    let job = Job::special(site, RANKS, "old_habits").arg("handles-errors");
    expect_warnings(job.mca("osc_ferry_checks", "lenient"), KINDS_OF_MISTAKE);
}

fn strict_checks_stop_at_the_first_mistake(site: Site) {
    for checks in ["strict", "races"] {
        let outcome = Job::special(site, RANKS, "old_habits").mca("osc_ferry_checks", checks).run();
        outcome
            .expect_failure()
            .expect_stderr("elements cannot be stored as 8-byte floating-point ones");
    }
}

fn a_handler_gets_only_what_some_component_refuses(site: Site) {
    expect_warnings(Job::special(site, RANKS, "forgiven"), 5);
    let strict = Job::special(site, RANKS, "forgiven").mca("osc_ferry_checks", "strict");
    strict.run().expect_success().expect_stdout("ok\n");
    let races = Job::special(site, RANKS, "forgiven").mca("osc_ferry_checks", "races");
    races.run().expect_success().expect_stderr("floating-point ones; the call fails");
}

fn thread_sanitizer_reports_only_the_programs_races(site: Site) {
    let program = site.open_mpi.compile_plain("thread_sanitizer", &["-fsanitize=thread"]);
    // Its shadow memory needs a layout that newer kernels randomise away, and that PMIx's shared
    // memory does not fit. Open MPI takes its own locks in orders that it reports.
    let job = || {
        Job::new(site, RANKS, "setarch")
            .arg("-R")
            .arg(&program)
            .env("PMIX_MCA_gds", "hash")
            .env("TSAN_OPTIONS", "detect_deadlocks=0")
    };
    let outcome = job().run();
    outcome
        .expect_success()
        .expect_stdout("ok\n")
        .expect(!outcome.stderr.contains("Sanitizer"), "no report");
    if site.rig == Rig::OneHost {
        job().arg("race").run().expect_failure().expect_stderr("global 'shared'");
    }
}
