//! `osc_ferry_checks=races`: each kind of race and its legal twin, and the reports of long waits.

use crate::job::{Job, Outcome};
use crate::open_mpi::{self, OpenMpi, in_project};
use crate::site::{Rig, Site};
use crate::trial;
use libtest_mimic::Trial;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const LISTS: [&str; 5] = ["conflicts.c", "buffers.c", "stores.c", "assertions.c", "order.c"];

pub fn trials(site: Site) -> Vec<Trial> {
    let flavors: &[&str] = match (site.open_mpi, site.rig) {
        (OpenMpi::V4, Rig::OneHost) => &["allocate", "create", "shared"],
        (OpenMpi::V4, Rig::Loopback) | (OpenMpi::V5, Rig::OneHost) => &["dynamic"],
        (OpenMpi::V4, _) => &["allocate"],
        (OpenMpi::V5, Rig::TwoHosts | Rig::Ofi) => &["create"],
        _ => &[],
    };
    let each_kind = |&flavor: &&'static str| {
        let test = move |site| races_are_named_and_twins_are_not(site, flavor);
        trial(site, &format!("races_are_named_and_twins_are_not {flavor}"), test)
    };
    let mut trials: Vec<_> = flavors.iter().map(each_kind).collect();
    trials.extend(match (site.open_mpi, site.rig) {
        (OpenMpi::V4, Rig::OneHost) => trials![
            site;
            races_can_be_fatal,
            long_waits_say_for_whom_in_every_call,
            races_are_told_apart_by_the_users_lines,
            races_can_be_suppressed,
            a_parameter_of_the_idle_race_finder_says_so,
            races_past_the_memory_limit,
            races_in_random_programs,
            races_of_unflushed_writes_get_a_hint,
            races_of_loads_under_gccs_thread_sanitizer,
            races_of_loads_under_clangs_thread_sanitizer,
            races_of_loads_in_coarrays,
            races_of_loads_under_address_sanitizer,
            races_of_loads_under_valgrind
        ],
        (OpenMpi::V4, Rig::TwoHosts) => {
            trials![site; races_in_random_programs, races_past_the_memory_limit, races_of_loads_under_clangs_thread_sanitizer, long_waits_say_for_whom]
        }
        (OpenMpi::V5, Rig::OneHost) => trials![site; races_of_loads_under_gccs_thread_sanitizer],
        _ => Vec::new(),
    });
    if site.rig == Rig::OneHost {
        trials.extend(trials![site; each_tool_ends_with_one_report_of_the_job]);
    }
    trials
}

fn source(file: &str) -> PathBuf {
    in_project("mpi-tests/races").join(file)
}

/// Links against Debian's Open MPI.
fn build(name: &str, options: &[&str]) -> PathBuf {
    build_with(OpenMpi::V4, "gcc", name, options)
}

/// Without optimisation, each call keeps its own line.
fn build_with(open_mpi: OpenMpi, c_compiler: &str, name: &str, options: &[&str]) -> PathBuf {
    let program = open_mpi.scratch(Path::new(name));
    let support = ["check", "probes", "verbs_probes"]
        .map(|it| in_project(&format!("mpi-tests/support/{it}.c")));
    let mut compiler = Command::new(open_mpi.tool("mpicc"));
    compiler
        .env("OMPI_CC", c_compiler)
        .args(["-Wall", "-Wextra", "-Werror", "-pthread", "-I"])
        .arg(in_project("mpi-tests/support"));
    compiler.args(options).args(support).args(LISTS.map(source)).arg(source("main.c"));
    open_mpi::build(compiler.arg("-o").arg(&program));
    program
}

static WITH_LINES: LazyLock<PathBuf> = LazyLock::new(|| build("races", &["-g"]));

fn checked(site: Site, ranks: usize, program: &Path, arguments: &str) -> Job {
    let job = Job::new(site, ranks, program).prebuilt().mca("osc_ferry_checks", "races");
    arguments.split_whitespace().fold(job, Job::arg)
}

