//! What tools see of ferry: MPI_T, and Open MPI's monitoring.

use crate::job::Job;
use crate::open_mpi::in_project;
use crate::site::Site;
use libtest_mimic::Trial;

pub fn trials(site: Site) -> Vec<Trial> {
    trials![site; mpi_t_has_the_statistics, monitoring_counts_as_for_other_components]
}

fn mpi_t_has_the_statistics(site: Site) {
    let manual = std::fs::read_to_string(in_project("docs/profile.md")).unwrap();
    let rows = manual.lines().filter_map(|row| row.strip_prefix("| `osc_ferry_")?.split_once('`'));
    let mut documented = String::new();
    for (path, _) in rows {
        if path.ends_with("_time") {
            documented += &format!("osc_ferry_{path}\n");
            continue;
        }
        for kind in ["puts", "gets", "atomics"] {
            let name = format!("osc_ferry_{}", path.replace("KIND", kind));
            documented += &format!("{name}\n{name}_bytes\n");
        }
    }
    let outcome = Job::special(site, 2, "counters").run();
    outcome.expect_success().expect(outcome.stderr.is_empty(), "silence");
    assert_eq!(outcome.stdout, documented + "ok\n");
}

fn monitoring_counts_as_for_other_components(site: Site) {
    let traffic = |pml, component, proof| {
        let job = Job::special(site, 2, "monitored").mca("pml", pml).mca("btl", "self,vader");
        let job = job.mca("osc", &format!("monitoring,{component}"));
        // A file for each rank, since their lines could run into each other on standard output.
        let folder = tempfile::tempdir().unwrap();
        let job = job.mca("pml_monitoring_filename", &format!("{}/rank", folder.path().display()));
        let job = job.mca("pml_monitoring_enable", "1").mca("pml_monitoring_enable_output", "3");
        job.run().expect_success().expect_stdout(proof);
        let files = std::fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path());
        let report: String = files.map(|file| std::fs::read_to_string(file).unwrap()).collect();
        let mut traffic: Vec<_> = report
            .lines()
            .filter(|it| it.starts_with("S\t") || it.starts_with("R\t"))
            .map(String::from)
            .collect();
        traffic.sort();
        traffic
    };
    let ferrys = traffic("ob1,monitoring", "ferry", "shm\n");
    assert_eq!(ferrys.len(), 4, "each rank sends and receives: {ferrys:?}");
    assert_eq!(ferrys, traffic("ob1,monitoring", "sm", "missing\n"));
    // Open MPI has no counters then.
    assert_eq!(traffic("ob1", "ferry", "shm\n"), [""; 0]);
}
