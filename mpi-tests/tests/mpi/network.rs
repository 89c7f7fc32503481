//! Interfaces, ports, strangers and lost peers.

use crate::job::Job;
use crate::site::{Rig, Site};
use libtest_mimic::Trial;

pub fn trials(site: Site) -> Vec<Trial> {
    match site.rig {
        Rig::OneHost | Rig::Ofi | Rig::Verbs | Rig::SlowVerbs => {
            trials![site; a_killed_peer_is_an_error]
        }
        Rig::Loopback => trials![site; ports_come_from_the_range],
        Rig::TwoHosts => trials![
            site;
            finding_the_hosts_frees_no_communicator,
            interfaces_can_be_chosen,
            dead_addresses_do_not_hold_up_a_connection,
            unreachable_ranks_fail_the_window,
            a_lack_of_descriptors_is_named,
            a_killed_peer_is_an_error,
            a_reset_is_an_error,
            a_partition_is_an_error
        ],
    }
}

fn finding_the_hosts_frees_no_communicator(site: Site) {
    let outcome = Job::special(site, 4, "frees_no_communicator").run();
    outcome.expect_success().expect_stdout("shm,tcp\nok");
}

/// `sockets.c` prints a line for each of ferry's sockets.
fn sockets(site: Site) -> Job {
    Job::special(site, 2, "sockets").more_networks()
}

fn interfaces_can_be_chosen(site: Site) {
    for (parameter, list, address) in [
        ("include", "10.78.0.0/24", "10.78.0.2"),
        ("include", "fd78::/64", "fd78::2"),
        ("include", "eth0", "10.77.0.2"),
        ("exclude", "eth0,dead0,fd78::/64", "10.78.0.2"),
    ] {
        let outcome = sockets(site).mca(&format!("osc_ferry_tcp_if_{parameter}"), list).run();
        outcome.expect_success().expect_stdout(&format!("rank 0 is connected to {address} "));
        let is_stray = |line: &str| {
            line.starts_with("rank 1 listens on ")
                && !line.contains(address)
                && !line.contains(" 127.")
                && !line.contains(" ::1")
        };
        outcome.expect(!outcome.stdout.lines().any(is_stray), "no other listener");
    }
}

/// The first address that each rank tries swallows what is sent to it. The job would run out of
/// time long before that attempt does.
fn dead_addresses_do_not_hold_up_a_connection(site: Site) {
    let job = sockets(site)
        .mca("osc_ferry_tcp_if_include", "dead0,fd78::/64")
        .mca("osc_ferry_timeout", "3600");
    job.run()
        .expect_success()
        .expect_stdout("rank 1 listens on 10.79.0.2 ")
        .expect_stdout("rank 0 is connected to fd78::2 ");
}

fn unreachable_ranks_fail_the_window(site: Site) {
    for (name, value, message) in [
        (
            "transports",
            "shm",
            "osc_ferry_transports leaves no way to reach rank 1, on another host",
        ),
        (
            "tcp_if_include",
            "ib7",
            "no network interface is selected; this host has lo 127.0.0.1/8, eth0 10.77.0.",
        ),
    ] {
        sockets(site)
            .mca(&format!("osc_ferry_{name}"), value)
            .run()
            .expect_failure()
            .expect_stderr(message);
    }
    let job = sockets(site).mca("osc_ferry_tcp_if_include", "dead0").mca("osc_ferry_timeout", "1");
    job.run().expect_failure().expect_stderr(" is lost: cannot connect to 10.79.0.");
}

fn a_lack_of_descriptors_is_named(site: Site) {
    for (when, message) in
        [("at-first", "cannot listen on ports"), ("later", "cannot accept connections")]
    {
        let outcome =
            Job::special(site, 2, "no_descriptors").arg(when).mca("osc_ferry_timeout", "1").run();
        outcome.expect_success().expect_stderr(message).expect_stderr("Too many open files");
    }
    Job::special(site, 2, "no_descriptors").arg("softly").run().expect_success();
}

fn ports_come_from_the_range(site: Site) {
    // Below the ephemeral ports, so no other program's connection is in the way.
    let job = |range| {
        let job = Job::special(site, 2, "sockets").mca("osc_ferry_tcp_if_include", "127.0.0.1/32");
        job.mca("osc_ferry_tcp_port_min", "29371").mca("osc_ferry_tcp_port_range", range).alone()
    };
    job("2")
        .run()
        .expect_success()
        .expect_stdout("listens on 127.0.0.1 29371")
        .expect_stdout("listens on 127.0.0.1 29372");
    job("1")
        .run()
        .expect_failure()
        .expect_stderr("cannot listen on ports 29371 to 29371: Address already in use");
}

fn lose_a_rank(site: Site, how: &str, survivors: usize) {
    let mut job = Job::special(site, 4, "lost_rank").arg(how);
    if site.rig == Rig::TwoHosts {
        job = job
            .more_networks()
            .mca("osc_ferry_tcp_if_include", "10.78.0.0/24")
            .mca("osc_ferry_timeout", "2");
    }
    expect_survivors(job, survivors);
}

/// Launchers never finish a job that loses a rank, so it is ended once each survivor has given its verdict.
pub fn expect_survivors(job: Job, survivors: usize) {
    let outcome = job.survive_deaths().run_until(|stdout| stdout.lines().count() == survivors);
    outcome.expect(
        outcome.stdout.matches("content\n").count() == survivors,
        "every survivor to be content",
    );
}

fn a_killed_peer_is_an_error(site: Site) {
    lose_a_rank(site, "kill", 3);
}

fn a_reset_is_an_error(site: Site) {
    lose_a_rank(site, "reset", 4);
}

fn a_partition_is_an_error(site: Site) {
    lose_a_rank(site, "partition", 4);
}
