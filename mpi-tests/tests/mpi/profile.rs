//! `osc_ferry_profile`: each kind of wait in each language, the advice, and the timeline.

use crate::job::{Job, Outcome};
use crate::open_mpi::{OpenMpi, in_project};
use crate::site::{Rig, Site};
use crate::trial;
use libtest_mimic::Trial;
use serde_json::Value;
use std::path::PathBuf;
use std::sync::LazyLock;

/// Each with its call, and what the report says of it.
const KINDS: [[&str; 3]; 11] = [
    ["create", "MPI_Win_create", "waited for rank 3, which came late"],
    ["fence", "MPI_Win_fence", "waited for rank 3, which came late"],
    ["free", "MPI_Win_free", "waited for rank 3, which came late"],
    ["lock", "MPI_Win_lock", "waited for rank 3, which held the lock from HOLDER"],
    ["start", "MPI_Win_start", "waited for rank 3, which posted late"],
    ["wait", "MPI_Win_wait", "waited for rank 3, which completed late"],
    ["flush", "MPI_Win_flush", "round trips for 8 bytes each"],
    ["fences", "MPI_Win_fence", "waited for rank 3, which came late"],
    ["lock_all", "MPI_Win_lock_all", "waited for rank 3, which held the lock from HOLDER"],
    ["answer", "MPI_Win_flush", "waited for rank 3, which was slow to answer"],
    ["request", "MPI_Wait", "waited for rank 3, which was slow to answer"],
];
const IN_EACH_LANGUAGE: usize = 7;

pub fn trials(site: Site) -> Vec<Trial> {
    let files: &[(&str, usize)] = match (site.open_mpi, site.rig) {
        (OpenMpi::V4, Rig::OneHost | Rig::TwoHosts) => &[
            ("waits.c", KINDS.len()),
            ("waits.f90", IN_EACH_LANGUAGE),
            ("waits.py", IN_EACH_LANGUAGE),
        ],
        (OpenMpi::V5, Rig::OneHost | Rig::Ofi) => &[("waits.c", 4)],
        _ => &[],
    };
    let mut trials = Vec::new();
    for &(file, kinds) in files {
        trials.extend(KINDS[..kinds].iter().map(|&kind| {
            let name = format!("profile_names_the_line_and_the_rank {file} {}", kind[0]);
            trial(site, &name, move |site| names_the_line_and_the_rank(site, file, kind))
        }));
    }
    if (site.open_mpi, site.rig) == (OpenMpi::V4, Rig::OneHost) {
        trials.extend(trials![
            site;
            profile_advises_only_what_applies,
            profile_has_a_timeline,
            profile_refuses_a_timeline_that_cannot_be_written,
            profile_of_some_ranks_says_so
        ]);
    }
    trials
}

fn source(file: &str) -> PathBuf {
    in_project("mpi-tests/profile").join(file)
}

/// Such as "waits.c:12".
fn line_of(file: &str, mark: &str) -> String {
    let (code, mark) = (std::fs::read_to_string(source(file)).unwrap(), format!("! {mark} "));
    format!("{file}:{}", code.lines().position(|it| format!("{it} ").contains(&mark)).unwrap() + 1)
}

/// Without optimisation, each call keeps its own line.
fn job(site: Site, file: &str, kind: &str) -> Job {
    static C: LazyLock<PathBuf> = LazyLock::new(|| {
        let support = in_project("mpi-tests/support").display().to_string();
        let files =
            ["check", "probes", "verbs_probes"].map(|it| format!("{support}/{it}.c")).join(" ");
        OpenMpi::V4.compile_with(
            "mpicc",
            &source("waits.c"),
            &format!("-g -Wall -Wextra -Werror -I{support} {files}"),
        )
    });
    static FORTRAN: LazyLock<PathBuf> =
        LazyLock::new(|| OpenMpi::V4.compile_with("mpif90", &source("waits.f90"), "-g"));
    let job = match file {
        "waits.c" => Job::new(site, 4, &*C),
        "waits.f90" => Job::new(site, 4, &*FORTRAN),
        _ => Job::new(site, 4, "/usr/bin/python3").arg(source(file)),
    };
    // A single copy would need no answer from the target.
    job.prebuilt().arg(kind).mca("osc_ferry_profile", "1").mca("osc_ferry_single_copy", "0")
}

fn rows(outcome: &Outcome) -> Vec<&str> {
    outcome.expect_success().expect(outcome.stderr.matches("ferry:").count() == 1, "one report");
    outcome.expect_stderr("ferry: 4 ranks spent ").stderr.lines().skip(1).collect()
}

