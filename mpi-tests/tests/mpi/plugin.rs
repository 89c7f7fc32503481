//! What a user sees of the plugin itself: selection, parameters and messages.

mod releases;
mod tools;

use crate::job::Job;
use crate::open_mpi::{OpenMpi, in_project, output_of, plugin_folder};
use crate::site::{Rig, Site};
use libtest_mimic::Trial;
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

pub fn trials(site: Site) -> Vec<Trial> {
    if site.rig != Rig::OneHost {
        return releases::trials(site);
    }
    let own = trials![
        site;
        is_the_default_component,
        can_be_turned_off,
        a_healthy_run_prints_nothing,
        lists_the_documented_parameters,
        reports_the_documented_hints,
        bad_values_name_the_valid_ones,
        values_are_read_as_open_mpi_reads_its_own,
        works_without_libibverbs,
        verbose_explains_each_route,
        verbose_is_brief_at_first,
        stats_count_each_route,
        a_fatal_error_names_the_access,
        steps_aside_in_an_unknown_open_mpi,
        a_killed_job_leaves_nothing,
        a_killed_job_leaves_no_file,
        a_death_is_noticed_in_another_ipc_namespace
    ];
    [own, releases::trials(site), tools::trials(site)].into_iter().flatten().collect()
}

fn is_the_default_component(site: Site) {
    Job::special(site, 2, "who_serves")
        .any_component()
        .run()
        .expect_success()
        .expect_stdout("shm\nok");
}

fn can_be_turned_off(site: Site) {
    for (name, value) in
        [("osc", "^ferry"), ("osc_ferry_priority", "-1"), ("osc_ferry_priority", "5")]
    {
        let outcome = Job::special(site, 2, "who_serves").any_component().mca(name, value).run();
        outcome.expect_success().expect_stdout("missing\nok");
    }
}

fn a_healthy_run_prints_nothing(site: Site) {
    let outcome = Job::special(site, 2, "who_serves").run();
    outcome
        .expect_success()
        .expect(outcome.stderr.is_empty() && outcome.stdout == "shm\nok\n", "silence");
}

fn lists_the_documented_parameters(site: Site) {
    let mut info = Command::new(site.open_mpi.tool("ompi_info"));
    info.args("--param osc ferry --level 9 --parsable".split(' '));
    let path = format!("{}:SYSTEM_DEFAULT", plugin_folder().display());
    let listing = output_of(info.env("OMPI_MCA_mca_base_component_path", path));
    let facts = listing.lines().filter_map(|line| line.strip_prefix("mca:osc:ferry:param:"));
    let manual = std::fs::read_to_string(in_project("docs/parameters.md")).unwrap();
    let defaults: Vec<_> = facts.filter_map(|fact| fact.split_once(":value:")).collect();
    for (name, default) in &defaults {
        assert!(listing.contains(&format!("{name}:help:")), "{name} has no help");
        let default = if default.is_empty() { "none".into() } else { format!("`{default}`") };
        assert!(
            manual.contains(&format!("| `{name}` | {default} |")),
            "{name} = {default} is not documented"
        );
    }
    let names =
        manual.lines().filter_map(|row| row.strip_prefix("| `osc_ferry_")?.split('`').next());
    assert_eq!(defaults.len(), names.collect::<BTreeSet<_>>().len(), "{defaults:?}");
}

fn reports_the_documented_hints(site: Site) {
    let manual = std::fs::read_to_string(in_project("docs/parameters.md")).unwrap();
    let rows =
        manual.split("## Info keys").nth(1).unwrap().lines().filter(|row| row.starts_with("| `"));
    let mut documented = BTreeSet::new();
    let has_mpi_4_1 = site.open_mpi == OpenMpi::V6;
    for row in rows.filter(|row| has_mpi_4_1 || !row.contains("Only on Open MPI 6.0")) {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim().replace('`', "")).collect();
        // Only `ferry_transports` has no default.
        let value = if cells[2].is_empty() { "shm" } else { &cells[2] };
        documented.extend(cells[1].split(", ").map(|key| format!("{key}={value}")));
    }
    let outcome = Job::special(site, 1, "list_hints").run();
    let lines = outcome.expect_success().stdout.lines();
    // 5.0 has a key of its own for memory kinds.
    let is_ferrys = |line: &&str| has_mpi_4_1 || !line.starts_with("mpi_memory_");
    let ferrys = lines.filter(|line| line.contains('=')).filter(is_ferrys);
    assert_eq!(ferrys.map(String::from).collect::<BTreeSet<_>>(), documented);
}

