//! Shows ThreadSanitizer the operations of a window.
//!
//! A target shows an operation once it has heard of its completion. Its own accesses since the operation's
//! start are then in the sanitizer's record, and its later ones follow.

mod tags;

use crate::Checked;
use crate::clock::{self, STEP};
use crate::ledger::order::replays::Replay;
use crate::origin::buffer::Role;
use crate::report::Party;
use crate::tsan::{self, fibers, reports};
use ferry_ffi::InsideMpi;
use ferry_osc::tool::{Run, RunList, is_on_device};
use ferry_stacks::Site;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use tags::{Tags, Use};

/// Held from taking replays until they are made, so that no other thread's call ends between the two.
static TAGS: LazyLock<Mutex<Tags>> = LazyLock::new(Mutex::default);

impl Checked {
    /// Shows the accesses of an operation that has just been called to its buffers.
    pub(crate) fn show_buffers(
        &self,
        site: Site,
        buffers: &[(Role, &RunList)],
    ) -> Option<fibers::InFlight> {
        let (mut tags, party) = (TAGS.lock(), Party::new(self.window.rank(), site.locate()));
        let blocks = Vec::from_iter(
            buffers.iter().map(|it| Vec::from_iter(it.1.iter().copied().flat_map(Run::blocks))),
        );
        let accesses = buffers.iter().zip(&blocks).filter_map(|(&(role, _), blocks)| {
            let tag = reports::tag_of(tags.number(party.clone(), Use::Buffer(role), &self.inbox))?;
            Some(fibers::Access { blocks, writes: role == Role::Result, tag })
        });
        fibers::access_buffers(&Vec::from_iter(accesses))
    }

    /// Returns whether this rank has accessed the bytes since the operation's start, as far as is known.
    fn show(&self, tags: &mut Tags, Replay { source, bytes, .. }: &Replay) -> bool {
        if source.start > clock::now() {
            clock::tick();
        }
        let party = self.inbox.with_ledger(|it| it.party(source.origin, source.site));
        let number = tags.number(party, Use::Target(source.access), &self.inbox);
        let blocks = {
            let memory = self.inbox.memory.lock();
            let block = |it: &Range<usize>| memory.address_of(it.start).map(|at| at..at + it.len());
            Vec::from_iter(bytes.iter().filter_map(block).filter(|it| !is_on_device(it.start)))
        };
        let Some(tag) = reports::tag_of(number) else { return true };
        let access = fibers::Access { blocks: &blocks, writes: source.access.writes, tag };
        let is_exact = fibers::access_target(source.start / STEP, &access);
        tags.take_findings();
        !is_exact || tags.has_raced(number, &blocks)
    }

    fn known_of(&self, origin: usize) -> u64 {
        self.members.as_ref().map_or(0, |members| clock::known_of(members[origin]))
    }

    /// Has the clock follow the writers of the flags that this rank may have loaded. Returns whether there
    /// were any.
    pub(crate) fn take_in_flags(&self, mpi: InsideMpi, are_loads_remembered: bool) -> bool {
        if self.window.has_notes_to_serve() {
            self.window.serve_notes(mpi);
        }
        let (inbox, mut loaded) = (&self.inbox, Vec::new());
        if tsan::is_on() {
            // The sanitizer knows which of them it has.
            let mut tags = TAGS.lock();
            let flags = inbox.with_order(|it| it.replays.flags(|origin| self.known_of(origin)));
            let is_loaded = |flag: &Replay| {
                inbox.polling.is_certain()
                    || (flag.source.access.follows_data && !are_loads_remembered)
                    || self.show(&mut tags, flag)
            };
            loaded.extend(
                flags.into_iter().flatten().filter(is_loaded).map(|it| (it.source.origin, it.end)),
            );
        }
        // Relaxed: it is set under the ledger's lock, and before the note counts as served.
        if loaded.is_empty() && !inbox.has_loaded_flags.load(Relaxed) {
            return false;
        }
        let news = inbox.with_order(|order| {
            loaded.extend(order.flags.take_loaded(inbox.polling.is_possible_now()));
            order.clocks.as_of(loaded)
        });
        clock::merge_or_assume(news.as_deref().map(clock::entries));
        true
    }

    /// Shows the operations that this rank has come to follow, or lets them go if they are not `checked`.
    pub(crate) fn replay(&self, mpi: InsideMpi, mut checked: bool) {
        let assumptions = clock::assumptions();
        // Relaxed: a second thread only does the same again.
        let has_assumed = self.assumptions.swap(assumptions, Relaxed) != assumptions;
        if !has_assumed && !tsan::is_on() {
            return;
        }
        if self.window.has_notes_to_serve() {
            self.window.serve_notes(mpi);
        }
        let mut tags = TAGS.lock();
        if has_assumed {
            clock::tick();
            let entries = Vec::from_iter(clock::entries(&clock::values()));
            self.inbox.with_order(|it| it.hear_assumptions(&entries, clock::now));
            checked = false;
        }
        let known = |origin| if has_assumed { u64::MAX } else { self.known_of(origin) };
        let due = self.inbox.with_order(|order| {
            if has_assumed {
                order.replays.forget_flags();
            }
            order.replays.take_due(known)
        });
        due.iter().flatten().filter(|_| checked).for_each(|it| _ = self.show(&mut tags, it));
        tags.take_findings();
    }

    /// The window is going, and nothing more will be heard.
    pub(crate) fn replay_rest(&self, mpi: InsideMpi) {
        if self.take_in_flags(mpi, false) {
            self.replay(mpi, false);
        }
        let mut tags = TAGS.lock();
        let rest = self.inbox.with_order(|order| {
            order.replays.end_exposure();
            order.replays.take_due(|_| u64::MAX)
        });
        rest.iter().flatten().for_each(|it| _ = self.show(&mut tags, it));
        tags.take_findings();
        let doubtful = std::mem::take(&mut *self.inbox.unless_polled.lock());
        doubtful
            .into_iter()
            .filter(|_| !self.inbox.polling.is_certain())
            .for_each(|it| self.inbox.add(it));
    }
}
