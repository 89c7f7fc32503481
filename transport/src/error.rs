use std::io;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot get {bytes} bytes of shared memory: {source}")]
    NoSharedMemory { bytes: usize, source: io::Error },

    #[error("cannot map the shared memory of another process: {0}")]
    Attach(io::Error),

    #[error("no network interface is selected; this host has {0}")]
    NoInterface(String),

    #[error("cannot listen on ports {} to {}: {source}", ports.start(), ports.end())]
    Listen { ports: std::ops::RangeInclusive<u16>, source: io::Error },

    #[error("cannot {action}: {source}")]
    System { action: &'static str, source: io::Error },
}

impl Error {
    /// For `map_err`: "cannot `action`: cause".
    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |source| Self::System { action, source: source.into() }
    }
}
