//! libfabric: when it is used, what it refuses, and the providers that `mpi-tests/fabrics` imitates.

use crate::job::{Job, Outcome};
use crate::open_mpi::{OpenMpi, in_project};
use crate::site::{Rig, Site, verbs_hosts};
use crate::step_aside::classes_with;
use libtest_mimic::Trial;
use std::sync::OnceLock;

pub const PROVIDERS: [&str; 3] = ["cxi", "efa", "opx"];

/// The self-checking programs that run on each of them.
pub const PROGRAMS: &[&str] = &[
    "accumulate_ordering",
    "dynamic_overlapping_regions",
    "finalize_with_live_window",
    "flush_proves_visibility",
    "progress_target_outside_mpi",
    "puts_keep_their_order",
    "random_program_matches_model",
    "request_ops_noncontiguous",
];

/// What a provider can do does not depend on Open MPI's version.
pub fn has_imitations(site: Site) -> bool {
    site.rig == Rig::Ofi && site.open_mpi == OpenMpi::V4 && verbs_hosts().is_none()
}

pub fn imitate(job: Job, provider: &str) -> Job {
    static LIBRARY: OnceLock<String> = OnceLock::new();
    let library = LIBRARY.get_or_init(|| {
        let sources = ["mpi-tests/fabrics/objects.c", "mpi-tests/fabrics/transfers.c"];
        let options = "-Wl,-Bsymbolic,-soname,libprovider.so";
        OpenMpi::V4.compile_fake("libprovider.so", &sources, options).to_string_lossy().into()
    });
    job.env("LD_PRELOAD", library).env("FERRY_FABRIC", provider).env("FI_PROVIDER", "none")
}

pub fn trials(site: Site) -> Vec<Trial> {
    if site.rig != Rig::Ofi || verbs_hosts().is_some() {
        return Vec::new();
    }
    let mut trials = trials![
        site;
        ofi_serves_a_fabric_only_where_nothing_else_does_or_a_tool_is_on,
        ofi_works_beside_open_mpis_own_endpoints
    ];
    if has_imitations(site) {
        trials.extend(trials![
            site;
            ofi_displaces_nothing_unasked,
            ofi_leaves_tcp_to_the_hosts_without_the_fabric,
            ofi_names_what_a_provider_lacks,
            ofi_holds_nothing_for_an_unused_peer,
            ofi_counts_its_operations_and_spreads_ranks_over_the_nics
        ]);
    }
    trials
}

/// Prints the transports of three windows across the hosts, and of one on a single rank.
fn on_slingshot(site: Site, hosts: &str, change: impl FnOnce(Job) -> Job) -> Outcome {
    let classes = classes_with("cxi/cxi0");
    let job = Job::special(site, 3, "who_serves_on_a_fabric")
        .arg(classes.path())
        .env("FABRIC_HOSTS", hosts);
    let outcome = change(job.mca("osc", "^ucx").mca("osc_ferry_transports", "")).run();
    outcome.expect_success();
    outcome
}

const BY_OFI: &str = "shm,ofi shm,ofi shm,ofi shm ok\n";
const BY_TCP: &str = "shm,tcp shm,tcp shm,tcp shm ok\n";
const BY_OPEN_MPI: &str = "missing missing missing shm ok\n";

fn ofi_serves_a_fabric_only_where_nothing_else_does_or_a_tool_is_on(site: Site) {
    let outcome =
        on_slingshot(site, "both", |job| imitate(job, "cxi").env("FERRY_FABRIC_IS_TAKEN", "1"));
    outcome
        .expect_stdout(BY_OPEN_MPI)
        .expect(!outcome.stderr.contains("ferry"), "silence from ferry");
    for (name, value) in [
        ("osc", "ferry,sm"),
        ("osc", "ferry"),
        ("osc_ferry_checks", "races"),
        ("osc_ferry_stats", "1"),
        ("osc_ferry_transports", "shm,ofi,tcp"),
    ] {
        let outcome = on_slingshot(site, "both", |job| imitate(job, "cxi").mca(name, value));
        outcome
            .expect_stdout(BY_OFI)
            .expect(!outcome.stderr.contains("no other component"), "no complaint");
    }
}

