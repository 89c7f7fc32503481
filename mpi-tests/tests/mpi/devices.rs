//! Soft-RoCE made to answer as other devices do, by `mpi-tests/devices`. `scripts/test-verbs` builds that.

use crate::job::Job;
use crate::open_mpi::OpenMpi;
use crate::site::{Rig, Site, in_guest};
use libtest_mimic::Trial;

pub const DEVICES: [&str; 6] = ["mlx5", "omni-path", "hns", "qedr", "irdma", "smallest"];

/// The self-checking programs that run on each of them.
pub const PROGRAMS: &[&str] = &[
    "accumulate_ordering",
    "bad_ranges_write_nothing",
    "datatype_freed_in_flight",
    "datatype_lower_bounds",
    "dynamic_overlapping_regions",
    "every_op_on_every_type",
    "flush_proves_visibility",
    "keys_die_with_their_memory",
    "lock_writer_not_starved",
    "progress_target_outside_mpi",
    "pscw_empty_groups",
    "random_program_matches_model",
    "request_ops_noncontiguous",
    "two_peers_with_no_locked_memory_left",
    "verbs_registers_buffers_once",
];

/// What a device can do does not depend on Open MPI's version.
pub fn are_at(site: Site) -> bool {
    site.rig == Rig::Verbs && site.open_mpi == OpenMpi::V4 && in_guest()
}

/// With TCP forbidden.
pub fn imitate(job: Job, device: &str) -> Job {
    let library = concat!(env!("CARGO_TARGET_TMPDIR"), "/libdevice.so");
    job.env("LD_PRELOAD", library)
        .env("FERRY_DEVICE", device)
        .mca("osc_ferry_transports", "shm,verbs")
}

pub fn trials(site: Site) -> Vec<Trial> {
    if !are_at(site) {
        return Vec::new();
    }
    trials![
        site;
        a_peer_costs_the_same_in_a_small_job,
        a_peer_costs_the_same_in_a_larger_job,
        pinning_is_safe_from_fork_and_holds_nobody_up,
        memory_that_fork_would_corrupt_is_not_pinned,
        roce_travels_in_the_lossless_class,
        either_manager_takes_the_class_and_the_level,
        infiniband_takes_a_partition_and_asks_no_subnet_manager,
        a_partition_that_the_port_lacks_is_an_error
    ]
}

fn on_one_host(site: Site, ranks: usize, program: &str, device: &str) -> Job {
    let job = imitate(Job::special(site, ranks, program), device);
    job.on_one_host().mca("osc_ferry_transports", "verbs")
}

fn a_peer_costs_the_same_in_a_small_job(site: Site) {
    let job = on_one_host(site, 3, "verbs_peer_cost", "mlx5");
    job.mca("osc_ferry_verbs_on_demand", "1").run().expect_success().expect_stdout("ok\n");
}

fn a_peer_costs_the_same_in_a_larger_job(site: Site) {
    on_one_host(site, 8, "verbs_peer_cost", "mlx5").run().expect_success().expect_stdout("ok\n");
}

fn pinning_is_safe_from_fork_and_holds_nobody_up(site: Site) {
    on_one_host(site, 3, "verbs_pinning", "old-kernel")
        .run()
        .expect_success()
        .expect_stdout("ok\n");
}

fn memory_that_fork_would_corrupt_is_not_pinned(site: Site) {
    let job = imitate(Job::special(site, 2, "who_serves"), "old-kernel-too-late");
    let outcome = job.mca("osc", "^ucx").mca("osc_ferry_transports", "shm,verbs,tcp").run();
    outcome.expect_success().expect_stdout("missing\nok");
}

/// Both ranks' queue pairs must be as `path` says, and rank 0 must have made that many `dials` by rdma_cm.
fn expect_path(job: Job, path: &str, dials: usize) {
    let outcome = job.run();
    outcome.expect_success().expect_stdout(&format!("{path}, vector 0, {dials} by rdma_cm"));
    outcome.expect_stdout(&format!("{path}, vector 1, 0 by rdma_cm"));
}

fn roce_travels_in_the_lossless_class(site: Site) {
    let job = on_one_host(site, 2, "verbs_path", "qedr");
    expect_path(job, "class 106, level 0, partition 0, type of service 106", 1);
}

fn either_manager_takes_the_class_and_the_level(site: Site) {
    for dials in [0, 1] {
        let job = on_one_host(site, 2, "verbs_path", "hns")
            .mca("osc_ferry_verbs_rdma_cm", &dials.to_string())
            .mca("osc_ferry_verbs_traffic_class", "162")
            .mca("osc_ferry_verbs_service_level", "5");
        expect_path(job, "class 162, level 5, partition 0, type of service 162", dials);
    }
}

fn infiniband_takes_a_partition_and_asks_no_subnet_manager(site: Site) {
    let job = on_one_host(site, 2, "verbs_path", "omni-path")
        .mca("osc_ferry_verbs_partition_key", "0x12");
    expect_path(job, "class 0, level 0, partition 2, type of service 0", 0);
}

fn a_partition_that_the_port_lacks_is_an_error(site: Site) {
    let job = on_one_host(site, 2, "verbs_path", "omni-path")
        .mca("osc_ferry_verbs_partition_key", "0x99");
    job.run().expect_failure().expect_stderr("rxe0:1 is not in partition 0x99");
}