/// Each without its first word.
fn reports(outcome: &Outcome) -> Vec<&str> {
    outcome.stderr.split("ferry: ").filter(|it| it.starts_with("race")).collect()
}

/// For a run in the checking mode.
#[track_caller]
pub fn expect_no_race(outcome: &Outcome) {
    outcome.expect(reports(outcome).is_empty(), "no report");
    outcome.expect_stderr("ferry: rank 0 has reported 0 races\n");
}

/// Such as "buffers.c:12".
fn line_of(file: &str, text: &str) -> String {
    let code = std::fs::read_to_string(source(file)).unwrap();
    format!("{file}:{}", code.lines().position(|line| line.contains(text)).unwrap() + 1)
}

struct Case {
    name: String,
    title: String,
    lines: Vec<String>,
}

/// Those that are to be reported. See `cases.h`.
fn cases(lists: &[&str]) -> Vec<Case> {
    let mut cases = Vec::<Case>::new();
    for file in lists {
        let code = std::fs::read_to_string(source(file)).unwrap();
        for (number, (previous, line)) in (2..).zip(code.lines().zip(code.lines().skip(1))) {
            let name =
                line.strip_prefix("static void ").and_then(|it| it.strip_suffix("(int racy)"));
            if let Some((name, title)) = name.zip(previous.strip_prefix("// ")) {
                cases.push(Case { name: name.into(), title: title.into(), lines: Vec::new() });
            } else if line.ends_with("// !") {
                cases.last_mut().unwrap().lines.push(format!("{file}:{number}"));
            }
        }
    }
    cases
}

fn names(report: &str, line: &str) -> bool {
    report.split(['/', ' ', ',', '\n']).any(|word| word == line)
}

fn expect_each_race(outcome: &Outcome, lists: &[&str]) {
    outcome.expect_failure().expect_stdout("ok\n");
    let (reports, cases) = (reports(outcome), cases(lists));
    for Case { name, title, lines } in &cases {
        let is_right = |report: &&str| {
            report.starts_with(&format!("race: {title}"))
                && report.contains(&format!("window \"{name}\""))
                && lines.iter().all(|line| names(report, line))
        };
        outcome.expect(reports.iter().any(is_right), &format!("{title:?} in {name}, at {lines:?}"));
    }
    outcome.expect(reports.len() == cases.len(), "no other report");
    outcome.expect_stderr(&format!("ferry: rank 0 has reported {} races\n", cases.len()));
}

fn races_are_named_and_twins_are_not(site: Site, flavor: &str) {
    let outcome = checked(site, 3, &WITH_LINES, &format!("{flavor} both")).run();
    expect_each_race(&outcome, &LISTS);
    if flavor != "dynamic" {
        outcome
            .expect_stderr("on bytes 12-15 of rank 1 in window \"two_puts_in_a_fence\"\n  rank ");
        outcome.expect_stderr("on byte 36 of rank 1 in window \"store_during_a_strided_put\"");
    }
}

/// Its program has no debug information.
fn races_can_be_fatal(site: Site) {
    let job = checked(site, 3, &build("races_without_lines", &[]), "allocate racy");
    let outcome = job.mca("osc_ferry_races_fatal", "1").run();
    outcome.expect_failure().expect(reports(&outcome).len() == 1, "one report");
    for rank in [0, 2] {
        outcome.expect_stderr(&format!("\n  rank {rank}: MPI_Put at two_puts_in_a_fence+0x"));
    }
}

