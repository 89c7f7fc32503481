//! One run of `mpirun`.

use crate::open_mpi::{OpenMpi, in_project, is_stage, plugin_folder};
use crate::selection::is_part;
use crate::site::{Delay, Rig, Site, in_guest, verbs_hosts};
use rustix::process::{Pid, Signal, kill_process};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::RwLock;

/// How a test ends at its first job, in the stage that only compiles.
pub struct Compiled;

pub struct Job {
    site: Site,
    ranks: usize,
    has_more_networks: bool,
    survives_deaths: bool,
    is_on_one_host: bool,
    runs_alone: bool,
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
    pub fn new(site: Site, ranks: usize, program: impl Into<OsString>) -> Self {
        let (environment, command) = (BTreeMap::new(), vec![program.into()]);
        let job = Self {
            site,
            ranks,
            has_more_networks: false,
            survives_deaths: false,
            is_on_one_host: false,
            runs_alone: false,
            environment,
            command,
        }
        .mca("osc", "ferry")
        .mca("mpi_yield_when_idle", "1");
        match site.rig {
            Rig::Verbs | Rig::SlowVerbs => {
                job.env("FERRY_VERBS_HOSTS", &verbs_hosts().unwrap_or_default())
            }
            Rig::OneHost => job,
            Rig::Ofi => {
                let job = job.mca("osc_ferry_transports", "shm,ofi");
                match verbs_hosts() {
                    None => job.env("FI_PROVIDER", "tcp").mca("btl_tcp_if_include", "eth0"),
                    // Soft-RoCE has no completion queue for the usual 1,024 peers.
                    Some(_) if in_guest() => {
                        job.env("FI_PROVIDER", "verbs,ofi_rxm").env("FI_UNIVERSE_SIZE", "4")
                    }
                    Some(_) => std::env::vars()
                        .filter(|it| it.0.starts_with("FI_"))
                        .fold(job, |job, it| job.env(&it.0, &it.1)),
                }
            }
            Rig::Loopback => {
                job.mca("osc_ferry_transports", "tcp").mca("osc_ferry_tcp_if_include", "lo")
            }
            Rig::TwoHosts => {
                // A device of this machine would be of no use between its namespaces.
                let job = job.mca("osc_ferry_transports", "shm,tcp");
                job.mca("btl_tcp_if_include", "eth0")
            }
        }
    }

    /// A C program in `mpi-tests/special`.
    pub fn special(site: Site, ranks: usize, name: &str) -> Self {
        Self::new(
            site,
            ranks,
            site.open_mpi.compile(&in_project(&format!("mpi-tests/special/{name}.c"))),
        )
    }

    /// See `scripts/two-hosts`.
    pub fn more_networks(self) -> Self {
        Self { has_more_networks: true, ..self }
    }

    /// Puts every rank on the first of the verbs hosts.
    pub fn on_one_host(self) -> Self {
        Self { is_on_one_host: true, ..self }
    }

    /// For a job that needs every core, or a certain port.
    pub fn alone(self) -> Self {
        Self { runs_alone: true, ..self }
    }

    /// Has the launcher let the other ranks run on when one dies.
    pub fn survive_deaths(self) -> Self {
        Self { survives_deaths: true, ..self }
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
        match self.site.open_mpi.library_path() {
            Some(path) => self.env("LD_LIBRARY_PATH", &path.to_string_lossy()),
            None => self,
        }
    }

    pub fn arg(mut self, argument: impl Into<OsString>) -> Self {
        self.command.push(argument.into());
        self
    }

    /// As in a container for each rank.
    pub fn in_ipc_namespaces(mut self) -> Self {
        self.command.splice(..0, ["unshare", "--map-current-user", "--ipc"].map(Into::into));
        self
    }

    /// Runs it in an empty folder. Panics if it takes too long.
    pub fn run(self) -> Outcome {
        self.run_until(|_| false)
    }

    /// The same, but ends the job once its output so far is `enough`.
    pub fn run_until(self, enough: impl Fn(&str) -> bool) -> Outcome {
        if is_stage("compile") {
            std::panic::resume_unwind(Box::new(Compiled));
        }
        static MACHINE: RwLock<()> = RwLock::new(());
        let _turn = match self.runs_alone {
            true => (Some(MACHINE.write()), None),
            false => (None, Some(MACHINE.read())),
        };
        let _delay = (self.site.rig == Rig::SlowVerbs).then(Delay::start);
        // Real hosts share the project's folder, and not the system's temporary one.
        let folder = match verbs_hosts().is_some() {
            true => tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")),
            false => tempfile::tempdir(),
        };
        let (folder, errors) = (folder.unwrap(), tempfile::NamedTempFile::new().unwrap());
        let mut command = self.command();
        command
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(errors.reopen().unwrap());
        // Open MPI removes its folder when a job ends, even as another job is about to use it.
        let temporary = tempfile::tempdir().unwrap();
        if verbs_hosts().is_none() {
            command.env("TMPDIR", temporary.path());
        }
        let mut job = command.spawn().expect("timeout(1) starts");
        let mut stdout = String::new();
        for line in BufReader::new(job.stdout.take().unwrap()).split(b'\n') {
            stdout += &(String::from_utf8_lossy(&line.unwrap()) + "\n");
            if enough(&stdout) {
                // timeout(1) passes this on, and follows it up.
                kill_process(Pid::from_child(&job), Signal::TERM).unwrap();
                break;
            }
        }
        let status = job.wait().unwrap();
        let stderr = String::from_utf8_lossy(&std::fs::read(errors).unwrap()).into();
        let outcome = Outcome { succeeded: status.success(), stdout, stderr };
        outcome.expect(status.code() != Some(124), "an end before the timeout");
        outcome
    }

    fn command(&self) -> Command {
        let mut command = Command::new("timeout");
        let seconds = match in_guest() {
            true if is_part() => "300",
            true => "1200",
            false => "120",
        };
        command.args(["--kill-after=5", seconds]);
        // The emulator translates a library anew for each address, which is 40% of a short job. The jobs on
        // 5.0 keep random addresses, which show where one rank's address is taken for another's.
        if in_guest() && is_part() && self.site.open_mpi == OpenMpi::V4 {
            command.args(["setarch", "--addr-no-randomize"]);
        }
        let hosts = match self.site.rig.has_test_hosts() {
            true => {
                command.arg(in_project("scripts/two-hosts"));
                command.args(self.has_more_networks.then_some("--more-networks"));
                Some("alpha,beta".into())
            }
            false => verbs_hosts().filter(|_| !self.is_on_one_host),
        };
        command.arg(in_project("scripts/launch")).arg("--plugin").arg(plugin_folder());
        if !self.environment.contains_key("OMPI_MCA_pml") {
            // A job's own list goes here too: in 5.0, `-x` does not reach spawned processes.
            let usual = if hosts.is_some() { "self,vader,tcp" } else { "self,vader" };
            command.args(["--btl", self.environment.get("OMPI_MCA_btl").map_or(usual, |it| it)]);
        }
        if let Some(hosts) = hosts {
            command.args(["--hosts", &(hosts.replace(',', ":2,") + ":2")]);
        }
        command.args(self.survives_deaths.then_some("--survive"));
        command.arg(self.site.open_mpi.tool("mpirun"));
        command.args(["--bind-to", "none", "-n", &self.ranks.to_string()]);
        for (name, value) in &self.environment {
            command.arg("-x").arg(format!("{name}={value}"));
        }
        // Cargo's library path is for Rust's own libraries, which these programs do not need.
        command.args(&self.command).env_remove("LD_LIBRARY_PATH");
        command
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
