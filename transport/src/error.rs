use rustix::process::{Resource, getrlimit};
use std::io;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("osc_ferry_{name} is \"{value}\"; it must be {valid}")]
    Setting { name: String, value: String, valid: String },

    #[error("cannot get {bytes} bytes of shared memory: {source}")]
    NoSharedMemory { bytes: usize, source: io::Error },

    #[error("cannot map the shared memory of another process: {0}")]
    Attach(io::Error),

    #[error("cannot get {bytes} bytes of memory to send a message")]
    NoMemory { bytes: usize },

    #[error("no network interface is selected; this host has {0}")]
    NoInterface(String),

    #[error("cannot listen on ports {} to {}: {source}", ports.start(), ports.end())]
    Listen { ports: std::ops::RangeInclusive<u16>, source: io::Error },

    #[error("no RDMA device can be used: {0}")]
    NoDevice(String),

    #[error("libfabric cannot be used: {0}")]
    Libfabric(String),

    #[error(
        "cannot {action} for RDMA: {source}; raise the locked-memory limit (`ulimit -l`), which is \
         {} KiB",
        limit >> 10
    )]
    LockedMemory { action: String, limit: u64, source: io::Error },

    #[error(
        "this kernel does not copy pinned pages at fork, and another library has pinned some \
         unprotected; RDMAV_FORK_SAFE=1 lets ferry use verbs"
    )]
    ForkUnsafe,

    #[error("cannot {action}: {source}")]
    System { action: String, source: io::Error },
}

impl Error {
    /// For `map_err`: "cannot `action`: cause".
    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |source| Self::System { action: action.into(), source: source.into() }
    }

    /// Whether freeing locked memory might help.
    pub fn is_locked_memory(&self) -> bool {
        matches!(self, Self::LockedMemory { .. })
    }

    /// The same as [`Self::system`] for a step that pins memory, which names the limit if that may be the cause.
    pub(crate) fn pinning(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |source| match (getrlimit(Resource::Memlock).current, source.raw_os_error()) {
            (Some(limit), Some(libc::ENOMEM | libc::EPERM)) => {
                Self::LockedMemory { action: action.into(), limit, source }
            }
            _ => Self::System { action: action.into(), source },
        }
    }
}
