//! The ranks of one window in one thread, on a fake transport with seeded delays. The code from
//! `sync` and `path` down runs as it does under MPI: each wait gives the transport a step.

pub mod fake_link;
mod fake_rma;
mod model;
mod tests;

use crate::epoch::Epochs;
use crate::message::{Bounds, Dispatcher, SharedDomain, TargetWindow};
use crate::path::{AtomicPath, DataPath, LockPath, Peer, PeerList, PeerRef, Peers};
use crate::runtime::{Connection, PeerTable};
use crate::shared::Control;
use crate::sync::WindowLocks;
use crossbeam_utils::CachePadded;
use fake_link::FakeLink;
use fake_rma::FakeDomain;
use fastrand::Rng;
use ferry_ffi::InsideMpi;
use ferry_transport::api::{Capabilities, Link, MessageSizes, Order, RmaDomain, Transport};
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;

const RANKS: usize = 3;
/// Of each rank's window.
const WORDS: usize = 16 << 10;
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

fn mpi() -> InsideMpi<'static> {
    // SAFETY: there is no MPI, and nothing here calls it.
    unsafe { InsideMpi::assume() }
}

#[derive(Clone, Copy, Debug)]
struct Setup {
    seed: u64,
    /// To every other rank. The address in it does not count.
    path: DataPath,
    order: Order,
    uses_nic: bool,
    is_dynamic: bool,
}

struct Rank {
    peers: Peers,
    epochs: Epochs,
    domain: FakeDomain,
    /// The address of its memory, and the window offset of that.
    base: usize,
    first: usize,
}

type Task = Box<dyn FnOnce(&World)>;

struct World {
    setup: Setup,
    rng: RefCell<Rng>,
    ranks: Vec<Rank>,
    /// By origin, and then by target. That from a rank to itself is its loopback.
    links: Vec<Vec<Arc<FakeLink>>>,
    steps: Cell<usize>,
    /// What another rank does at a later step, in the middle of whatever waits then.
    task: RefCell<Option<(usize, Task)>>,
    _memory: Vec<Vec<u64>>,
    _blocks: Vec<Vec<CachePadded<[u8; 128]>>>,
}

impl World {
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
        };
        let mut memory = vec![vec![0_u64; WORDS]; RANKS];
        let mut blocks =
            vec![vec![CachePadded::new([0_u8; 128]); Control::bytes(RANKS).div_ceil(128)]; RANKS];
        let bases = Vec::from_iter(memory.iter_mut().map(|it| it.as_mut_ptr() as usize));
        // SAFETY: each block is aligned, zeroed and long enough, and outlives the ranks.
        let controls = Vec::from_iter(
            blocks.iter_mut().map(|it| unsafe { Control::at(it.as_mut_ptr() as usize) }),
        );
        let domains = [(); RANKS].map(|()| FakeDomain::new(capabilities, rng.fork()));
        let dispatchers = [(); RANKS].map(|()| Arc::new(Dispatcher::new(Box::new(|| {}))));
        let mut link = |from: usize, to: usize| {
            let rma =
                (setup.path == DataPath::Rma).then(|| [from, to].map(|it| domains[it].clone()));
            FakeLink::new(
                [from, to],
                [from, to].map(|it| dispatchers[it].clone()),
                sizes,
                rma,
                rng.fork(),
            )
        };
        let links = Vec::from_iter(
            (0..RANKS).map(|from| Vec::from_iter((0..RANKS).map(|to| link(from, to)))),
        );

        let rank = |rank: usize| {
            let (base, domain) = (bases[rank], domains[rank].clone());
            let bounds = match setup.is_dynamic {
                true => Bounds::Attached(Default::default()),
                false => Bounds::Fixed { base, size: 8 * WORDS },
            };
            let shared_domain =
                SharedDomain::new((Box::new(domain.clone()) as Box<dyn RmaDomain>).into());
            // SAFETY: the memory and the block outlive the ranks.
            let window = unsafe { TargetWindow::new(bounds, controls[rank], RANKS, shared_domain) };
            let (id, window) = dispatchers[rank].add_window(window);
            if setup.is_dynamic {
                // SAFETY: likewise.
                unsafe { window.attach(base, 8 * WORDS) }.unwrap();
            }
            if setup.uses_nic {
                *window.keys.lock_word.lock() = Some(domain.word());
            }
            let all = peer_list(setup, rank, &links[rank], &bases, &controls);
            // SAFETY: likewise.
            let peers = unsafe { Peers::new(all, id, window, dispatchers[rank].clone(), None) };
            peers.window.local_peers.get_or_init(|| peers.on_this_host().collect());
            let (control, access) = (controls[rank], Default::default());
            let epochs = Epochs {
                access,
                is_multithreaded: false,
                control,
                gate: control,
                exclusive_side: true,
            };
            let first = if setup.is_dynamic { base } else { 0 };
            Rank { peers, epochs, domain, base, first }
        };
        let (ranks, (steps, task)) = ((0..RANKS).map(rank).collect(), Default::default());
        let world = Rc::new(Self {
            setup,
            rng: rng.into(),
            ranks,
            links,
            steps,
            task,
            _memory: memory,
            _blocks: blocks,
        });
        WORLD.set(Rc::downgrade(&world));
        world
    }

    fn below(&self, limit: usize) -> usize {
        self.rng.borrow_mut().usize(..limit)
    }

    /// Moves one message or remote access along, and perhaps gives one rank a turn of progress.
    fn step(&self) {
        self.steps.set(self.steps.get() + 1);
        assert!(self.steps.get() < HANG, "{:?} hangs", self.setup);
        let (links, first) = (self.links.iter().flatten().cycle(), self.below(RANKS * RANKS));
        links.skip(first).take(RANKS * RANKS).any(|link| link.step());
        if let Some(rank) = self.ranks.get(self.below(8 * RANKS)) {
            rank.peers.dispatcher.backlog.advance(mpi());
            rank.peers.dispatcher.backlog.complete_requests(mpi());
        }
        let task = self.task.borrow_mut().take_if(|(due, _)| *due <= self.steps.get());
        if let Some((_, task)) = task {
            task(self);
        }
    }

    fn after_steps(&self, steps: usize, task: impl FnOnce(&Self) + 'static) {
        self.task.replace(Some((self.steps.get() + steps, Box::new(task))));
    }

    fn peer(&self, from: usize, to: usize) -> PeerRef<'_> {
        PeerRef::new(mpi(), &self.ranks[from].peers, to)
    }

    fn locks(&self, rank: usize) -> WindowLocks<'_> {
        WindowLocks::new(mpi(), &self.ranks[rank].peers, &self.ranks[rank].epochs)
    }

    fn words(&self, rank: usize) -> &[u64] {
        // SAFETY: the memory lives as long as the world, and no caller keeps this across a step.
        unsafe { std::slice::from_raw_parts(self.ranks[rank].base as _, WORDS) }
    }
}

