//! Jobs whose ranks are set up differently.

use crate::job::Job;
use crate::site::{Rig, Site};
use libtest_mimic::Trial;

pub fn trials(site: Site) -> Vec<Trial> {
    match site.rig {
        Rig::OneHost | Rig::TwoHosts => trials![
            site;
            a_rank_without_ferry_leaves_its_windows_to_open_mpi,
            a_rank_without_ferry_is_named_if_nobody_else_may_serve,
            settings_may_differ
        ],
        _ => Vec::new(),
    }
}

fn with(site: Site, name: &str, value: &str) -> Job {
    Job::special(site, 3, "settings_differ").arg(format!("OMPI_MCA_{name}")).arg(value)
}

const NAMED: &str = "ferry: stepping aside: rank 1 of a window has not loaded ferry";

fn a_rank_without_ferry_leaves_its_windows_to_open_mpi(site: Site) {
    for (name, value, messages) in [
        ("mca_base_component_path", "SYSTEM_DEFAULT", 1),
        ("osc_ferry_priority", "-1", 1),
        ("osc_ferry_priority", "5", 0),
    ] {
        let outcome = with(site, name, value).mca("osc", "^ucx").run();
        outcome.expect_success().expect_stdout("other ferry ok\n");
        outcome.expect(outcome.stderr.matches(NAMED).count() == messages, "one message at most");
    }
}

fn a_rank_without_ferry_is_named_if_nobody_else_may_serve(site: Site) {
    with(site, "osc", "^ferry").run().expect_failure().expect_stderr(NAMED);
}

fn settings_may_differ(site: Site) {
    let outcome = with(site, "osc_ferry_checks", "races").run();
    outcome.expect_success().expect_stdout("ferry ferry ok\n");
    outcome.expect_stderr("not checked for races, since its rank 0 lacks osc_ferry_checks=races");
    // The launcher then fetches from other hosts what each process has published.
    let job = with(site, "osc_ferry_verbose", "1").mca("pmix_base_async_modex", "1");
    job.mca("pmix_base_collect_data", "0").run().expect_success().expect_stdout("ferry ferry ok\n");
}