/// Each makes two races through one line of a library, from its lines that end in "! first" and "! second".
fn races_are_told_apart_by_the_users_lines(site: Site) {
    let build = |compiler: &str, file: &str, options: &str| {
        let program = OpenMpi::V4.compile_with(compiler, &source(file), &format!("-g {options}"));
        checked(site, 3, &program, "")
    };
    for (file, job) in [
        ("layered.cpp", build("mpicxx", "layered.cpp", "-O2 -DOMPI_SKIP_MPICXX")),
        ("layered.f90", build("mpif90", "layered.f90", "-O0")),
        (
            "layered.py",
            checked(site, 3, Path::new("/usr/bin/python3"), "").arg(source("layered.py")),
        ),
    ] {
        let outcome = job.run();
        let (reports, (_, summary)) =
            (reports(&outcome), outcome.stderr.split_once("has reported").unwrap_or_default());
        outcome.expect_failure().expect_stdout("done").expect(reports.len() == 2, "two reports");
        for line in ["! first", "! second"].map(|it| line_of(file, it)) {
            outcome.expect(reports.iter().filter(|it| names(it, &line)).count() == 1, &line);
            outcome.expect(names(summary, &line), "that line in the summary");
        }
        outcome.expect(summary.starts_with(" 2 races\n"), "a summary");
    }
}

fn each_tool_ends_with_one_report_of_the_job(site: Site) {
    let program = site.open_mpi.compile_with("mpicc", &source("pairs.c"), "-g");
    let races = checked(site, 5, &program, "").run();
    let put = line_of("pairs.c", "MPI_Put");
    let summary =
        format!("rank 0 has reported 1 race\n  conflicting operations: {put}, and {put}\n");
    races.expect_failure().expect_stderr(&summary).expect_stdout("rank 0's child ends with 0\n");
    races.expect(races.stderr.matches("has reported").count() == 1, "one summary");

    let profile = Job::new(site, 5, &program).prebuilt().mca("osc_ferry_profile", "1").run();
    profile.expect_success().expect_stderr("5 ranks spent").expect_stderr(": 4 puts of 16 bytes");
}

fn races_can_be_suppressed(site: Site) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let run = |text: &str| {
        std::fs::write(&file, text).unwrap();
        let job = checked(site, 3, &WITH_LINES, "allocate racy two_puts_in_a_fence")
            .mca("osc_ferry_races_fatal", "1");
        job.mca("osc_ferry_races_suppressions", file.path().to_str().unwrap()).run()
    };
    for text in ["# known\r\n\r\nrace:^two_puts_*\r\n", "race:races/main.c"] {
        let outcome = run(text);
        outcome.expect_success().expect(reports(&outcome).is_empty(), "no report");
        outcome.expect_stderr("rank 0 has reported 0 races, and suppressed 1\n");
    }
    run("race_top:races/main.c").expect_failure().expect_stderr("race: conflicting operations");
    let message = format!("line 2 of {} is \"two_puts\"", file.path().display());
    run("race:other\ntwo_puts\n").expect_failure().expect_stderr(&message);
}

fn a_parameter_of_the_idle_race_finder_says_so(site: Site) {
    let outcome = Job::special(site, 2, "who_serves").mca("osc_ferry_races_fatal", "1").run();
    outcome
        .expect_success()
        .expect_stderr("osc_ferry_races_fatal is set, but no race is looked for");
    outcome.expect(outcome.stderr.matches("ferry:").count() == 1, "one message");
}

const RANDOM_PROGRAM: &str = env!("CARGO_BIN_EXE_random_program_matches_model");

/// Each seed's program is legal but for one operation.
fn races_in_random_programs(site: Site) {
    let outcome = checked(site, 4, Path::new(RANDOM_PROGRAM), "plant 1")
        .mca("osc_ferry_races_exit_code", "0")
        .run();
    let planted =
        outcome.expect_success().stdout.lines().find_map(|it| it.strip_prefix("planted "));
    let reports = reports(&outcome);
    outcome.expect(reports.len() == 1, "one report");
    for part in planted.expect("the program says what it has planted").split("; ") {
        outcome.expect(reports[0].contains(part), part);
    }
}

