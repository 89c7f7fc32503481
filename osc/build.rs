use std::path::Path;
use std::{fs, io};

/// Everything that ranks must agree on is defined in these.
const SOURCES: [&str; 4] = ["src", "tools", "../stacks/src", "../transport/src"];

/// FNV-1a, which unlike the standard library's hash is the same with every compiler.
fn hash_sources(path: &Path, hash: u32) -> io::Result<u32> {
    if path.is_dir() {
        let paths = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        return paths.iter().try_fold(hash, |hash, path| hash_sources(path, hash));
    }
    if path.extension().is_none_or(|it| it != "rs") {
        return Ok(hash);
    }
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    Ok(fs::read(path)?.into_iter().fold(hash, step))
}

fn main() -> io::Result<()> {
    let hash = SOURCES.iter().try_fold(0x811c_9dc5, |hash, it| hash_sources(it.as_ref(), hash))?;
    println!("cargo::rustc-env=FERRY_SOURCE_HASH={hash:08x}");
    SOURCES.iter().for_each(|folder| println!("cargo::rerun-if-changed={folder}"));
    Ok(())
}
