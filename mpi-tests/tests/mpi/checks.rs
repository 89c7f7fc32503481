//! `osc_ferry_checks`.

use crate::job::Job;
use crate::site::Site;
use libtest_mimic::Trial;
use std::collections::BTreeMap;

const RANKS: usize = 2;
const KINDS_OF_MISTAKE: usize = 11;

pub fn trials(site: Site) -> Vec<Trial> {
    trials![site; lenient_checks_warn_once_for_each_kind, normal_checks_stop_at_the_first_mistake]
}

fn lenient_checks_warn_once_for_each_kind(site: Site) {
    let outcome = Job::special(site, RANKS, "old_habits").mca("osc_ferry_checks", "lenient").run();
    outcome.expect_success().expect_stdout("ok\n");
    let mut remedies = BTreeMap::<&str, usize>::new();
    for line in outcome.stderr.lines().filter(|line| line.starts_with("ferry: warning: ")) {
        *remedies.entry(line.rsplit("; ").next().unwrap()).or_default() += 1;
    }
    let is_once_each = remedies.values().all(|&count| count == RANKS);
    outcome.expect(
        remedies.len() == KINDS_OF_MISTAKE && is_once_each,
        "one warning for each kind and rank",
    );
}

fn normal_checks_stop_at_the_first_mistake(site: Site) {
    let outcome = Job::special(site, RANKS, "old_habits").run();
    outcome
        .expect_failure()
        .expect_stderr("elements cannot be stored as 8-byte floating-point ones");
}
