//! What the ranks of a job print, and what that means.

use std::collections::BTreeSet;
use std::process::Output;

pub const RANKS: usize = 2;

/// MPI has started. The plugin's file follows, if it is loaded.
pub const STARTED: &str = "started:";
/// The rank's host has no RDMA device. Its name follows.
pub const NO_RDMA: &str = "no-rdma:";
/// The window has carried data. Its `ferry_transports` follows, if it has one.
pub const FINISHED: &str = "finished:";

pub struct Report {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

impl Report {
    pub fn new(job: &Output) -> Self {
        let [stdout, stderr] =
            [&job.stdout, &job.stderr].map(|bytes| String::from_utf8_lossy(bytes).into());
        Self { succeeded: job.status.success(), stdout, stderr }
    }

    /// The files that the ranks loaded ferry from. None, unless every rank did.
    pub fn plugins(&self) -> Result<Vec<&str>, String> {
        let files = self.said(STARTED).ok_or_else(|| self.failure("MPI did not start"))?;
        Ok(if files.contains("") { Vec::new() } else { files.into_iter().collect() })
    }

    /// Open MPI's message, if it found the plugin but could not open it.
    pub fn load_error(&self) -> Option<&str> {
        self.stderr.lines().find_map(|line| line.get(line.find("unable to open mca_osc_ferry")?..))
    }

    /// The transports over which ferry carried the data, or why it did not.
    pub fn transports(&self) -> Result<&str, String> {
        let complaints: BTreeSet<_> =
            self.stderr.lines().filter_map(|line| line.strip_prefix("ferry: ")).collect();
        match self.said(FINISHED).filter(|_| self.succeeded).and_then(|mut all| all.pop_first()) {
            Some(transports) if !transports.is_empty() => Ok(transports),
            _ if !complaints.is_empty() => Err(Vec::from_iter(complaints).join("\n")),
            Some(_) => Err("another component outranks osc_ferry_priority".into()),
            None => Err(self.failure("the job failed")),
        }
    }

    /// From a job with `osc_ferry_verbose`.
    pub fn xpmem(&self) -> Result<(), String> {
        if let Some((_, why)) =
            self.stderr.lines().find_map(|line| line.split_once("XPMEM is off: "))
        {
            return Err(why.into());
        }
        self.said(FINISHED)
            .filter(|_| self.succeeded)
            .ok_or_else(|| self.failure("the job failed"))?;
        let is_used = self.stderr.contains("through XPMEM");
        is_used.then_some(()).ok_or_else(|| "the ranks do not share memory through ferry".into())
    }

    pub fn hosts_without_rdma(&self) -> BTreeSet<&str> {
        self.values(NO_RDMA).collect()
    }

    /// The different things that followed `key`, if every rank printed it.
    fn said(&self, key: &str) -> Option<BTreeSet<&str>> {
        (self.values(key).count() == RANKS).then(|| self.values(key).collect())
    }

    fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        self.stdout.lines().filter_map(move |line| Some(line.split_once(key)?.1))
    }

    fn failure(&self, what: &str) -> String {
        format!("{what}; mpirun said:\n{}{}", self.stdout, self.stderr).trim_end().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(succeeded: bool, stdout: &str, stderr: &str) -> Report {
        Report { succeeded, stdout: stdout.into(), stderr: stderr.into() }
    }

    #[test]
    fn ferry_is_not_loaded_if_one_host_lacks_it() {
        assert_eq!(report(false, "started:/a.so\nstarted:\n", "").plugins(), Ok(Vec::new()));
    }

    #[test]
    fn a_reason_that_both_ranks_give_is_given_once() {
        let report = report(false, "", "ferry: no device\nnoise\nferry: no device\n");
        assert_eq!(report.transports(), Err("no device".into()));
    }

    #[test]
    fn a_crash_after_the_transfer_is_a_failure() {
        let report = report(false, "finished:shm\nfinished:shm\n", "Segmentation fault\n");
        assert!(report.transports().unwrap_err().ends_with("Segmentation fault"));
    }
}
