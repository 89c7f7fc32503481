//! One run of `mpirun`.

use crate::host::{Host, component_path};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::{Command, Stdio};

const TIMEOUT_SECONDS: &str = "180";

pub struct Job {
    host: Host,
    ranks: usize,
    /// The ranks' environment, MCA parameters among it.
    environment: BTreeMap<String, String>,
    command: Vec<OsString>,
}

pub struct Outcome {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Job {
    pub fn new(host: Host, ranks: usize, program: impl Into<OsString>) -> Self {
        let job = Self { host, ranks, environment: BTreeMap::new(), command: vec![program.into()] };
        job.mca("mca_base_component_path", component_path())
            .mca("osc", "ferry")
            .mca("pml", "ob1")
            .mca("btl", if host == Host::V4 { "self,vader" } else { "self,sm" })
            .mca("mpi_yield_when_idle", "1")
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.insert(name.into(), value.into());
        self
    }

    pub fn mca(self, name: &str, value: &str) -> Self {
        self.env(&format!("OMPI_MCA_{name}"), value)
    }

    /// Lets Open MPI choose among all its components.
    pub fn any_component(mut self) -> Self {
        self.environment.remove("OMPI_MCA_osc");
        self
    }

    /// For programs that were linked against Debian's Open MPI.
    pub fn prebuilt(self) -> Self {
        match self.host.library_path() {
            Some(path) => self.env("LD_LIBRARY_PATH", &path.to_string_lossy()),
            None => self,
        }
    }

    pub fn arg(mut self, argument: impl Into<OsString>) -> Self {
        self.command.push(argument.into());
        self
    }

    /// Runs it in an empty folder. Panics if it takes too long.
    pub fn run(self) -> Outcome {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("timeout");
        command.args(["--kill-after=5", TIMEOUT_SECONDS]).arg(self.host.tool("mpirun"));
        command.args([
            "--allow-run-as-root",
            "--oversubscribe",
            "--bind-to",
            "none",
            "-n",
            &self.ranks.to_string(),
        ]);
        for (name, value) in &self.environment {
            command.arg("-x").arg(format!("{name}={value}"));
        }
        // Cargo's library path is for Rust's own libraries, which these programs do not need.
        command
            .args(&self.command)
            .env_remove("LD_LIBRARY_PATH")
            .current_dir(&folder)
            .stdin(Stdio::null());
        let output = command.output().expect("timeout(1) starts");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let outcome = Outcome {
            succeeded: output.status.success(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        };
        outcome.expect(output.status.code() != Some(124), "an end before the timeout");
        outcome
    }
}

impl Outcome {
    #[track_caller]
    pub fn expect(&self, condition: bool, what: &str) -> &Self {
        assert!(
            condition,
            "expected {what}\n--- stdout\n{}--- stderr\n{}",
            self.stdout, self.stderr
        );
        self
    }

    #[track_caller]
    pub fn expect_success(&self) -> &Self {
        self.expect(self.succeeded, "success")
    }

    #[track_caller]
    pub fn expect_failure(&self) -> &Self {
        self.expect(!self.succeeded, "failure")
    }

    #[track_caller]
    pub fn expect_stdout(&self, text: &str) -> &Self {
        self.expect(self.stdout.contains(text), &format!("{text:?} on stdout"))
    }

    #[track_caller]
    pub fn expect_stderr(&self, text: &str) -> &Self {
        self.expect(self.stderr.contains(text), &format!("{text:?} on stderr"))
    }
}
