//! The ranks of one window in one thread, on a fake transport with seeded delays. The code from
//! `sync` and `path` down runs as it does under MPI: each wait gives the transport a step.

pub mod fake_link;
pub mod fake_provider;
pub mod fake_rma;
mod model;
mod tests;

use crate::epoch::Epochs;
use crate::memory::layout::{Place, Run};
use crate::memory::{Action, Op};
use crate::message::{Bounds, Dispatcher, Origin, TargetWindow};
use crate::path::{CheckedOp, NicUse, Part, Path, Peers, Placement};
use crate::runtime::{Member, PeerTable};
use crate::shared::{Control, Regions};
use crate::sync::WindowLocks;
use fake_link::FakeLink;
use fake_provider::{Fabric, FakeProvider, Kind};
use fake_rma::FakeDomain;
use fastrand::Rng;
use ferry_ffi::{Flavor, FlushScope, InsideMpi, Result};
use ferry_transport::api::{
    Capabilities, Key, Link, Mapping, MessageSizes, Order, Provider, Providers, Transports,
};
use ferry_transport::memory::{Fit, Heap, Purpose};
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const RANKS: usize = 3;
/// Of each rank's window.
pub const WORDS: usize = 16 << 10;
/// No test's wait takes this many steps.
const HANG: usize = 1_000_000;

/// Stands in for a thread, since the world has only one.
pub struct AtOnce;

impl AtOnce {
    pub fn start(_: &std::ffi::CStr, work: impl Fn()) -> Self {
        work();
        Self
    }
}

thread_local! {
    static WORLD: RefCell<Weak<World>> = const { RefCell::new(Weak::new()) };
}

pub fn run_once(_: InsideMpi) {
    WORLD
        .try_with(|it| it.borrow().upgrade())
        .ok()
        .flatten()
        .expect("a simulation is running")
        .step();
}

pub fn yields_when_idle() -> bool {
    true
}

pub fn mpi() -> InsideMpi<'static> {
    // SAFETY: there is no MPI, and nothing here calls it.
    unsafe { InsideMpi::assume() }
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    seed: u64,
    /// To every other rank.
    path: Path,
    order: Order,
    uses_nic: bool,
    is_dynamic: bool,
}

impl Setup {
    /// If not, every rank is on a host of its own.
    fn is_one_host(&self) -> bool {
        matches!(self.path, Path::Copy | Path::Mapped)
    }
}

pub struct Rank {
    pub peers: Peers,
    epochs: Epochs,
    pub domain: FakeDomain,
    /// The one that reaches the other ranks.
    provider: Arc<FakeProvider>,
    /// The address of its memory, and the window offset of that.
    pub base: usize,
    pub first: usize,
}

type Task = Box<dyn FnOnce(&World)>;

pub struct World {
    setup: Setup,
    rng: RefCell<Rng>,
    pub ranks: Vec<Rank>,
    steps: Cell<usize>,
    /// What another rank does at a later step, in the middle of whatever waits then.
    task: RefCell<Option<(usize, Task)>>,
    _memory: Vec<Vec<u64>>,
}

impl World {
    /// For a test of one thing.
    pub fn on(path: Path, is_dynamic: bool) -> Rc<Self> {
        Self::new(Setup { seed: 1, path, order: Order::Messages, uses_nic: false, is_dynamic })
    }

    /// Puts ones from rank 0 into the runs of rank 1.
    pub fn put(&self, target: &[Run]) -> Result<Path> {
        static ONES: [u64; WORDS] = [1; WORDS];
        let buffer = Run::contiguous(ONES.as_ptr() as usize, target.iter().map(Run::bytes).sum());
        // SAFETY: the operand is static, and the tests keep to the rank's memory.
        unsafe { self.issue(0, 1, &Op::of_runs(Action::Put, target, &[[buffer]; 2])) }
    }

    pub fn put_word(&self, index: usize) -> Result<Path> {
        self.put(&[Run::contiguous(self.ranks[1].first + 8 * index, 8)])
    }

    /// That of rank 0 for rank 1.
    pub fn origin(&self) -> &Arc<Origin> {
        self.ranks[0].peers.origin(1)
    }

    pub fn flush(&self) -> Result {
        self.origin().finish(mpi(), self.origin().send(mpi(), FlushScope::Target))
    }