/// Every rank is on a host of its own, unless the path is single copy.
fn peer_list(
    setup: Setup,
    own: usize,
    links: &[Arc<FakeLink>],
    bases: &[usize],
    controls: &[Control],
) -> PeerList {
    let is_one_host = matches!(setup.path, DataPath::SingleCopy { .. });
    let peer = |rank: usize| {
        let base = if setup.is_dynamic { 0 } else { bases[rank] };
        Peer {
            is_flushed_at_once: false,
            data: match setup.path {
                _ if rank == own && setup.is_dynamic => DataPath::Regions,
                _ if rank == own => DataPath::Mapped { base },
                DataPath::SingleCopy { .. } => DataPath::SingleCopy { remote_base: base },
                path => path,
            },
            lock: match rank == own || is_one_host {
                _ if setup.uses_nic => LockPath::Nic,
                true => LockPath::Mapped,
                false => LockPath::Proxy,
            },
            atomics: if setup.uses_nic { AtomicPath::Nic } else { AtomicPath::Cpu },
            size: if setup.is_dynamic { isize::MAX as usize } else { 8 * WORDS },
            unit: 1,
            control: (rank == own || is_one_host).then_some(controls[rank]),
            // The first window of each dispatcher.
            window: 1,
            hold: Default::default(),
            budget: Default::default(),
            posts_used: Default::default(),
            offers_to_skip: Default::default(),
            origin: Default::default(),
        }
    };
    let connection = |rank: usize| Connection {
        link: links[rank].clone(),
        transport: Transport::Tcp,
        is_same_host: is_one_host,
        shm: None,
        single_copy: Ok(links[rank].clone()),
    };
    let mut table = PeerTable::default();
    table.rank = own;
    table.connections = (0..RANKS).map(|rank| (rank != own).then(|| connection(rank))).collect();
    table.mapped = vec![own];
    table.shm_groups = (0..RANKS).map(|rank| vec![rank]).collect();
    table.loopbacks = vec![links[own].clone() as Arc<dyn Link>];
    PeerList {
        list: (0..RANKS).map(peer).collect(),
        table: table.into(),
        common_block: None,
        are_exposed: false.into(),
        keeps_pages_up_to: 0,
    }
}
