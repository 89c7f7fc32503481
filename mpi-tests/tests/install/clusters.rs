//! The packages as clusters use them: through a module, and on an old C library.

use crate::account::{Account, run};
use crate::open_mpi::{OpenMpi, in_project, output_of};
use crate::packages::{package, unpack_tarball};
use libtest_mimic::Trial;
use std::env::consts::ARCH;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

const JOB: [&str; 5] = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"];

pub fn trials(open_mpi: OpenMpi) -> Vec<Trial> {
    let mut trials = trials![open_mpi; loading_the_module_is_enough_and_silent];
    trials.extend(match open_mpi {
        OpenMpi::V4 => {
            trials![open_mpi; the_module_keeps_the_users_path_and_unloads, the_rpm_has_the_module]
        }
        // Debian's Open MPI needs a newer C library itself.
        _ => trials![open_mpi; a_job_runs_on_glibc_2_28],
    });
    trials
}

/// A shell that loads the module `ferry` from `modules`, and then runs `script` on its arguments.
fn with_module(account: &Account, modules: &Path, script: &str) -> Command {
    let module = r#"module() { eval "$(/usr/bin/tclsh /usr/lib/modulecmd.tcl bash "$@")"; }"#;
    let mut shell = account.command("bash");
    shell.args(["-ec", &format!("{module}; module load ferry; {script}"), "-"]);
    shell.env("MODULEPATH", modules);
    shell
}

fn loading_the_module_is_enough_and_silent(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    let mut job = with_module(&account, &unpack_tarball(&account).join("modulefiles"), r#""$@""#);
    job.args(JOB).arg(open_mpi.compile(&in_project("docs/examples/counter.c")));
    // Without a device, 5.0's osc/ucx prints errors whether or not ferry is there.
    let outcome = run(job.env("OMPI_MCA_osc", "^ucx"));
    outcome.expect_status(0).expect_text("drew ticket 1 (ferry: shm)");
    assert!(outcome.text.lines().all(|line| line.contains("drew ticket")), "{}", outcome.text);
}

fn the_module_keeps_the_users_path_and_unloads(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    let root = unpack_tarball(&account).canonicalize().unwrap();
    let show = "echo [${OMPI_MCA_opal_mca_base_component_path-unset}] $(command -v ferry-info)";
    let script = format!("{show}; module unload ferry; {show}");
    let mut shell = with_module(&account, &root.join("modulefiles"), &script);
    let outcome = run(shell.env("OMPI_MCA_mca_base_component_path", "/mine:SYSTEM_DEFAULT"));
    let root = root.display();
    let expected = format!("[{root}/lib:/mine:SYSTEM_DEFAULT] {root}/bin/ferry-info\n[unset]\n");
    assert_eq!(outcome.text, expected);
}

fn the_rpm_has_the_module(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    let (rpm, root) = (package(".rpm"), account.folder("root"));
    let needs = output_of(Command::new("rpm").args(["--query", "--requires", "--package", rpm]));
    let minor = |need: &str| need.split_once("GLIBC_2.")?.1.split(['.', ')']).next()?.parse().ok();
    assert!(matches!(needs.lines().filter_map(minor).max(), Some(..=28_u32)), "{needs}");
    let unpack = r#"rpm2cpio "$0" | cpio --extract --make-directories"#;
    output_of(Command::new("sh").args(["-c", unpack, rpm]).current_dir(&root));
    run(&mut with_module(&account, &root.join("usr/share/modulefiles"), "ferry-info"))
        .expect_working(&root.join("opt/ferry/lib/mca_osc_ferry.so"));
}

/// The folder that a variable of `scripts/paths` names.
pub fn project_path(variable: &str) -> PathBuf {
    let script = format!(r#"source "$0" && printf %s "${variable}""#);
    output_of(Command::new("bash").args(["-c", &script]).arg(in_project("scripts/paths"))).into()
}

/// Each rank is `ferry-info`, so both files run, and TCP makes ferry start its threads.
fn a_job_runs_on_glibc_2_28(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    let root = unpack_tarball(&account);
    let glibc = project_path("GLIBC").join(format!("{ARCH}-conda-linux-gnu/sysroot/lib64"));
    let libmpi = open_mpi.library_path().unwrap();
    let libraries = std::env::join_paths([&glibc, &libmpi]).unwrap();
    let loader = glibc.join("ld-2.28.so");
    let mut job = with_module(&account, &root.join("modulefiles"), r#""$@""#);
    job.args(JOB).args([loader.as_os_str(), OsStr::new("--library-path"), &libraries]);
    job.arg(root.join("bin/ferry-info")).arg("--as-rank").arg(libmpi);
    run(job.env("OMPI_MCA_osc_ferry_transports", "tcp"))
        .expect_status(0)
        .expect_text("finished:tcp\n");
}
