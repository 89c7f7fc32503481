//! One rank of the job that tries a window.

use crate::Result;
use crate::mpi::Mpi;
use crate::report::{FINISHED, NO_RDMA, RANKS, STARTED};
use std::fs;
use std::path::Path;

/// Makes this program a rank. The folder of `libmpi` follows.
pub const FLAG: &str = "--as-rank";

const BYTES: usize = 64 << 10;

pub fn run(libraries: &Path) -> Result {
    let mpi = Mpi::start(libraries)?;
    let plugin = loaded_plugin()?;
    println!("{STARTED}{}", plugin.as_deref().unwrap_or_default());
    if !fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some()) {
        println!("{NO_RDMA}{}", fs::read_to_string("/proc/sys/kernel/hostname")?.trim());
    }
    // Ranks that choose different components would wait for each other for ever.
    if mpi.all(plugin.is_some())? {
        println!("{FINISHED}{}", try_window(&mpi)?.unwrap_or_default());
    }
    mpi.finalize()
}

fn loaded_plugin() -> Result<Option<String>> {
    let mappings = fs::read("/proc/self/maps")?;
    let mappings = String::from_utf8_lossy(&mappings);
    let mut files = mappings.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    Ok(files.find(|file| file.ends_with("/mca_osc_ferry.so")).map(Into::into))
}

/// Puts bytes on the other rank and gets them back. Returns the window's `ferry_transports`.
fn try_window(mpi: &Mpi) -> Result<Option<String>> {
    let peer = (mpi.rank()? + 1) % RANKS as i32;
    let sent: Vec<u8> = (0..BYTES).map(|index| (index % 251) as u8 + peer as u8).collect();
    let mut received = vec![0; BYTES];
    let window = mpi.create_window(vec![0; BYTES].leak())?;
    window.put(&sent, peer)?;
    window.get(&mut received, peer)?;
    if received != sent {
        return Err("a get did not return the bytes that were put".into());
    }
    let transports = window.info(c"ferry_transports")?;
    window.free()?;
    Ok(transports)
}
