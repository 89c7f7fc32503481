//! When ferry leaves a window to Open MPI's own components, or refuses it.

use crate::job::{Job, Outcome};
use crate::site::{Rig, Site};
use libtest_mimic::Trial;
use std::fs;

pub fn trials(site: Site) -> Vec<Trial> {
    match site.rig {
        Rig::OneHost => trials![
            site;
            different_versions_are_an_error,
            what_ferry_cannot_build_is_left_to_open_mpi
        ],
        Rig::TwoHosts => trials![
            site;
            a_foreign_fabric_is_left_to_open_mpi,
            a_foreign_fabric_is_ignored_on_request,
            a_foreign_fabric_that_nobody_serves_is_named_once
        ],
        _ => Vec::new(),
    }
}

fn different_versions_are_an_error(site: Site) {
    let outcome = Job::special(site, 3, "different_versions").run();
    let start = concat!("different versions of ferry: rank 0 has ", env!("CARGO_PKG_VERSION"), "+");
    outcome.expect_success().expect_stderr(start);
    let reports = outcome.stderr.matches(", and rank 2 has 99.0.0+0123abcd\n").count();
    outcome.expect(reports == 3 * 4, "a report from each rank for each window");
}

fn what_ferry_cannot_build_is_left_to_open_mpi(site: Site) {
    let job = Job::special(site, 2, "who_serves").mca("osc", "^ucx");
    let outcome =
        job.mca("osc_ferry_transports", "tcp").mca("osc_ferry_tcp_if_include", "ib7").run();
    outcome
        .expect_success()
        .expect_stdout("missing\nok")
        .expect_stderr("ferry: stepping aside for osc/");
    outcome.expect_stderr("no network interface is selected");
    let outcome = Job::special(site, 3, "cannot_build").mca("osc", "^ucx").run();
    outcome.expect_success().expect_stdout("ok\n").expect_stderr("cannot get random numbers");
}

/// A made-up `/sys/class`.
pub fn classes_with(device: &str) -> tempfile::TempDir {
    let classes = tempfile::tempdir().unwrap();
    let device = classes.path().join(device);
    fs::create_dir_all(device.join("ports/1")).unwrap();
    fs::write(device.join("ports/1/state"), "4: ACTIVE\n").unwrap();
    fs::write(device.join("node_type"), "4: RNIC\n").unwrap();
    fs::create_dir(device.join("device")).unwrap();
    let driver = device.file_name().unwrap().to_str().unwrap().split('_').next().unwrap();
    std::os::unix::fs::symlink(format!("../{driver}"), device.join("device/driver")).unwrap();
    classes
}

/// Only the second host has the device. The job may use any component, and any transport but ofi.
fn run_with(site: Site, device: &str, change: impl FnOnce(Job) -> Job) -> Outcome {
    let classes = classes_with(device);
    let job = Job::special(site, 3, "who_serves_on_a_fabric")
        .arg(classes.path())
        .env("FABRIC_HOSTS", "second");
    change(job.mca("osc", "^ucx").mca("osc_ferry_transports", "shm,verbs,tcp")).run()
}

const KEPT: &str = "shm,tcp shm,tcp shm,tcp shm ok\n";

fn a_foreign_fabric_is_left_to_open_mpi(site: Site) {
    for device in ["cxi/cxi0", "infiniband/hfi1_0"] {
        let outcome = run_with(site, device, |job| job);
        outcome.expect_success().expect_stdout("missing missing missing shm ok\n");
        outcome.expect(!outcome.stderr.contains("ferry"), "silence from ferry");
    }
}

fn a_foreign_fabric_is_ignored_on_request(site: Site) {
    for (name, value) in [("osc", "ferry"), ("osc_ferry_transports", "shm,tcp")] {
        let outcome = run_with(site, "cxi/cxi0", |job| job.mca(name, value));
        outcome.expect_success().expect_stdout(KEPT);
        outcome.expect(!outcome.stderr.contains("ferry"), "silence from ferry");
    }
}

fn a_foreign_fabric_that_nobody_serves_is_named_once(site: Site) {
    let none_accepts: fn(Job) -> Job = |job| job.mca("osc", "ferry,sm");
    let all_fail = |job: Job| job.arg("mca_osc_rdma_component").arg("mca_osc_pt2pt_component");
    for change in [none_accepts, all_fail] {
        let outcome = run_with(site, "infiniband/cxgb4_0", change);
        outcome.expect_success().expect_stdout(KEPT);
        outcome.expect_stderr("ferry: the host of rank 1 has iWARP, which ferry cannot drive");
        outcome.expect(outcome.stderr.matches("ferry:").count() == 1, "one message");
    }
}