fn bad_values_name_the_valid_ones(site: Site) {
    for (name, value, valid) in [
        ("transports", "shm,smoke", "a comma-separated list out of shm,verbs,ofi,tcp"),
        ("single_copy", "maybe", "0 or 1"),
        ("checks", "lax", "auto, lenient, strict, normal or races"),
        ("verbose", "loud", "0 (quiet), or 1 or more"),
        ("tcp_if_include", "10.1/99", "a comma-separated list of interface names and subnets"),
        ("tcp_port_min", "70000", "from 0 to 65535"),
        ("timeout", "0", "from 1 to 86400 seconds"),
        ("verbs_gid_index", "256", "from 0 to 255"),
        ("device_memory_retries", "-1", "from 0 to 100000"),
        ("priority", "high", "a whole number"),
    ] {
        let outcome =
            Job::special(site, 2, "who_serves").mca(&format!("osc_ferry_{name}"), value).run();
        outcome
            .expect_failure()
            .expect_stderr(&format!("osc_ferry_{name} is \"{value}\"; it must be {valid}"));
    }
}

fn values_are_read_as_open_mpi_reads_its_own(site: Site) {
    let values = [
        ("transports", "^SM,verbs"),
        ("tcp_if_include", "lo"),
        ("single_copy", "No"),
        ("stats", "true"),
        ("checks", "Lenient"),
        ("processor", "GENERIC"),
        ("verbose", "none"),
        ("priority", "1k"),
    ];
    let set = |job: Job, (name, value)| job.mca(&format!("osc_ferry_{name}"), value);
    let outcome = values.into_iter().fold(Job::special(site, 2, "who_serves"), set).run();
    outcome.expect_success().expect_stdout("tcp\nok").expect_stderr("operations of rank 0");
}

fn works_without_libibverbs(site: Site) {
    let job = |transports| {
        let job = Job::special(site, 2, "who_serves_without_libibverbs");
        job.mca("osc_ferry_transports", transports).mca("osc_ferry_verbose", "1")
    };
    let why = "no RDMA device can be used: ";
    let outcome = job("verbs").run();
    outcome.expect_failure().expect_stderr("osc_ferry_transports leaves no way to reach rank");
    outcome.expect_stderr(why).expect_stderr("libibverbs.so.1");
    job("verbs,tcp").run().expect_success().expect_stdout("tcp\nok").expect_stderr(why);
}

fn verbose_explains_each_route(site: Site) {
    let program =
        site.open_mpi.compile(&in_project("mpi-tests/programs/kernel_refuses_single_copy.c"));
    let job = || Job::new(site, 2, &program).mca("osc_ferry_verbose", "1");
    job()
        .run()
        .expect_stderr("(allocate), rank 0 to rank 1: shm, by loads and stores")
        .expect_stderr("(create), rank 1 to rank 0: shm, by messages")
        .expect_stderr("single copy is off: Operation not permitted");
    job()
        .mca("osc_ferry_single_copy", "0")
        .run()
        .expect_stderr("single copy is off: osc_ferry_single_copy is 0");
}

fn verbose_is_brief_at_first(site: Site) {
    let program = site.open_mpi.compile(&in_project("mpi-tests/programs/pscw_groups_change.c"));
    let lines = |level| {
        let outcome = Job::new(site, 6, &program).mca("osc_ferry_verbose", level).run();
        outcome.expect_success().stderr.lines().count()
    };
    // Three kinds of window. At first, two ranks each explain themselves and one peer.
    assert_eq!([lines("1"), lines("2")], [3 * 2 * 2, 3 * 6 * 6]);
}

