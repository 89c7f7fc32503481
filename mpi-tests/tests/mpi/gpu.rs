//! Memory on a GPU. The driver is a fake, unless `FERRY_GPU` names a real one's library.

use crate::job::Job;
use crate::open_mpi::{OpenMpi, in_project};
use crate::site::{Rig, Site};
use crate::trial;
use libtest_mimic::Trial;
use std::path::PathBuf;

/// The library's name, and the compiler's flag for it.
type Fake = (&'static str, &'static str);

const CUDA: Fake = ("libcuda.so.1", "-UROCM");
const ROCM_5: Fake = ("libamdhip64.so.5", "-DROCM=5");
const ROCM_6: Fake = ("libamdhip64.so.6", "-DROCM=6");
/// ferry only looks for its name.
const UCX_MODULE: Fake = ("libuct_cuda.so.0", "-UROCM");

pub fn trials(site: Site) -> Vec<Trial> {
    // Three ranks on two hosts use shared memory and the network.
    let fake = match (site.rig, site.open_mpi == OpenMpi::V4) {
        (Rig::OneHost, true) => ROCM_5,
        (Rig::TwoHosts, false) => ROCM_6,
        (Rig::OneHost | Rig::TwoHosts | Rig::Ofi | Rig::Verbs, _) => CUDA,
        _ => return Vec::new(),
    };
    let mut all = vec![trial(site, "gpu_memory_works", move |site| gpu_memory_works(site, fake))];
    if site.rig == Rig::OneHost && std::env::var_os("FERRY_GPU").is_none() {
        all.extend(trials![site; gpu_windows_go_to_components_that_know_the_gpu]);
        all.extend(
            trials![site; gpu_support_can_be_turned_off].into_iter().filter(|_| fake == ROCM_5),
        );
    }
    all
}

fn library(site: Site, (name, flag): Fake) -> PathBuf {
    site.open_mpi.compile_fake(name, &["mpi-tests/gpu/fake_driver.c"], flag)
}

fn job(site: Site, ranks: usize, name: &str) -> Job {
    Job::new(site, ranks, site.open_mpi.compile(&in_project(&format!("mpi-tests/gpu/{name}.c"))))
}

fn gpu_memory_works(site: Site, fake: Fake) {
    let driver = std::env::var_os("FERRY_GPU").unwrap_or_else(|| library(site, fake).into());
    let outcome = job(site, 3, "gpu_memory").arg(driver).run();
    outcome.expect_success().expect(outcome.stdout == "ok\n", "just \"ok\"");
    // A device address would fail to register, with a warning. The program causes the other failure.
    let mut messages = outcome.stderr.lines().filter(|line| line.contains("ferry"));
    let is_expected = |line: &str| line.ends_with("StreamSynchronize failed with code 719");
    outcome.expect(messages.all(is_expected), "no other message from ferry");
}

/// The CPU reaches the program's managed memory all the same.
fn gpu_support_can_be_turned_off(site: Site) {
    let job = job(site, 2, "who_serves_gpu_memory").arg(library(site, CUDA));
    let outcome = job.mca("osc_ferry_gpu", "0").mca("osc_ferry_verbose", "1").run();
    outcome.expect_success().expect_stderr("rank 1 to rank 1: self, by loads and stores");
    outcome.expect(!outcome.stderr.contains("GPU"), "no word of a GPU");
}

fn gpu_windows_go_to_components_that_know_the_gpu(site: Site) {
    let job =
        job(site, 2, "who_serves_gpu_memory").mca("osc", "^pt2pt").mca("osc_ferry_verbose", "1");
    // osc/ucx would otherwise want InfiniBand.
    let job = job.mca("opal_common_ucx_tls", "any").mca("opal_common_ucx_devices", "any");
    let job = job.env("UCX_TLS", "self,sm").arg(library(site, CUDA));
    let outcome = job.arg(library(site, UCX_MODULE)).run();
    let (servers, takers): (_, &[_]) = match site.open_mpi {
        OpenMpi::V4 => ("shm\nmissing\nok\n", &["ucx"]),
        _ => ("shm\nshm\nshm\nmissing\nmissing\nmissing\nok\n", &["rdma", "ucx"]),
    };
    outcome.expect_success().expect(outcome.stdout == servers, servers);
    for name in takers {
        outcome.expect_stderr(&format!(
            "stepping aside for osc/{name}: the window has memory on a GPU"
        ));
    }
}
