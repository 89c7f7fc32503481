//! What has been reported, and how the job ends for that.

use super::Report;
use ferry_ffi::two_sided::CommHandle;
use ferry_ffi::{Comm, Result, say, world_rank};
use ferry_osc::tool::job::Topic;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::LazyLock;

#[derive(Default, Serialize, Deserialize)]
struct Summary {
    /// `osc_ferry_races_exit_code`, once a window has been checked.
    exit_code: Option<u8>,
    /// The reports that have been printed, with only their first lines.
    reports: Vec<Report>,
    suppressed: BTreeSet<u64>,
    unchecked: BTreeSet<String>,
}

static SUMMARY: LazyLock<Mutex<Summary>> = LazyLock::new(Mutex::default);

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
}

impl Summary {
    /// Returns false if it has one of the same stacks.
    fn add(&mut self, report: Report) -> bool {
        let is_new = self.reports.iter().all(|it| it.key != report.key);
        if is_new {
            self.reports.push(report);
        }
        is_new
    }

    fn merge(&mut self, other: Self) {
        self.exit_code = self.exit_code.or(other.exit_code);
        self.suppressed.extend(other.suppressed);
        self.unchecked.extend(other.unchecked);
        for report in other.reports {
            self.add(report);
        }
    }
}

impl Report {
    /// Unless this process has printed one of the same stacks.
    pub fn print(&self) {
        let (line, text) = self.text.split_once('\n').unwrap_or_default();
        if SUMMARY.lock().add(Self { text: line.into(), ..*self }) {
            say!("{text}");
        }
    }

    pub fn print_and_exit(&self) -> ! {
        self.print();
        say!("ending the job, as osc_ferry_races_fatal asks");
        // SAFETY: it only ends the process. Exit handlers might call MPI.
        unsafe { libc::_exit(1) }
    }

    pub fn count_as_suppressed(&self) {
        SUMMARY.lock().suppressed.insert(self.key);
    }
}

/// A window is checked. Returns whether it is the first since MPI started.
pub fn start(exit_code: u8) -> bool {
    SUMMARY.lock().exit_code.replace(exit_code).is_none()
}

pub fn has_started() -> bool {
    SUMMARY.lock().exit_code.is_some()
}

/// Moves every rank's summary to the first. Collective. What is found later stays with its rank.
pub fn gather(world: &Comm, comm: CommHandle, unchecked: Vec<String>) -> Result {
    let (have_windows, tag) = (world.all_gather(u8::from(has_started()))?, Topic::Job.tag("races"));
    if world.rank == 0 {
        for rank in (1..world.size).filter(|&it| have_windows[it] != 0) {
            let theirs = postcard::from_bytes(&comm.receive_bytes(rank as u32, tag));
            SUMMARY.lock().merge(theirs.unwrap_or_default());
        }
    } else if have_windows[world.rank] != 0 {
        let mut own = {
            let summary = &mut *SUMMARY.lock();
            let rest = Summary { exit_code: summary.exit_code, ..Summary::default() };
            std::mem::replace(summary, rest)
        };
        own.unchecked.extend(unchecked);
        comm.send_bytes(&postcard::to_allocvec(&own).unwrap_or_default(), 0, tag);
    }
    Ok(())
}

/// The first rank speaks even if nothing was found, which shows that the mode was on. A process that lists a
/// race will end with the exit code, unless that is zero or it fails anyway.
pub fn finish(own_unchecked: Vec<String>) {
    let Summary { exit_code, reports, suppressed, mut unchecked } =
        std::mem::take(&mut *SUMMARY.lock());
    let rank = world_rank().unwrap_or(0);
    let has_news = rank == 0 || !reports.is_empty() || !suppressed.is_empty();
    let Some(exit_code) = exit_code.filter(|_| has_news) else { return };
    let (hints, races): (Vec<_>, Vec<_>) = reports.into_iter().partition(|it| it.is_hint);
    let plural = if races.len() == 1 { "" } else { "s" };
    let mut text = format!("rank {rank} has reported {} race{plural}", races.len());
    if !suppressed.is_empty() {
        text += &format!(", and suppressed {}", suppressed.len());
    }
    text.extend(races.iter().map(|it| format!("\n  {}", it.text)));
    text.extend(hints.iter().map(|it| format!("\n  hint: {}", it.text)));
    if rank == 0 {
        unchecked.extend(own_unchecked);
        text.extend(unchecked.iter().map(|what| format!("\n  not checked: {what}")));
    }
    say!("{text}");
    if !races.is_empty() && exit_code != 0 {
        // SAFETY: the handler stays loaded: the library is linked with `-z nodelete`.
        unsafe { on_exit(fail, (std::process::id() as usize) << 8 | usize::from(exit_code)) };
    }
}

/// The argument has the process's id too, since a child of `fork` inherits the handler.
extern "C" fn fail(status: c_int, argument: usize) {
    let (process, exit_code) = ((argument >> 8) as u32, argument as u8);
    if status == 0 && process == std::process::id() {
        // SAFETY: glibc lets a handler call it. It runs the other handlers, and ends with this status.
        unsafe { libc::exit(exit_code.into()) }
    }
}
