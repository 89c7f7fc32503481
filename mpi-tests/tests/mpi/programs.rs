//! The self-checking programs. Comment lines in each say how it runs:
//!
//! - `// ranks: N`
//! - `// with: [PARAMETER=VALUE...] [-- ARGUMENT...]`: for its run.
//! - `// also: [PARAMETER=VALUE...] [-- ARGUMENT...]`: one more run, with these.
//! - `// prints: TEXT`: expected on stderr, which must otherwise hold nothing from ferry.
//! - `// needs: sessions`, `one host`, `two hosts`, `shm`, `tcp`, `verbs`, `no verbs` or `no ofi`: it is no
//!   test of other set-ups. Without `two cores` or `huge pages`, it is skipped.

use crate::job::Job;
use crate::open_mpi::{OpenMpi, in_project};
use crate::races::expect_no_race;
use crate::site::{Rig, Site};
use crate::{devices, ofi, trial_if, xpmem};
use libtest_mimic::Trial;
use std::path::{Path, PathBuf};

const RUST_PROGRAMS: [&str; 2] =
    [env!("CARGO_BIN_EXE_layouts_match_pack"), env!("CARGO_BIN_EXE_random_program_matches_model")];

fn directives(source: &Path, name: &str) -> Vec<String> {
    let (text, prefix) = (std::fs::read_to_string(source).unwrap(), format!("// {name}: "));
    text.lines().filter_map(|line| line.strip_prefix(&prefix)).map(String::from).collect()
}

fn meets(site: Site, need: &str) -> bool {
    match need {
        "sessions" => site.open_mpi != OpenMpi::V4,
        "one host" => matches!(site.rig, Rig::OneHost | Rig::Loopback),
        "two hosts" => site.rig == Rig::TwoHosts,
        "shm" => site.rig == Rig::OneHost,
        "tcp" => matches!(site.rig, Rig::Loopback | Rig::TwoHosts),
        "no verbs" => !site.rig.has_verbs(),
        "no ofi" => site.rig != Rig::Ofi,
        "two cores" | "huge pages" => true,
        "verbs" => site.rig.has_verbs(),
        _ => panic!("unknown need: {need}"),
    }
}

fn machine_has(need: &str) -> bool {
    match need {
        "two cores" => std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1),
        "huge pages" => {
            let setting = |path| std::fs::read_to_string(path).unwrap_or("[never]".into());
            let release = setting("/proc/sys/kernel/osrelease");
            let version = release.split('.').map_while(|number| number.parse::<u32>().ok());
            !setting("/sys/kernel/mm/transparent_hugepage/enabled").contains("[never]")
                && version.ge([6, 1])
        }
        _ => true,
    }
}

pub fn trials(site: Site) -> Vec<Trial> {
    let list =
        |folder| std::fs::read_dir(in_project(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut sources: Vec<PathBuf> =
        list("mpi-tests/programs").chain(list("mpi-tests/src/bin")).collect();
    sources.sort();
    sources.retain(|source| directives(source, "needs").iter().all(|need| meets(site, need)));
    // 5.0 has TCP on two hosts too, and CI has no time to run every program on both.
    if site.open_mpi == OpenMpi::V5 && site.rig == Rig::Loopback {
        sources.retain(|source| directives(source, "needs").iter().any(|need| need == "one host"));
    }
    let runs = sources.into_iter().flat_map(|source| {
        let first = directives(&source, "with").pop().unwrap_or_default();
        let mut variants: Vec<_> = [first].into_iter().chain(directives(&source, "also")).collect();
        // Both are part of shm. Two ranks on two hosts would not use it.
        let has_shm = site.rig == Rig::OneHost
            || (matches!(site.rig, Rig::TwoHosts | Rig::Ofi)
                && directives(&source, "ranks")[0] != "2");
        let is_about_shm = |it: &str| it.contains("single_copy") || it.contains("alloc_mem");
        let first = variants.remove(0);
        variants.retain(|variant| has_shm || !is_about_shm(variant));
        variants.insert(0, first);
        variants.retain(|variant| site.rig.has_verbs() || !variant.contains("ferry_nic_locks"));
        // The checking mode is the same under each Open MPI.
        variants.retain(|variant| site.open_mpi == OpenMpi::V4 || !variant.contains("races"));
        let is_among =
            |names: &[&str]| names.iter().any(|name| source.file_stem().unwrap() == *name);
        let is_for_devices = devices::are_at(site) && is_among(devices::PROGRAMS);
        let on_devices = devices::DEVICES.map(|device| (variants[0].clone(), Some(device)));
        let has_xpmem =
            (site.open_mpi, site.rig) == (OpenMpi::V4, Rig::OneHost) && is_among(xpmem::PROGRAMS);
        let on_xpmem = has_xpmem.then(|| (variants[0].clone(), Some("xpmem")));
        let is_for_providers = ofi::has_imitations(site) && is_among(ofi::PROGRAMS);
        let on_providers = ofi::PROVIDERS.map(|provider| (variants[0].clone(), Some(provider)));
        let runs = variants.into_iter().map(|variant| (variant, None)).chain(on_xpmem);
        let runs = runs.chain(on_providers.into_iter().filter(move |_| is_for_providers));
        let runs = runs.chain(on_devices.into_iter().filter(move |_| is_for_devices));
        runs.map(move |(variant, device)| (source.clone(), variant, device))
    });
    let one = |(source, variant, device): (PathBuf, String, Option<&'static str>)| {
        let detail = device.map_or(variant.clone(), |device| format!("on {device}"));
        let name = format!("{} {detail}", source.file_stem().unwrap().to_string_lossy());
        let lacking = directives(&source, "needs").into_iter().find(|need| !machine_has(need));
        let can_run = lacking.map_or(Ok(()), |need| Err(format!("it needs {need}")));
        trial_if(site, name.trim(), can_run, move |site| run(site, &source, &variant, device))
    };
    runs.map(one).collect()
}

fn run(site: Site, source: &Path, variant: &str, device: Option<&str>) {
    let ranks = directives(source, "ranks")[0].parse().unwrap();
    let mut job = match RUST_PROGRAMS
        .iter()
        .find(|program| Path::new(program).file_name() == source.file_stem())
    {
        Some(program) => Job::new(site, ranks, program).prebuilt(),
        None => Job::new(site, ranks, site.open_mpi.compile(source)),
    };
    if directives(source, "needs").iter().any(|need| need == "two cores") {
        job = job.alone();
    }
    job = match device {
        Some("xpmem") => xpmem::imitate(job),
        Some(provider) if site.rig == Rig::Ofi => ofi::imitate(job, provider),
        _ => device.into_iter().fold(job, devices::imitate),
    };
    let (parameters, arguments) = variant.split_once("--").unwrap_or((variant, ""));
    for (name, value) in
        parameters.split_whitespace().map(|setting| setting.split_once('=').unwrap())
    {
        job = job.mca(name, value);
    }
    let outcome = arguments.split_whitespace().fold(job, Job::arg).run();
    outcome.expect_success().expect(outcome.stdout == "ok\n", "just \"ok\"");
    if parameters.contains("checks=races") {
        return expect_no_race(&outcome);
    }
    let messages = directives(source, "prints");
    outcome.expect(!messages.is_empty() || !outcome.stderr.contains("ferry"), "silence from ferry");
    messages.iter().for_each(|message| _ = outcome.expect_stderr(message));
}
