//! Gets remote keys from a channel's target, and takes this side's back from it.

use super::Channel;
use super::rdma::Rdma;
use crate::protocol::command::Command;
use crate::protocol::keyring::{Keyring, Keys, Loan};
use crate::protocol::{Patience, Switchboard};
use ferry_ffi::Result;
use ferry_transport::Link;
use ferry_transport::verbs::Remote;
use std::ops::Range;
use std::sync::Arc;
use zerocopy::IntoBytes;

/// Each key costs a round trip and a registration. Past a few, they must cover this much on average.
const FEW_KEYS: usize = 4;
const WORTH_A_KEY: usize = 64 << 10;

impl Channel {
    /// The keys to the window offsets `span`, if all have one, they are not too many and a queue
    /// pair leads there. Asks the target the first time. `keyring` and `rank` are this side's.
    #[inline]
    pub fn borrow<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        keyring: &Keyring,
        rank: usize,
        span: Range<usize>,
    ) -> Result<Option<Keys>> {
        let borrowed = self.borrowed.get_or_init(|| keyring.borrowed_from(self.link.id()));
        let (mut keys, mut offset) = (Keys::default(), span.start);
        while offset < span.end {
            if keys.0.len() >= FEW_KEYS.max((offset - span.start) / WORTH_A_KEY + 1) {
                return Ok(None);
            }
            let (known, recalls) = {
                let borrowed = borrowed.lock();
                (borrowed.find(offset), borrowed.recalls)
            };
            let loan = match known {
                Some(loan) => loan,
                None => {
                    let loan = self.ask_for_key::<P>(
                        switchboard,
                        Command::Borrow { rank: rank as u32, offset },
                    )?;
                    let mut borrowed = borrowed.lock();
                    if borrowed.recalls == recalls {
                        borrowed.keep(loan);
                    }
                    loan
                }
            };
            if loan.locate(offset).is_none() || !self.has_queue_pair() {
                return Ok(None);
            }
            keys.0.push(loan);
            offset = loan.end;
        }
        Ok(Some(keys))
    }

    /// The same for the target's lock, in a window whose locks NICs work.
    pub fn borrow_lock<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
    ) -> Result<Option<Remote>> {
        let loan = self
            .lock_loan
            .get_or_try_init(|| self.ask_for_key::<P>(switchboard, Command::BorrowLock))?;
        Ok(loan.locate(0).filter(|_| self.has_queue_pair()))
    }

    fn ask_for_key<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        question: Command,
    ) -> Result<Loan> {
        let loan = self.ask::<P, _>(switchboard, question.encode().as_bytes())?;
        // The answer has settled which lane the link has.
        if let (None, Link::Net(peer)) = (self.rdma.get(), &self.link)
            && let Some(connection) = peer.queue_pair()
        {
            self.rdma.get_or_init(|| Rdma::new(connection));
        }
        Ok(loan)
    }

    /// Returns once the target has forgotten the key to this side's memory from `start`, or is lost.
    pub fn recall<P: Patience>(self: &Arc<Self>, switchboard: &Switchboard, start: usize) {
        if self.link.failure().is_none() {
            self.writer(switchboard).add_command::<P>(Command::Recall { start });
            self.drain::<P>().unwrap_or_else(|_| self.write_off());
        }
    }
}
