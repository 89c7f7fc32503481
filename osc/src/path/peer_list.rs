//! The ranks of one window, and the blocks of theirs that this rank maps.

use super::peer::{AtomicPath, DataPath, LockPath, Peer};
use crate::message::{Dispatcher, LocalPeer, Origin, OriginApply, TargetWindow, WindowId};
use crate::runtime::PeerTable;
use crate::shared::{Control, RegionReader};
use ferry_ffi::MpiMutex;
use ferry_transport::api::{Link, SingleCopy};
use ferry_transport::memory::Block;
use ferry_transport::registration::KnownMemory;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// Dropping it unmaps the peers' blocks, also half-way through.
pub struct PeerList {
    pub list: Vec<Peer>,
    pub table: Arc<PeerTable>,
    /// The owner, the address and the size of the block, if all ranks' memory is in one.
    pub common_block: Option<(usize, usize, usize)>,
    /// Whether the program may know where the others' memory is mapped. Relaxed: the user orders
    /// `MPI_Win_shared_query` before `MPI_Win_free`.
    pub are_exposed: AtomicBool,
    /// The memory of a rank keeps its pages after the window if it is no longer than this.
    pub keeps_pages_up_to: usize,
}

impl Drop for PeerList {
    fn drop(&mut self) {
        let are_exposed = self.are_exposed.load(Relaxed);
        let unmap = |(rank, address, size): (usize, usize, usize)| {
            if let Some(peer) = self.table.shm_peer(rank).filter(|_| address != 0) {
                let exposed = if are_exposed && size > self.keeps_pages_up_to { size } else { 0 };
                // SAFETY: each address has been mapped once, and the window is going.
                unsafe { peer.heap().unmap(address, exposed) };
            }
        };
        self.common_block.map(unmap);
        for (rank, peer) in self.list.iter().enumerate() {
            unmap((rank, peer.control.map_or(0, Control::address), 0));
            if let (DataPath::Mapped { base }, None) = (peer.data, self.common_block) {
                unmap((rank, base, peer.size));
            }
        }
    }
}

/// The list, with what it takes to send them messages.
pub struct Peers {
    /// The memory that ferry has allocated, as the buffer of operations on any window. First, to go
    /// before the mappings.
    _known: Option<KnownMemory>,
    pub all: PeerList,
    pub rank: usize,
    /// This rank's own part.
    pub id: WindowId,
    pub window: Arc<TargetWindow>,
    pub dispatcher: Arc<Dispatcher>,
    /// If NICs work the window's locks or atomics: a second origin for each of `PeerTable::loopbacks`.
    pub(super) loopbacks: Box<[OnceLock<Arc<Origin>>]>,
}

impl Peers {
    /// # Safety
    /// Each peer's addresses and size must be those of its part of the window, until that is freed.
    /// A peer whose memory is mapped must have a control block.
    pub unsafe fn new(
        all: PeerList,
        id: WindowId,
        window: Arc<TargetWindow>,
        dispatcher: Arc<Dispatcher>,
        own_block: Option<&Block>,
    ) -> Self {
        let uses_nic = all.list[0].lock == LockPath::Nic || all.list[0].atomics == AtomicPath::Nic;
        let loopbacks =
            all.table.loopbacks.iter().take_while(|_| uses_nic).map(|_| OnceLock::new());
        let rank = all.table.rank;
        let own_block = own_block.filter(|block| block.location().is_shared());
        let memory = all.common_block.map(|(_, start, bytes)| (start, bytes));
        let memory = memory.or(own_block.map(|block| (block.address(), all.list[rank].size)));
        // SAFETY: passed on. A private common block is never found intact.
        let _known = memory.and_then(|(start, bytes)| unsafe { KnownMemory::new(start, bytes) });
        Self { _known, rank, loopbacks: loopbacks.collect(), all, id, window, dispatcher }
    }

    pub fn table(&self) -> &Arc<PeerTable> {
        &self.all.table
    }

    pub fn own(&self) -> &Peer {
        &self[self.rank]
    }

    /// The ranks in `PeerTable::mapped`.
    pub fn on_this_host(&self) -> impl Iterator<Item = LocalPeer> + Clone {
        self.table().mapped.iter().map(|&rank| LocalPeer {
            link: self.table().link(rank).cloned(),
            control: self[rank].control.expect("the rank is mapped"),
        })
    }

    /// Takes the stripes of each rank that has some of those bytes of the common block, in rank order.
    #[cold]
    pub(super) fn lock_segments(&self, span: Range<usize>) -> Vec<impl Sized> {
        let mut end = 0;
        let lock = self.iter().filter_map(move |peer| {
            let start = end;
            end += peer.size;
            let own = span.start.saturating_sub(start)..span.end.min(end).saturating_sub(start);
            peer.control.as_ref().filter(|_| !own.is_empty()).map(|it| it.stripes.lock(own))
        });
        lock.collect()
    }

    /// The rank's memory, the address of offset zero there, and its control block.
    pub(super) fn single_copy(
        &self,
        rank: usize,
    ) -> Option<(&Arc<dyn SingleCopy>, usize, Control)> {
        let DataPath::SingleCopy { remote_base } = self[rank].data else { return None };
        let memory = self.table().connections[rank].as_ref()?.single_copy.as_ref().ok()?;
        Some((memory, remote_base, self[rank].control?))
    }

    pub(super) fn open_origin(&self, rank: usize, loopback: Option<&Arc<dyn Link>>) -> Arc<Origin> {
        let (is_dynamic, is_oversubscribed) =
            (self.window.is_dynamic(), self.table().is_oversubscribed);
        let apply =
            self.single_copy(rank).filter(|_| loopback.is_none()).map(|(memory, base, control)| {
                OriginApply { memory: memory.clone(), base, control, is_dynamic, is_oversubscribed }
            });
        let link = loopback.or(self.table().link(rank)).expect("it is another rank").clone();
        // SAFETY: see `new`.
        let origin =
            unsafe { self.dispatcher.add_origin([self.id, self[rank].window], rank, link, apply) };
        let on_host = self[rank].control.zip(self.table().shm_peer(rank));
        if let Some((control, peer)) = on_host.filter(|_| is_dynamic && loopback.is_none()) {
            // SAFETY: the block is the peer's, and nothing uses an origin once the window is gone.
            let reader = unsafe { RegionReader::new(control, peer.clone()) };
            origin.regions.get_or_init(|| Box::new(MpiMutex::new(reader)));
        }
        origin
    }
}

impl std::ops::Deref for Peers {
    type Target = [Peer];

    #[inline(always)]
    fn deref(&self) -> &[Peer] {
        &self.all.list
    }
}

impl Drop for Peers {
    /// The window and the origins point into the blocks that are about to be unmapped.
    fn drop(&mut self) {
        let origins = self.iter().map(|peer| &peer.origin).chain(&self.loopbacks);
        origins.filter_map(OnceLock::get).for_each(|origin| self.dispatcher.remove_origin(origin));
        self.dispatcher.remove_window(self.id);
    }
}
