//! A scratch home, on a machine that has Open MPI but no compiler.

use crate::open_mpi::{OpenMpi, in_project};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

pub const PLUGIN: &str = ".openmpi/components/mca_osc_ferry.so";
pub const INFO: &str = ".local/bin/ferry-info";

/// All that installing a package may need, besides Open MPI.
const TOOLS: &str = "bash dirname grep install mv realpath rm sed";

pub struct Account {
    open_mpi: OpenMpi,
    home: TempDir,
}

pub struct Outcome {
    status: Option<i32>,
    /// Standard output, then standard error.
    pub text: String,
}

impl Account {
    pub fn new(open_mpi: OpenMpi) -> Self {
        let account = Self { open_mpi, home: TempDir::with_prefix("ferry user ").unwrap() };
        let tools = account.folder("tools");
        for tool in TOOLS.split(' ') {
            symlink(Path::new("/usr/bin").join(tool), tools.join(tool)).unwrap();
        }
        symlink(open_mpi.tool("mpirun"), tools.join("mpirun")).unwrap();
        account
    }

    pub fn path(&self, in_home: &str) -> PathBuf {
        self.home.path().join(in_home)
    }

    pub fn folder(&self, in_home: &str) -> PathBuf {
        fs::create_dir_all(self.path(in_home)).unwrap();
        self.path(in_home)
    }

    /// Nothing in its environment mentions ferry's files, and its traffic stays on loopback.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("/usr/bin/timeout");
        command.args(["--kill-after=5", "900"]).arg(program).current_dir(&self.home).env_clear();
        command.env("HOME", self.home.path()).env("PATH", self.path("tools")).envs([
            ("MPIEXEC_TIMEOUT", "60"),
            ("OMPI_MCA_plm", "^rsh"),
            ("OMPI_MCA_pml", "ob1"),
            ("OMPI_MCA_btl", "self,vader"),
            ("OMPI_MCA_osc_ferry_tcp_if_include", "lo"),
        ]);
        command
    }

    /// Runs the C example under a plain `mpirun`.
    pub fn expect_example_to_use_ferry(&self) {
        let mut job = self.command("mpirun");
        job.args(["--allow-run-as-root", "--oversubscribe", "-n", "2"])
            .arg(self.open_mpi.compile(&in_project("docs/examples/counter.c")));
        run(&mut job).expect_status(0).expect_text("drew ticket 1 (ferry: shm)");
    }

    #[track_caller]
    pub fn expect_nothing_installed(&self) {
        assert!(!self.path(PLUGIN).exists() && !self.path(INFO).exists(), "ferry is installed");
    }
}

pub fn run(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
    Outcome { status: output.status.code(), text }
}

impl Outcome {
    #[track_caller]
    pub fn expect_status(&self, status: i32) -> &Self {
        assert_eq!(self.status, Some(status), "after:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn expect_text(&self, text: &str) -> &Self {
        assert!(self.text.contains(text), "expected {text:?} in:\n{}", self.text);
        self
    }

    /// Of the check that ends an installation, or of `ferry-info`.
    #[track_caller]
    pub fn expect_working(&self, plugin: &Path) -> &Self {
        self.expect_status(0)
            .expect_text(&format!("is loaded from {}\n", plugin.canonicalize().unwrap().display()))
            .expect_text("windows   are served by ferry, over shm\n")
            .expect_text("shm       works\n")
            .expect_text("tcp       works\n")
    }
}
