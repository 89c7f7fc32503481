//! Where a job's ranks run, and what carries their windows.

use crate::host::{Host, in_project};
use std::process::Command;
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rig {
    OneHost,
    /// One host, with `osc_ferry_transports=tcp`.
    Loopback,
    /// `scripts/two-hosts`. Even ranks run on the first host and odd ones on the second.
    TwoHosts,
}

#[derive(Clone, Copy)]
pub struct Site {
    pub host: Host,
    pub rig: Rig,
}

impl Site {
    pub fn name(self) -> String {
        let rig = match self.rig {
            Rig::OneHost => "shm",
            Rig::Loopback => "loopback",
            Rig::TwoHosts => "two-hosts",
        };
        format!("{}::{rig}", self.host.name())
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
        self.host.check_installed()?;
        if self.rig == Rig::TwoHosts { TWO_HOSTS.clone() } else { Ok(()) }
    }
}