fn ofi_displaces_nothing_unasked(site: Site) {
    on_slingshot(site, "none", |job| imitate(job, "cxi").mca("osc_ferry_stats", "1"))
        .expect_stdout(BY_TCP);
    for list in ["^ofi", "^verbs"] {
        let ask = |job| imitate(job, "cxi").mca("osc", "ferry").mca("osc_ferry_transports", list);
        on_slingshot(site, "both", ask).expect_stdout(BY_TCP);
    }
    // libfabric's own TCP is no reason to leave ferry's.
    let outcome =
        on_slingshot(site, "both", |job| job.env("FI_PROVIDER", "").mca("osc", "ferry,sm"));
    outcome
        .expect_stdout(BY_TCP)
        .expect_stderr("none of its providers cxi, efa and opx finds a device");
    on_slingshot(site, "both", |job| job.env("FI_PROVIDER", "").mca("osc_ferry_stats", "1"))
        .expect_stdout(BY_OPEN_MPI);
}

fn ofi_leaves_tcp_to_the_hosts_without_the_fabric(site: Site) {
    let outcome = on_slingshot(site, "second", |job| imitate(job, "cxi").mca("osc", "ferry,sm"));
    outcome
        .expect_stdout(BY_TCP)
        .expect_stderr("the host of rank 1 has Slingshot, which ferry has not run on");
}

fn ofi_names_what_a_provider_lacks(site: Site) {
    let job = || Job::special(site, 2, "who_serves");
    for (job, message) in [
        (imitate(job(), "hasty"), "its provider hasty lacks FI_DELIVERY_COMPLETE"),
        (job().env("FI_PROVIDER", "shm"), "its provider shm lacks messages between hosts"),
        (
            job().env("FI_PROVIDER", "cxi"),
            "FI_PROVIDER is cxi, and no such provider finds a device",
        ),
    ] {
        job.run()
            .expect_failure()
            .expect_stderr(&format!("ferry: libfabric cannot be used: {message}"));
    }
    let outcome = job().env("FI_PROVIDER", "cxi").mca("osc_ferry_transports", "ofi,tcp").run();
    outcome
        .expect_success()
        .expect_stdout("tcp\nok")
        .expect_stderr("the other transports are used instead");
}

/// Each rank's barrier has two of the four ranks of the other host.
fn ofi_holds_nothing_for_an_unused_peer(site: Site) {
    let job = imitate(Job::special(site, 8, "who_serves"), "opx").env("FERRY_FABRIC_PEERS", "2");
    job.run().expect_success().expect_stdout("shm,ofi\nok");
}

fn ordered_puts(site: Site, ranks: usize) -> Job {
    Job::new(
        site,
        ranks,
        site.open_mpi.compile(&in_project("mpi-tests/programs/puts_keep_their_order.c")),
    )
}

fn ofi_counts_its_operations_and_spreads_ranks_over_the_nics(site: Site) {
    let job = imitate(ordered_puts(site, 4), "efa")
        .mca("osc_ferry_verbose", "2")
        .mca("osc_ferry_stats", "1");
    let outcome = job.run();
    outcome
        .expect_success()
        .expect_stderr("rank 0 to rank 1: ofi (another host), on efa0 of libfabric's efa");
    outcome.expect_stderr("rank 2 to rank 1: ofi (another host), on efa1 of libfabric's efa");
    for kind in [" puts ", " gets "] {
        let is_counted =
            outcome.stderr.lines().any(|line| line.starts_with("  ofi RMA") && line.contains(kind));
        outcome.expect(is_counted, "operations by ofi RMA");
    }
}

fn ofi_works_beside_open_mpis_own_endpoints(site: Site) {
    let job = ordered_puts(site, 2).mca("pml", "cm").mca("mtl", "ofi").mca("btl", "self");
    // The list is 4.1's parameter, and then 5.0's.
    let job = job
        .mca("mtl_ofi_provider_include", "tcp;ofi_rxm")
        .mca("opal_common_ofi_provider_include", "tcp;ofi_rxm,tcp");
    job.run().expect_success().expect_stdout("ok\n");
}
