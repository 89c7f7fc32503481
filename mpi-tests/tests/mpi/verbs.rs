//! Choosing devices and connection managers, locked memory, and lost peers, over verbs.

use crate::job::Job;
use crate::site::{Rig, Site, in_guest};
use libtest_mimic::Trial;

pub fn trials(site: Site) -> Vec<Trial> {
    if site.rig != Rig::Verbs {
        return Vec::new();
    }
    let mut trials = trials![
        site;
        either_connection_manager_works,
        verbs_alone_works_on_one_host_too,
        little_locked_memory_is_named,
        a_killed_target_leaves_nothing
    ];
    // These name Soft-RoCE's devices, or rely on its lack of device memory.
    if in_guest() {
        trials.extend(trials![
            site;
            the_device_and_gid_can_be_chosen,
            a_lock_falls_back_to_host_memory,
            pml_ucx_sends_from_new_windows
        ]);
    }
    trials
}

fn either_connection_manager_works(site: Site) {
    for uses_rdma_cm in ["0", "1"] {
        let job = Job::special(site, 2, "sockets").mca("osc_ferry_verbs_rdma_cm", uses_rdma_cm);
        let outcome = job.mca("osc_ferry_transports", "shm,verbs").run();
        outcome.expect_success().expect(!outcome.stdout.contains("is connected to"), "no socket");
    }
}

fn verbs_alone_works_on_one_host_too(site: Site) {
    let job = Job::special(site, 4, "who_serves").mca("osc_ferry_transports", "verbs");
    job.run().expect_success().expect_stdout("verbs\nok");
}

fn little_locked_memory_is_named(site: Site) {
    let job = |limit| Job::special(site, 2, "little_locked_memory").arg(limit);
    let named =
        |limit| format!("raise the locked-memory limit (`ulimit -l`), which is {limit} KiB");
    job("64").run().expect_success().expect_stdout("tcp\nok").expect_stderr(&named(64));
    job("64")
        .mca("osc_ferry_transports", "shm,verbs")
        .run()
        .expect_failure()
        .expect_stderr(&named(64));
    // Enough for the queues, then for the window too, and never for the buffers as well.
    for (limit, instead) in [("8192", "takes messages"), ("24576", "are copied")] {
        let outcome = job(limit).run();
        outcome.expect_success().expect_stdout("verbs\nok").expect_stderr(instead);
        outcome.expect_stderr(&named(limit.parse().unwrap()));
        // The second window never fits, and no earlier warning may hide that.
        outcome.expect_stderr("takes messages");
    }
}

fn a_killed_target_leaves_nothing(site: Site) {
    for uses_rdma_cm in ["0", "1"] {
        let job =
            Job::special(site, 2, "killed_target").mca("osc_ferry_verbs_rdma_cm", uses_rdma_cm);
        job.survive_deaths().run_until(|stdout| !stdout.is_empty()).expect_stdout("content\n");
    }
}

fn the_device_and_gid_can_be_chosen(site: Site) {
    let job = || Job::special(site, 2, "sockets").mca("osc_ferry_verbose", "1");
    job().run().expect_stderr("rank 1 to rank 0: verbs (another host), on rxe1:1 with GID 1");
    let alone = job()
        .on_one_host()
        .mca("osc_ferry_transports", "verbs")
        .mca("osc_ferry_verbs_device", "rxe0:1");
    alone
        .mca("osc_ferry_verbs_gid_index", "0")
        .run()
        .expect_success()
        .expect_stderr("on rxe0:1 with GID 0");
    for (name, value, message) in
        [("device", "mlx5_7", "rxe0:1 is not mlx5_7"), ("gid_index", "99", "rxe0:1 has no GID 99")]
    {
        job()
            .mca(&format!("osc_ferry_verbs_{name}"), value)
            .run()
            .expect_failure()
            .expect_stderr(message);
    }
}

fn a_lock_falls_back_to_host_memory(site: Site) {
    let program = site
        .open_mpi
        .compile(&crate::open_mpi::in_project("mpi-tests/programs/nic_locks_exclude.c"));
    let job = Job::new(site, 2, program).mca("osc_ferry_device_memory_retries", "3");
    let outcome = job.mca("osc_ferry_verbose", "1").run();
    outcome.expect_success().expect_stderr("its lock is in host memory");
    outcome
        .expect(!outcome.stderr.contains("retry"), "no retry, since memory is not what is lacking");
}

/// Point-to-point traffic goes through Soft-RoCE, and so through UCX's registration cache.
fn pml_ucx_sends_from_new_windows(site: Site) {
    let job = Job::special(site, 2, "send_from_new_windows")
        .on_one_host()
        .mca("pml", "ucx")
        .mca("btl", "self,vader")
        .mca("opal_common_ucx_tls", "any")
        .mca("opal_common_ucx_devices", "any")
        .env("UCX_TLS", "self,rc_verbs,ud_verbs")
        .env("UCX_NET_DEVICES", "rxe0:1")
        .env("UCX_IB_GID_INDEX", "1")
        .env("UCX_UD_ETH_DGID_CHECK", "n")
        .env("UCX_RC_RX_QUEUE_LEN", "256")
        .env("UCX_KEEPALIVE_INTERVAL", "inf");
    job.run().expect_success().expect_stdout("ok\n");
}
