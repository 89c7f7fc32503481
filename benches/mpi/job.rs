//! A running `mpirun`, which times one case on demand.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Once;
use std::time::Duration;

const PROGRAM: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/on_demand");
const TIMEOUT_SECONDS: &str = "600";

/// The arguments of `programs/on_demand.c`.
#[derive(Clone, Copy)]
pub struct Case {
    pub step: &'static str,
    pub kind: &'static str,
    pub bytes: u64,
    pub threads: usize,
}

pub struct Job {
    mpirun: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// Builds the plugin and the ranks' program, once.
pub fn build() {
    static BUILT: Once = Once::new();
    let run = |command: &mut Command| {
        let status = command.status().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        assert!(status.success(), "{command:?} failed");
    };
    BUILT.call_once(|| {
        run(&mut Command::new(in_project("scripts/build")));
        run(Command::new("mpicc.openmpi").current_dir(in_project("benches/programs")).args([
            "-O2",
            "-pthread",
            "on_demand.c",
            "steps.c",
            "bench.c",
            "-o",
            PROGRAM,
        ]));
    });
}

impl Job {
    pub fn start(Case { step, kind, bytes, threads }: Case) -> Self {
        build();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (is_crowded, plugin) = (2 * threads > cores, in_project("target/plugin"));
        let mut mpirun = Command::new(in_project("scripts/launch"))
            .arg("--plugin")
            .arg(plugin)
            .args(["--btl", "self,vader", "mpirun.openmpi", "--mca", "osc", "ferry"])
            .args(["-n", "2", "--timeout", TIMEOUT_SECONDS])
            .args(["--bind-to", if threads == 1 && !is_crowded { "core" } else { "none" }])
            .args(["--mca", "mpi_yield_when_idle", if is_crowded { "1" } else { "0" }])
            .args([PROGRAM, step, kind, &bytes.to_string(), &threads.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("mpirun.openmpi starts");
        let answers = BufReader::new(mpirun.stdout.take().expect("piped")).lines();
        Self { mpirun, answers }
    }

    /// How long that many steps take rank 0.
    pub fn time(&mut self, iterations: u64) -> Duration {
        let requests = self.mpirun.stdin.as_mut().expect("piped");
        writeln!(requests, "{iterations}").expect("the job is running");
        let answer = self.answers.next().and_then(Result::ok).expect("the job answers");
        let nanoseconds = answer.strip_prefix("time\t").and_then(|text| text.parse::<f64>().ok());
        Duration::from_secs_f64(
            1e-9 * nanoseconds.unwrap_or_else(|| panic!("not a time: {answer}")),
        )
    }
}

impl Drop for Job {
    /// Waiting closes the job's input, upon which it checks its data and ends.
    fn drop(&mut self) {
        let succeeded = self.mpirun.wait().is_ok_and(|status| status.success());
        assert!(succeeded || std::thread::panicking(), "the job failed");
    }
}