    pub fn calls(&self) -> usize {
        self.link(0, 1).traffic.lock().calls
    }

    fn new(setup: Setup) -> Rc<Self> {
        let mut rng = Rng::with_seed(setup.seed);
        let capabilities = Capabilities {
            order: setup.order,
            has_atomics: true,
            largest_copy: 8 * rng.usize(4..200),
            largest_transfer: 8 * rng.usize(200..2000),
            register_from: rng.usize(..4000),
        };
        let sizes = MessageSizes {
            piece: [200, 1000, 16 << 10][rng.usize(..3)],
            batch: 512 << rng.u8(..4),
            batch_entries: [3, 16, usize::MAX][rng.usize(..3)],
            batched: 2048,
            reserved: 4608,
            lent_from: [2100, 8 << 10, usize::MAX][rng.usize(..3)],
        };
        let mut memory = vec![vec![0_u64; WORDS]; RANKS];
        let (fabric, heap) = (Fabric::default(), Arc::<Heap>::default());
        let start = |(rank, memory): (usize, &mut Vec<u64>)| {
            let (base, domain) =
                (memory.as_mut_ptr() as usize, FakeDomain::new(capabilities, rng.fork()));
            let dispatcher = Arc::new(Dispatcher::new(|| {}));
            let kinds = [
                Kind::Local { maps_all: setup.path == Path::Mapped },
                Kind::Remote((setup.path == Path::Rma).then(|| domain.clone())),
            ];
            let [local, remote] = kinds.map(|kind| {
                FakeProvider::new(100 + rank as u64, kind, &dispatcher, sizes, &fabric, rng.fork())
            });
            let providers = Providers::new(local.clone());
            providers.remote.get_or_init(|| remote.clone());
            providers.are_polled.store(true, Relaxed);
            let window = target_window(
                &heap,
                providers,
                rank,
                (!setup.is_dynamic).then_some(base..base + 8 * WORDS),
            );
            let window = dispatcher.add_window(window);
            if setup.is_dynamic {
                // SAFETY: the memory outlives the ranks.
                unsafe { window.attach(base, 8 * WORDS, true) }.unwrap();
            }
            if setup.uses_nic {
                *window.exports.lock_word.lock() = Some(domain.word());
            }
            (window, dispatcher, domain, if setup.is_one_host() { local } else { remote }, base)
        };
        let started = Vec::from_iter(memory.iter_mut().enumerate().map(start));
        let describe = |(window, .., base): &(Arc<TargetWindow>, _, _, _, usize)| {
            let Providers { local, remote, .. } = &*window.providers;
            // SAFETY: the control block and the memory outlive the ranks.
            let export = |start: usize, is_programs| unsafe {
                local.export(start..start + 1, is_programs).unwrap().key
            };
            let (memory, base) =
                if setup.is_dynamic { (Key::NONE, 0) } else { (export(*base, true), *base) };
            let control = export(std::ptr::from_ref(&*window.control).addr(), false);
            let (host, allowed) =
                (if setup.is_one_host() { 0 } else { window.rank }, Transports::parse("").unwrap());
            (
                Member {
                    host,
                    allowed,
                    local: local.address(),
                    remote: remote.get().unwrap().address(),
                },
                Part {
                    control,
                    memory,
                    base,
                    size: 8 * WORDS,
                    is_on_device: 0,
                    unit: 1,
                    window: window.id,
                },
            )
        };
        let (members, parts): (Vec<_>, Vec<_>) = started.iter().map(describe).unzip();
        let connect =
            |(window, dispatcher, domain, provider, base): (Arc<TargetWindow>, _, _, _, _)| {
                let mut table =
                    PeerTable::connect(window.rank, &members, &window.providers, None).unwrap();
                table.is_oversubscribed = false;
                let flavor = if setup.is_dynamic { Flavor::Dynamic } else { Flavor::Create };
                let how = (
                    flavor,
                    Placement::Given,
                    NicUse { atomics: setup.uses_nic, locks: setup.uses_nic },
                );
                // SAFETY: the parts are the ranks' own.
                let peers =
                    unsafe { Peers::new(table.into(), window, dispatcher, how, &parts) }.unwrap();
                let (control, gate) =
                    (peers.window.control.clone(), peers.on_this_host()[0].control.clone());
                let epochs = Epochs {
                    access: Default::default(),
                    is_multithreaded: false,
                    control,
                    gate,
                    exclusive_side: true,
                };
                Rank {
                    peers,
                    epochs,
                    domain,
                    provider,
                    base,
                    first: if setup.is_dynamic { base } else { 0 },
                }
            };
        let (ranks, (steps, task)) =
            (started.iter().cloned().map(connect).collect(), Default::default());
        let world = Rc::new(Self { setup, rng: rng.into(), ranks, steps, task, _memory: memory });
        WORLD.set(Rc::downgrade(&world));
        world
    }

