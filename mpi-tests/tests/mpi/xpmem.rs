//! Windows on private memory where there is XPMEM. The library is a fake.

use crate::job::Job;
use crate::network::expect_survivors;
use crate::open_mpi::{OpenMpi, in_project};
use crate::site::{Rig, Site};
use libtest_mimic::Trial;
use std::sync::OnceLock;

/// The self-checking programs that run on it too.
pub const PROGRAMS: &[&str] = &[
    "accumulate_ordering",
    "bad_ranges_write_nothing",
    "dynamic_adjacent_regions",
    "dynamic_many_regions",
    "dynamic_overlapping_regions",
    "env_fork",
    "fence_orders_every_path",
    "finalize_with_live_window",
    "flush_orders_stores_before_loads",
    "mixed_accumulate_and_fetch_op",
    "random_program_matches_model",
    "request_ops_noncontiguous",
    "threads_create_free_windows",
    "threads_share_a_window",
];

pub fn trials(site: Site) -> Vec<Trial> {
    match site.rig {
        Rig::OneHost => trials![
            site;
            xpmem_reaches_private_memory,
            a_page_that_xpmem_cannot_reach_takes_messages,
            a_killed_peer_is_an_error_with_xpmem,
            xpmem_can_be_turned_off
        ],
        _ => Vec::new(),
    }
}

pub fn imitate(job: Job) -> Job {
    static LIBRARY: OnceLock<String> = OnceLock::new();
    let library = LIBRARY.get_or_init(|| {
        let sources = ["mpi-tests/xpmem/fake_library.c"];
        let options = "-D_GNU_SOURCE -Wl,-soname,libxpmem.so.0,-z,now";
        OpenMpi::V4.compile_fake("libxpmem.so.0", &sources, options).to_string_lossy().into()
    });
    job.env("LD_PRELOAD", library)
}

fn private_memory(site: Site) -> Job {
    imitate(Job::new(
        site,
        3,
        site.open_mpi.compile(&in_project("mpi-tests/xpmem/private_memory.c")),
    ))
}

fn xpmem_reaches_private_memory(site: Site) {
    private_memory(site).run().expect_success().expect_stdout("ok\n");
}

fn a_page_that_xpmem_cannot_reach_takes_messages(site: Site) {
    private_memory(site).env("HIDES_A_PAGE", "1").run().expect_success().expect_stdout("ok\n");
}

fn a_killed_peer_is_an_error_with_xpmem(site: Site) {
    expect_survivors(imitate(Job::special(site, 4, "lost_rank")).arg("kill"), 3);
}

fn xpmem_can_be_turned_off(site: Site) {
    let program =
        site.open_mpi.compile(&in_project("mpi-tests/programs/out_of_range_is_an_error.c"));
    for (value, said) in
        [("1", "(same host, through XPMEM)"), ("0", "XPMEM is off: osc_ferry_xpmem is 0")]
    {
        let job = imitate(Job::new(site, 2, &program)).mca("osc_ferry_verbose", "1");
        job.mca("osc_ferry_xpmem", value).run().expect_success().expect_stderr(said);
    }
}
