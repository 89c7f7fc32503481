//! What this process has reported, and how it ends for that.

use super::Report;
use ferry_ffi::{say, world_rank};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::ffi::c_int;

#[derive(Default)]
struct Summary {
    printed: BTreeSet<u64>,
    lines: Vec<String>,
    hints: Vec<String>,
    suppressed: BTreeSet<u64>,
}

static SUMMARY: Mutex<Summary> = Mutex::new(Summary {
    printed: BTreeSet::new(),
    lines: Vec::new(),
    hints: Vec::new(),
    suppressed: BTreeSet::new(),
});

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
}

impl Report {
    /// Unless this process has printed one of the same stacks.
    pub fn print(&self) {
        let (mut summary, (line, text)) =
            (SUMMARY.lock(), self.text.split_once('\n').unwrap_or_default());
        if summary.printed.insert(self.key) {
            if self.is_hint { &mut summary.hints } else { &mut summary.lines }.push(line.into());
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

/// The first rank speaks even if it has found nothing, which shows that the mode was on. A process that has reported
/// a race will end with `exit_code`, unless that is zero or it fails anyway.
pub fn finish(exit_code: u8, unchecked: &[String]) {
    let (Summary { lines, hints, suppressed, .. }, rank) =
        (std::mem::take(&mut *SUMMARY.lock()), world_rank().unwrap_or(0));
    let mut text = format!(
        "rank {rank} has reported {} race{}",
        lines.len(),
        if lines.len() == 1 { "" } else { "s" }
    );
    if !suppressed.is_empty() {
        text += &format!(", and suppressed {}", suppressed.len());
    }
    text.extend(lines.iter().map(|line| format!("\n  {line}")));
    text.extend(hints.iter().map(|line| format!("\n  hint: {line}")));
    text.extend(
        unchecked.iter().filter(|_| rank == 0).map(|what| format!("\n  not checked: {what}")),
    );
    if rank == 0 || lines.len() + hints.len() + suppressed.len() > 0 {
        say!("{text}");
    }
    if !lines.is_empty() && exit_code != 0 {
        // SAFETY: the handler stays loaded: the library is linked with `-z nodelete`.
        unsafe { on_exit(fail, exit_code.into()) };
    }
}

extern "C" fn fail(status: c_int, exit_code: usize) {
    if status == 0 {
        // SAFETY: glibc lets a handler call it. It runs the other handlers, and ends with this status.
        unsafe { libc::exit(exit_code as c_int) }
    }
}