    /// That from a rank to itself is its loopback.
    pub fn link(&self, from: usize, to: usize) -> Arc<FakeLink> {
        self.ranks[from].provider.links.lock()[&self.ranks[to].provider.id].clone()
    }

    fn below(&self, limit: usize) -> usize {
        self.rng.borrow_mut().usize(..limit)
    }

    /// Moves one message or remote access along, and perhaps gives one rank a turn of progress.
    pub fn step(&self) {
        self.steps.set(self.steps.get() + 1);
        assert!(self.steps.get() < HANG, "{:?} hangs", self.setup);
        let ranks = self.ranks.iter().cycle().skip(self.below(RANKS));
        ranks.take(RANKS).any(|rank| rank.provider.poll() > 0);
        if let Some(rank) = self.ranks.get(self.below(8 * RANKS)) {
            rank.peers.dispatcher.backlog.advance(mpi());
            rank.peers.dispatcher.backlog.complete_requests(mpi());
        }
        let task = self.task.borrow_mut().take_if(|(due, _)| *due <= self.steps.get());
        if let Some((_, task)) = task {
            task(self);
        }
    }

    pub fn after_steps(&self, steps: usize, task: impl FnOnce(&Self) + 'static) {
        self.task.replace(Some((self.steps.get() + steps, Box::new(task))));
    }

    /// # Safety
    /// As for [`CheckedOp::new`].
    pub unsafe fn issue(&self, from: usize, to: usize, op: &Op<impl Place>) -> Result<Path> {
        // SAFETY: the test keeps the buffers.
        unsafe { CheckedOp::new(mpi(), &self.ranks[from].peers, to, op) }.issue()
    }

    pub fn locks(&self, rank: usize) -> WindowLocks<'_> {
        WindowLocks::new(mpi(), &self.ranks[rank].peers, &self.ranks[rank].epochs)
    }

    pub fn words(&self, rank: usize) -> &[u64] {
        // SAFETY: the memory lives as long as the world, and no caller keeps this across a step.
        unsafe { std::slice::from_raw_parts(self.ranks[rank].base as _, WORDS) }
    }
}

/// One that reaches nobody, and can export all memory.
pub fn idle_provider() -> Arc<dyn Provider> {
    let sizes = MessageSizes {
        piece: 0,
        batch: 0,
        batch_entries: 0,
        batched: 0,
        reserved: 0,
        lent_from: 0,
    };
    let (dispatcher, kind) = (Arc::new(Dispatcher::new(|| {})), Kind::Local { maps_all: true });
    FakeProvider::new(0, kind, &dispatcher, sizes, &Fabric::default(), Rng::with_seed(0))
}

/// A rank's part of a window on those addresses, which must outlive it, or else of a dynamic one.
pub fn target_window(
    heap: &Arc<Heap>,
    providers: Arc<Providers>,
    rank: usize,
    memory: Option<Range<usize>>,
) -> TargetWindow {
    let block = heap.allocate(Control::bytes(RANKS), 1, Purpose::Control, Fit::Roomy).unwrap();
    // SAFETY: the block is aligned, zeroed and long enough.
    let control = unsafe { Control::new(block.address(), Mapping::new(Box::new(block))) };
    let bounds = match memory {
        Some(bytes) => Bounds { base: bytes.start, size: bytes.len(), regions: None },
        None => Bounds::attached(Regions::new(control.clone(), heap.clone())),
    };
    // SAFETY: the test keeps the memory.
    unsafe { TargetWindow::new(bounds, control, [rank, RANKS], providers) }
}
