//! Where a job's ranks run, and what carries their windows.

use crate::open_mpi::{OpenMpi, in_project, output_of};
use std::process::Command;
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rig {
    OneHost,
    /// One host, with `osc_ferry_transports=tcp`.
    Loopback,
    /// `scripts/two-hosts`. Even ranks run on the first host and odd ones on the second.
    TwoHosts,
    /// The same over libfabric's tcp provider. Under `scripts/test-verbs`, its hosts and their provider.
    Ofi,
    /// The same on two hosts with RDMA devices, under `scripts/test-verbs`.
    Verbs,
    /// The guest's hosts, with a millisecond's delay on their link. MPI's own messages do not pass
    /// it, so they overtake whatever a flush has not waited for. Every 200th packet overtakes others,
    /// so the devices have to resend. At random, several in a row would use up Soft-RoCE's retries.
    SlowVerbs,
}

impl Rig {
    /// Those of this run.
    pub fn all() -> &'static [Self] {
        match verbs_hosts() {
            None => &[Self::OneHost, Self::Loopback, Self::TwoHosts, Self::Ofi],
            Some(_) if in_guest() => &[Self::Verbs, Self::SlowVerbs, Self::Ofi],
            Some(_) if std::env::var_os("FERRY_HOSTS_HAVE_OFI").is_some() => &[Self::Ofi],
            Some(_) => &[Self::Verbs],
        }
    }

    pub fn has_test_hosts(self) -> bool {
        self == Self::TwoHosts || (self == Self::Ofi && verbs_hosts().is_none())
    }

    pub fn has_verbs(self) -> bool {
        matches!(self, Self::Verbs | Self::SlowVerbs)
    }
}

/// Two names, with a comma between them.
pub fn verbs_hosts() -> Option<String> {
    std::env::var("FERRY_VERBS_HOSTS").ok()
}

pub fn in_guest() -> bool {
    std::env::var_os("FERRY_VERBS_GUEST").is_some()
}

/// Delays the guest's link until it is dropped.
pub struct Delay(());

impl Delay {
    pub fn start() -> Self {
        Self::change("add");
        Self(())
    }

    fn change(verb: &str) {
        for port in ["port0", "port1"] {
            output_of(
                Command::new("/usr/sbin/tc")
                    .args(["qdisc", verb, "dev", port, "root"])
                    .args(["netem", "delay", "1ms", "reorder", "100%", "gap", "200"]),
            );
        }
    }
}

impl Drop for Delay {
    fn drop(&mut self) {
        Self::change("delete");
    }
}

#[derive(Clone, Copy)]
pub struct Site {
    pub open_mpi: OpenMpi,
    pub rig: Rig,
}

impl Site {
    pub fn name(self) -> String {
        let rig = match self.rig {
            Rig::OneHost => "shm",
            Rig::Loopback => "loopback",
            Rig::TwoHosts => "two-hosts",
            Rig::Ofi => "ofi",
            Rig::Verbs => "verbs",
            Rig::SlowVerbs => "slow-verbs",
        };
        format!("{}::{rig}", self.open_mpi.name())
    }

    /// The error says why tests cannot run here.
    pub fn check(self) -> Result<(), String> {
        static TWO_HOSTS: LazyLock<Result<(), String>> = LazyLock::new(|| {
            let trial = Command::new(in_project("scripts/two-hosts")).arg("true").output().unwrap();
            let why = || {
                format!("cannot make test hosts: {}", String::from_utf8_lossy(&trial.stderr).trim())
            };
            trial.status.success().then_some(()).ok_or_else(why)
        });
        self.open_mpi.check_installed()?;
        if self.rig.has_test_hosts() { TWO_HOSTS.clone() } else { Ok(()) }
    }
}