fn stats_count_each_route(site: Site) {
    let job = || Job::special(site, 2, "some_of_each").mca("osc_ferry_stats", "1");
    let words = |job: Job| {
        job.run().expect_success().stderr.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let expected = "ferry: operations of rank 0 \
        loads and stores 4 puts 1000024 bytes loads and stores 1 gets 4 bytes loads and stores 2 atomics 8 bytes \
        shm single copy 1 puts 1000000 bytes \
        shm messages 3 puts 24 bytes shm messages 1 gets 4 bytes shm messages 2 atomics 8 bytes";
    let on_one_host = words(job());
    assert!(on_one_host.contains(expected), "{on_one_host}");
    let expected = "TCP messages 8 puts 2000048 bytes TCP messages 2 gets 8 bytes \
        TCP messages 4 atomics 16 bytes";
    let over_tcp = words(job().mca("osc_ferry_transports", "tcp"));
    assert!(over_tcp.contains(expected) && !over_tcp.contains("verbs"), "{over_tcp}");
    assert!(over_tcp.contains("ferry: 2 ranks spent "), "{over_tcp}");
}

fn a_fatal_error_names_the_access(site: Site) {
    let outcome = Job::special(site, 2, "who_serves").arg("stray").run();
    outcome
        .expect_failure()
        .expect_stderr("8 bytes at displacement 3 (unit 4) is outside the 16 bytes of rank 1");
}

fn steps_aside_in_an_unknown_open_mpi(site: Site) {
    // As under srun, which does not set this variable.
    let program = site.open_mpi.compile(&in_project("mpi-tests/special/who_serves_in_7.c"));
    let job = Job::new(site, 2, "env").arg("--unset=OMPI_COMM_WORLD_RANK").arg(program);
    let outcome = job.any_component().run();
    outcome.expect_success().expect_stdout("missing\nok");
    outcome.expect_stderr(
        "ferry: stepping aside: Open MPI v7.0.0 is not supported: ferry knows 4.1, 5.0 and 6.0",
    );
    outcome.expect(outcome.stderr.matches("ferry:").count() == 1, "one message");
}

fn a_killed_job_leaves_nothing(site: Site) {
    let outcome = Job::special(site, 2, "killed").run();
    let (segments, files): (Vec<_>, Vec<_>) = outcome
        .stdout
        .lines()
        .filter(|line| line.contains(" rw-s "))
        .partition(|line| line.contains("/SYSV"));
    outcome.expect_failure().expect(!segments.is_empty(), "ferry's segments");
    outcome.expect(files.iter().all(|file| !file.contains("ferry")), "no file of ferry's");
    // The inode of such a mapping is the segment's number.
    let left = std::fs::read_to_string("/proc/sysvipc/shm").unwrap();
    let left: Vec<_> = left.lines().filter_map(|line| line.split_whitespace().nth(1)).collect();
    let is_gone = |mapping: &&str| !left.contains(&mapping.split_whitespace().nth(4).unwrap());
    outcome.expect(segments.iter().all(is_gone), "no segment left");
}

fn a_killed_job_leaves_no_file(site: Site) {
    let outcome = Job::special(site, 2, "killed").in_ipc_namespaces().run();
    let is_ferrys = |word: &&str| word.starts_with("/dev/shm/ferry.");
    let files = Vec::from_iter(outcome.stdout.split_whitespace().filter(is_ferrys));
    outcome.expect_failure().expect(!files.is_empty(), "ferry's files");
    outcome.expect(files.iter().all(|file| !Path::new(file).exists()), "no file left");
}

fn a_death_is_noticed_in_another_ipc_namespace(site: Site) {
    let job = Job::special(site, 4, "lost_rank").arg("kill").in_ipc_namespaces().survive_deaths();
    let outcome = job.run_until(|stdout| stdout.lines().count() == 3);
    outcome
        .expect(outcome.stdout.matches("content\n").count() == 3, "every survivor to be content");
}