/// The results stay right, and nothing is taken for a race.
fn races_past_the_memory_limit(site: Site) {
    let outcome =
        checked(site, 4, Path::new(RANDOM_PROGRAM), "0 1").mca("osc_ferry_races_memory", "1").run();
    expect_no_race(outcome.expect_success().expect_stdout("ok\n"));
    let remote = matches!(site.rig, Rig::TwoHosts | Rig::Ofi).then_some("other hosts' accesses");
    for what in ["operations", "accesses", "windows"].into_iter().chain(remote) {
        let loss = format!("{what} that do not fit");
        outcome.expect_stderr(&format!("has reached osc_ferry_races_memory (1 MiB): {loss}"));
    }
}

fn races_of_unflushed_writes_get_a_hint(site: Site) {
    let outcome = checked(site, 3, &WITH_LINES, "allocate racy flag_is_not_flushed").run();
    expect_no_race(outcome.expect_success().expect_stderr("build it with -g -fsanitize=thread"));
    let hints =
        Vec::from_iter(outcome.stderr.split("ferry: ").filter(|it| it.starts_with("hint: ")));
    let put = line_of("stores.c", "PUT(&one, 0), MPI_Win_flush_local");
    outcome.expect(
        matches!(hints[..], [it] if names(it, &put) && it.contains("MPI_Barrier at")),
        "one hint",
    );
    let legal = checked(site, 3, &WITH_LINES, "allocate legal flush_is_missing").run();
    legal.expect_success().expect(!legal.stderr.contains("hint"), "no hint");
}

fn under_thread_sanitizer(site: Site, compiler: &str) -> impl Fn(&str) -> Outcome {
    let loads = source("loads.c");
    let options = ["-g", "-fopenmp", "-fsanitize=thread", "-DWITH_LOADS", loads.to_str().unwrap()];
    let program =
        build_with(site.open_mpi, compiler, &format!("races_with_{compiler}s_tsan"), &options);
    // LLVM's OpenMP library asks for that.
    let options = if compiler == "clang" { "ignore_noninstrumented_modules=1" } else { "" };
    move |arguments| {
        let mut job = checked(site, 3, &program, arguments).env("TSAN_OPTIONS", options);
        if site.open_mpi != OpenMpi::V4 {
            // As docs/races.md says.
            job = job
                .env("PMIX_MCA_gds", "hash")
                .env("UCX_MEM_EVENTS", "no")
                .mca("memory", "^patcher");
        }
        let outcome = job.run();
        outcome.expect(
            !outcome.stderr.contains("ThreadSanitizer"),
            "no report of the sanitizer's own",
        );
        outcome
    }
}

fn races_of_loads_under_gccs_thread_sanitizer(site: Site) {
    let run = under_thread_sanitizer(site, "gcc");
    let allocated = run("allocate both");
    expect_each_race(&allocated, &["loads.c"]);
    allocated
        .expect_stderr("raise history_size")
        .expect(!allocated.stderr.contains("hint"), "no hint");
    run("shared racy owner_reads_before_the_flush").expect_stderr("hint: a write is not flushed");
}

fn races_of_loads_under_clangs_thread_sanitizer(site: Site) {
    expect_each_race(&under_thread_sanitizer(site, "clang")("create both"), &["loads.c"]);
}

/// OpenCoarrays asks for `MPI_THREAD_MULTIPLE`, under which btl/tcp takes two locks in either order.
fn races_of_loads_in_coarrays(site: Site) {
    let options = "-g -fsanitize=thread -fcoarray=lib -lcaf_openmpi";
    let program = OpenMpi::V4.compile_with("mpif90", &source("coarrays.f90"), options);
    let run = |argument| {
        let job = checked(site, 2, &program, argument).mca("btl", "self,vader,tcp");
        job.mca("btl_tcp_if_include", "lo").run()
    };
    let legal = run("");
    expect_no_race(
        legal.expect_success().expect_stdout("total 16\n").expect_stdout("converted 7\n"),
    );
    legal.expect(!legal.stderr.contains("ThreadSanitizer"), "no report of the sanitizer's own");

    let racy = run("racy");
    let lines = ["! the put", "! the load"].map(|it| line_of("coarrays.f90", it));
    expect_one_report(racy.expect_failure(), &lines);
}

