//! A target's copies of the bytes that other hosts' operations are in flight to, under locks.
//!
//! They show the owner's stores. An origin on this host reads the bytes itself, but from another that
//! would take a further round trip, and move the bytes twice more.

use crate::limit::{self, Charge};
use crate::ranges::locate;
use crate::report::sanitizer;
use ferry_osc::tool::{EncodedRuns, ReadWindow, Run};
use ferry_stacks::Site;
use rustc_hash::FxHashMap;
use std::ops::Range;

struct Watch {
    site: Site,
    /// Encoded.
    runs: Vec<u8>,
    before: Vec<u8>,
    _charge: Charge,
}

/// By origin.
#[derive(Default)]
pub struct Watches(FxHashMap<usize, Vec<Watch>>);

impl Watches {
    /// `None` if the bytes do not fit, or cannot be read.
    pub fn add(&mut self, origin: usize, site: Site, runs: &[u8], read: ReadWindow) -> Option<()> {
        let add = |sum: usize, run: Run| sum.checked_add(run.length.checked_mul(run.count)?);
        let bytes = EncodedRuns::new(runs).try_fold(0, add)?;
        let overhead = runs.len() + 2 * size_of::<Watch>();
        // Comparing takes a second copy.
        let _charge = Charge::new(bytes.checked_mul(2)?.checked_add(overhead)?, &limit::WATCHES)?;
        let mut before = vec![0; bytes];
        read(EncodedRuns::new(runs), &mut before).then_some(())?;
        self.0.entry(origin).or_default().push(Watch { site, runs: runs.into(), before, _charge });
        Some(())
    }

    /// Ends the origin's watches, and returns the first changed offsets of each that has any.
    pub fn compare(&mut self, origin: usize, read: ReadWindow) -> Vec<(Site, Range<usize>)> {
        let change = |Watch { site, runs, before, .. }: &Watch| {
            let (runs, mut now) = (EncodedRuns::new(runs), vec![0; before.len()]);
            read(runs, &mut now).then_some(())?;
            let changed = sanitizer::first_difference(before, &now)?;
            Some((*site, locate(&Vec::from_iter(runs), changed)))
        };
        self.0.remove(&origin).iter().flatten().filter_map(change).collect()
    }
}
