//! Shows ThreadSanitizer the operations of a window, and words the races that it finds with them.
//!
//! A target shows an operation once it has heard of its completion. Its own accesses since the operation's
//! start are then in the sanitizer's record, and its later ones follow.

use crate::Checked;
use crate::clock::{self, STEP};
use crate::inbox::Inbox;
use crate::ledger::order::replays::Replay;
use crate::note::{Access, Epoch};
use crate::origin::buffer::{self, Role};
use crate::report::{Party, Race, Subject};
use crate::tsan::reports::{self, Side};
use crate::tsan::{self, fibers};
use ferry_ffi::InsideMpi;
use ferry_osc::tool::{Run, RunList, is_on_device};
use ferry_stacks::{CodeLocation, Site};
use parking_lot::Mutex;
use rangemap::RangeSet;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Weak};

/// An operation's use of this process's memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Use {
    Target(Access),
    Buffer(Role),
}

/// What the sanitizer's reports stand for. It reports each pair of stacks, and each address, only once.
struct Tag {
    party: Party,
    usage: Use,
    /// Of the last window to use it.
    inbox: Weak<Inbox>,
    has_raced: bool,
}

#[derive(Default)]
struct Tags {
    list: Vec<Tag>,
    numbers: FxHashMap<(usize, Arc<CodeLocation>, Use), usize>,
    raced: RangeSet<usize>,
}

/// Held from taking replays until they are made, so that no other thread's call ends between the two.
static TAGS: LazyLock<Mutex<Tags>> = LazyLock::new(Mutex::default);

impl Tags {
    fn number(&mut self, party: Party, usage: Use, inbox: &Arc<Inbox>) -> usize {
        let number =
            *self.numbers.entry((party.rank, party.place.clone(), usage)).or_insert_with(|| {
                self.list.push(Tag { party, usage, inbox: Weak::new(), has_raced: false });
                self.list.len() - 1
            });
        self.list[number].inbox = Arc::downgrade(inbox);
        number
    }

    fn take_findings(&mut self) {
        while let Some(mut sides) = reports::take_finding() {
            let usage = |side: &Side| side.operation().map(|it| self.list[it].usage);
            sides
                .sort_by_key(|it| usage(it).map_or(2, |it| u8::from(matches!(it, Use::Buffer(_)))));
            // It stops watching the whole word.
            self.raced.extend(
                sides
                    .iter()
                    .map(Side::bytes)
                    .map(|it| it.start / 8 * 8..it.end.next_multiple_of(8)),
            );
            sides.iter().filter_map(Side::operation).for_each(|it| self.list[it].has_raced = true);
            if tsan::is_on() {
                self.word(sides);
            }
        }
    }

    /// An operation comes first, and one on its target before one on its buffer.
    fn word(&self, [first, second]: [Side; 2]) -> Option<()> {
        let (tag, other) =
            (&self.list[first.operation()?], second.operation().map(|it| &self.list[it]));
        let inbox = tag.inbox.upgrade()?;
        let (title, party) = match (tag.usage, other) {
            (Use::Target(_), Some(Tag { usage: Use::Buffer(role), party, .. })) => (
                "an operation's buffer is another's target",
                party.clone().followed_by(role.verb()),
            ),
            // The ledger finds these, and so does `buffer`.
            (_, Some(_)) => return None,
            (usage, None) => {
                let (action, title) = match (usage, second.writes) {
                    (Use::Target(_), false) => ("a load", "a load conflicts with an operation"),
                    (Use::Target(_), true) => ("a store", "a store conflicts with an operation"),
                    (Use::Buffer(_), false) => {
                        ("a load", "a result buffer is read before completion")
                    }
                    (Use::Buffer(role), true) => ("a store", role.title_of_store()),
                };
                let mut stack = Vec::from_iter(second.stack.into_iter().take_while(|&it| it != 0));
                stack.dedup();
                (title, Party::new(inbox.rank, Site::at(action, &stack).locate()))
            }
        };
        let (parties, addresses) = ([tag.party.clone(), party], second.bytes());
        let Use::Target(access) = tag.usage else {
            inbox.add(Race::new(title, Subject::Buffer { addresses }, parties, buffer::REMEDY));
            return Some(());
        };
        let base = inbox.memory.lock().base;
        let offsets = addresses.start.wrapping_sub(base)..addresses.end.wrapping_sub(base);
        let race = Race::new(
            title,
            Subject::Target { rank: inbox.rank, offsets },
            parties,
            remedy(access.epoch),
        );
        let is_flag = access.may_be_flag && access.writes;
        if is_flag && (access.follows_data || second.is_atomic || inbox.polling.is_certain()) {
            return None;
        }
        match is_flag && inbox.polling.may_become_certain() {
            true => inbox.unless_polled.lock().push(race),
            false => inbox.add(race),
        }
        Some(())
    }
}

fn remedy(epoch: Epoch) -> &'static str {
    match epoch {
        Epoch::Fence => "call MPI_Win_fence between the two",
        Epoch::Start => "access the bytes before MPI_Win_post or after MPI_Win_wait",
        Epoch::Lock => {
            "have the rank that is first tell the other, by a message, a collective or a flag; an operation \
             needs MPI_Win_flush or MPI_Win_unlock before that"
        }
    }
}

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
        !is_exact || tags.list[number].has_raced || blocks.iter().any(|it| tags.raced.overlaps(it))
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
