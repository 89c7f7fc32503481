//! Tells which operations ThreadSanitizer's findings are about, and words them as races.

use crate::inbox::Inbox;
use crate::note::{Access, Epoch};
use crate::origin::buffer::{self, Role};
use crate::report::{Party, Race, Subject};
use crate::tsan;
use crate::tsan::reports::{self, Side};
use ferry_stacks::{CodeLocation, Site};
use rangemap::RangeSet;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// An operation's use of this process's memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Use {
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
pub struct Tags {
    list: Vec<Tag>,
    numbers: FxHashMap<(usize, Arc<CodeLocation>, Use), usize>,
    raced: RangeSet<usize>,
}

impl Tags {
    pub fn number(&mut self, party: Party, usage: Use, inbox: &Arc<Inbox>) -> usize {
        let number =
            *self.numbers.entry((party.rank, party.place.clone(), usage)).or_insert_with(|| {
                self.list.push(Tag { party, usage, inbox: Weak::new(), has_raced: false });
                self.list.len() - 1
            });
        self.list[number].inbox = Arc::downgrade(inbox);
        number
    }

    /// Whether the sanitizer has reported that tag or those bytes, and so would keep quiet about them now.
    pub fn has_raced(&self, number: usize, blocks: &[Range<usize>]) -> bool {
        self.list[number].has_raced || blocks.iter().any(|it| self.raced.overlaps(it))
    }

    pub fn take_findings(&mut self) {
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