fn names_the_line_and_the_rank(site: Site, file: &str, [kind, call, cause]: [&str; 3]) {
    let outcome = job(site, file, kind).run();
    let place = format!("  {call} at {} on \"grid\"", line_of(file, kind));
    let cause = cause.replace("HOLDER", &line_of(file, "holder"));
    // On a busy machine, more time may go to the round trips whose target had no core.
    let rows = rows(&outcome);
    let row =
        if kind == "flush" { rows.iter().find(|it| it.contains(&cause)) } else { rows.first() };
    outcome.expect(
        row.is_some_and(|it| it.contains(&place) && it.contains(&cause)),
        &format!("{place} {cause}"),
    );
}

fn profile_advises_only_what_applies(site: Site) {
    let run = |kind, transports| {
        let job = job(site, "waits.c", kind).mca("osc_ferry_transports", transports).alone();
        job.mca("osc_ferry_tcp_if_include", "lo").run()
    };
    let outcome = run("flush", "tcp");
    outcome.expect_stderr(
        "\n          flush once after the loop, or allow shm in osc_ferry_transports\n",
    );
    outcome.expect_stderr("\n  by TCP messages: 20,000 puts of 160 kB\n");
    outcome.expect(!outcome.stderr.contains("verbs"), "nothing about verbs");
    let outcome = run("fence", "shm");
    outcome.expect(rows(&outcome).iter().all(|it| it.contains(" at waits.c:")), "no advice");
}

fn profile_has_a_timeline(site: Site) {
    const NAME: &str = "a \"b\" \\ \n<é>\x1b";
    let file = tempfile::NamedTempFile::new().unwrap();
    let run = |kind| {
        std::fs::write(&file, "old".repeat(1 << 20)).unwrap();
        let job = job(site, "waits.c", kind).arg(NAME).mca("osc_ferry_profile", "0");
        let outcome = job.mca("osc_ferry_profile_timeline", file.path().to_str().unwrap()).run();
        outcome.expect_success().expect_stderr(r#"on "a "b" \ \n<é>\u{1b}""#);
        let trace: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        trace["traceEvents"].as_array().unwrap().clone()
    };
    let events = run("lock");
    let time = |event: &Value, key| event[key].as_f64().unwrap();
    let is_long_lock = |it: &&Value| it["name"] == "MPI_Win_lock" && time(it, "dur") > 5e5;
    let waits = Vec::from_iter(events.iter().filter(is_long_lock));
    assert_eq!(waits.len(), 3);
    for wait in waits {
        assert_eq!(
            [&wait["args"]["window"], &wait["args"]["place"]],
            [NAME, &line_of("waits.c", "lock")]
        );
        let span = time(wait, "ts")..time(wait, "ts") + time(wait, "dur");
        let is_head = |it: &&Value| {
            it["ph"] == "f" && it["tid"] == wait["tid"] && span.contains(&time(it, "ts"))
        };
        let head = events.iter().find(is_head).expect("an arrow ends in the wait");
        let tail = events.iter().find(|it| it["ph"] == "s" && it["id"] == head["id"]).unwrap();
        assert!(events.iter().any(|it| it["pid"] == tail["pid"] && it["args"]["name"] == "rank 3"));
    }
    let events = run("flush");
    let last = events.iter().rfind(|it| it["ph"] == "C").unwrap();
    assert!(last["name"] == "traffic with rank 3" && last["args"]["bytes"] == 160_000, "{last}");
}

fn profile_refuses_a_timeline_that_cannot_be_written(site: Site) {
    let job =
        Job::special(site, 2, "who_serves").mca("osc_ferry_profile_timeline", "missing/trace.json");
    let outcome = job.run();
    outcome.expect_failure().expect(outcome.stdout.is_empty(), "an end in MPI_Init");
    outcome.expect_stderr(
        "osc_ferry_profile_timeline is \"missing/trace.json\", which cannot be written: No such",
    );
}

fn profile_of_some_ranks_says_so(site: Site) {
    let program = site.open_mpi.compile(&in_project("mpi-tests/special/who_serves.c"));
    let script = r#"OMPI_MCA_osc_ferry_profile=$PMIX_RANK exec "$0""#;
    let outcome = Job::new(site, 2, "sh").arg("-c").arg(script).arg(program).run();
    outcome
        .expect_success()
        .expect_stderr("ferry: rank 1 spent ")
        .expect_stderr("each reports by itself");
}
