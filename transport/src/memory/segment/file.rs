//! Segments as files in `/dev/shm`, which is where Open MPI's own components keep theirs.

use super::mapping::Pages;
use rustix::fs::{FlockOperation, flock, statvfs};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const FOLDER: &str = "/dev/shm";

/// Lets a heap have files.
#[derive(Clone, Copy)]
pub struct Files {
    /// If not, they only stand in for System V segments that the kernel refuses.
    pub are_preferred: bool,
    /// Hears of each beforehand, to see that it goes even if this process is killed.
    pub on_create: fn(&Path),
}

fn path(id: i32) -> PathBuf {
    format!("{FOLDER}/ferry.{id:08x}").into()
}

fn in_folder(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("in {FOLDER}: {error}"))
}

/// The bytes that files may still take.
pub fn room() -> u64 {
    statvfs(FOLDER)
        .map_or(u64::MAX, |it| if it.f_blocks == 0 { u64::MAX } else { it.f_bavail * it.f_frsize })
}

/// A page that finds no room raises `SIGBUS`.
pub fn check_room(bytes: usize) -> io::Result<()> {
    if bytes as u64 > room() { Err(in_folder(ErrorKind::StorageFull.into())) } else { Ok(()) }
}

pub fn create(length: usize, mapped: usize, files: Files) -> io::Result<(i32, Pages)> {
    check_room(mapped)?;
    // Never -1, whose complement would be a free stripe.
    let ids = std::iter::repeat_with(|| crate::random::<i32>().map(|it| (it | i32::MIN) & !1));
    let mut unused = ids.filter(|id| !id.as_ref().is_ok_and(|&id| path(id).exists()));
    let id = unused.next().expect("the search is endless").map_err(io::Error::other)?;
    (files.on_create)(&path(id));
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(path(id));
    let file = file.map_err(in_folder)?;
    // The lock lasts as long as the mapping, though the descriptor is closed.
    let prepared = flock(&file, FlockOperation::LockExclusive)
        .map_err(io::Error::from)
        .and_then(|()| file.set_len(length as u64));
    let mapping = prepared.and_then(|()| Pages::of_file(&file, 0..mapped));
    Ok((id, mapping.inspect_err(|_| remove(id)).map_err(in_folder)?))
}

pub fn map(id: i32, part: Range<usize>) -> io::Result<Pages> {
    let file = File::options().read(true).write(true).open(path(id)).map_err(in_folder)?;
    let about = file.metadata()?;
    // Another user could have taken the name after its owner's end.
    if part.end as u64 > about.len() || about.uid() != rustix::process::geteuid().as_raw() {
        return Err(in_folder(ErrorKind::InvalidInput.into()));
    }
    Pages::of_file(&file, part)
}

pub fn remove(id: i32) {
    // The launcher may have done it.
    _ = std::fs::remove_file(path(id));
}

/// Only for a segment whose first mapping lasts as long as its process needs peers.
pub fn creator_has_ended(id: i32) -> bool {
    match File::open(path(id)) {
        Ok(file) => flock(file, FlockOperation::NonBlockingLockShared).is_ok(),
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}