#[track_caller]
fn expect_one_report(outcome: &Outcome, lines: &[String]) {
    let is_right = |report: &str| lines.iter().all(|line| names(report, line));
    let is_one = matches!(reports(outcome)[..], [report] if is_right(report));
    outcome.expect(is_one, &format!("one report, of {lines:?}"));
}

fn races_of_loads_under_address_sanitizer(site: Site) {
    let program = build("races_with_asan", &["-g", "-fsanitize=address"]);
    let outcome = checked(site, 3, &program, "allocate both result_is_read")
        .env("ASAN_OPTIONS", "detect_leaks=0")
        .run();
    outcome.expect_failure().expect_stderr("AddressSanitizer: use-after-poison");
    let lines = ["// read too early", "// the early read"].map(|it| line_of("buffers.c", it));
    expect_one_report(&outcome, &lines);
}

fn races_of_loads_under_valgrind(site: Site) {
    let job = checked(site, 1, Path::new("valgrind"), "--quiet --undef-value-errors=no")
        .arg(&*WITH_LINES);
    let outcome = ["allocate", "both", "result_is_read"].into_iter().fold(job, Job::arg).run();
    let read = format!("result_is_read ({})", line_of("buffers.c", "// the early read"));
    outcome.expect_success().expect_stderr("Invalid read of size 4").expect_stderr(&read);
    outcome.expect(outcome.stderr.matches("Invalid ").count() == 1, "no other invalid access");
}

fn long_waits_say_for_whom(site: Site) {
    const LINES: [&str; 6] = [
        "rank 0 has waited 10 s in MPI_Win_lock on window \"second\": the lock of rank 1 is held by rank 1\n  \
         these ranks of MPI_COMM_WORLD wait for each other in a cycle: 0 -> 1 -> 2 -> 0\n",
        "cycle: 2 -> 0 -> 1 -> 2\n",
        "rank 1 has waited 10 s in MPI_Win_lock_all on window \"first\": an exclusive lock is held by rank 0\n",
        "rank 2 has waited 10 s in MPI_Win_start on window \"second\": no MPI_Win_post has come from rank 0\n",
        "rank 3 has waited 10 s in MPI_Win_wait on window \"second\": no MPI_Win_complete has come from rank 0\n",
        "rank 5 has waited 10 s in MPI_Win_fence on window \"second\": it has not been called by rank 0, \
         rank 1, rank 2, rank 3\n",
    ];
    const WAITS: usize = 8;
    let job = Job::special(site, 9, "deadlocks").mca("osc_ferry_verbose", "1");
    // Each of the three in the cycle has a second line.
    let outcome = job.run_until(|it| {
        it.matches("has waited").count() == WAITS && it.matches("cycle").count() == 3
    });
    LINES.iter().for_each(|line| _ = outcome.expect_stdout(line));
}

fn long_waits_say_for_whom_in_every_call(site: Site) {
    const LINES: [&str; 5] = [
        "rank 0 has waited 10 s in MPI_Win_create_dynamic: it has not been called by rank 2\n",
        "rank 0 has waited 10 s in MPI_Win_free on window \"old\": it has not been called by rank 2\n",
        "rank 1 has waited 10 s in MPI_Win_free on window \"old\": it has not been called by rank 2\n",
        "rank 0 has waited 10 s in MPI_Wait on window \"old\": no answer has come from rank 2\n",
        "rank 1 has waited 10 s in MPI_Win_flush_all on window \"old\": no answer has come from rank 2\n",
    ];
    let job = Job::special(site, 9, "long_waits").mca("osc_ferry_profile", "1");
    let outcome = job
        .mca("osc_ferry_single_copy", "0")
        .run_until(|it| it.matches("has waited").count() == LINES.len());
    LINES.iter().for_each(|line| _ = outcome.expect_stdout(line));
}
