//! Tells the sanitizer how GCC's OpenMP library orders threads, which it cannot see.
//!
//! LLVM's library does that itself, through its Archer.

use super::{Marker, acquire, address, give_up, is_on, release};
use ferry_cabi::interpose::{self, Call};
use ferry_cabi::loader::{Search, paths_of};
use ferry_cabi::{Library, find, hooks};
use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
enum Kind {
    /// Its first two arguments are a function for each thread, and that one's data.
    Parallel,
    Barrier,
    /// It gives out the next section.
    Section,
    Lock,
    Unlock,
    Task,
    AwaitTasks,
    Unfollowed,
}

hooks! { HOOKS, handle, Kind;
    GOMP_parallel GOMP_parallel_sections GOMP_parallel_loop_static GOMP_parallel_loop_dynamic
    GOMP_parallel_loop_guided GOMP_parallel_loop_runtime GOMP_parallel_loop_nonmonotonic_dynamic
    GOMP_parallel_loop_nonmonotonic_guided GOMP_parallel_loop_nonmonotonic_runtime
    GOMP_parallel_loop_maybe_nonmonotonic_runtime => Kind::Parallel;
    GOMP_barrier GOMP_barrier_cancel GOMP_loop_end GOMP_loop_end_cancel GOMP_sections_end
    GOMP_sections_end_cancel => Kind::Barrier;
    GOMP_critical_start GOMP_critical_name_start GOMP_atomic_start GOMP_ordered_start
    GOMP_single_copy_start omp_set_lock omp_test_lock omp_set_nest_lock omp_test_nest_lock => Kind::Lock;
    GOMP_critical_end GOMP_critical_name_end GOMP_atomic_end GOMP_ordered_end GOMP_single_copy_end
    omp_unset_lock omp_unset_nest_lock => Kind::Unlock;
    GOMP_sections_start GOMP_sections_next => Kind::Section;
    GOMP_task => Kind::Task;
    GOMP_taskwait GOMP_taskwait_depend GOMP_taskgroup_end => Kind::AwaitTasks;
    GOMP_parallel_start GOMP_parallel_reductions GOMP_taskloop GOMP_taskloop_ull GOMP_doacross_post
    GOMP_doacross_ull_post GOMP_target_ext GOMP_teams_reg omp_fulfill_event => Kind::Unfollowed;
}

/// All locks count as one, and so do all tasks. That can only hide a race.
static LOCKS: Marker = Marker::new(0);
static TASKS: Marker = Marker::new(0);
static SEARCH: Search = Search::new();
const SECTION_PAUSE: Duration = Duration::from_millis(10);

type Body = unsafe extern "C-unwind" fn(usize);

struct Team {
    body: Body,
    data: usize,
    /// Its start and its end, and then its barriers in turn: a slow thread may still be leaving the last one.
    markers: [Marker; 4],
    /// How often its threads have asked for a section. Relaxed: the sanitizer must see no order in it.
    sections: AtomicUsize,
}

thread_local! {
    /// The address of this thread's next barrier's marker, and of the one after that.
    static BARRIERS: Cell<[usize; 2]> = const { Cell::new([0; 2]) };
    /// This thread's team, and the number of its last request for a section.
    static TEAM: Cell<(*const Team, usize)> = const { Cell::new((std::ptr::null(), 0)) };
}

pub(super) fn start() {
    redirect_imports();
    if !paths_of("libomp.").is_empty() && !has_archer() {
        give_up(
            "LLVM's OpenMP library has not loaded libarcher, so the order of threads is not known",
        );
    }
}

/// The library looks for it when it starts, which any of its calls makes it do.
fn has_archer() -> bool {
    ferry_cabi::symbols! { OpenMp { omp_get_max_threads() -> i32; } }
    // SAFETY: the call may be made at any time.
    let start = |calls: OpenMp| unsafe { (calls.omp_get_max_threads)() };
    _ = OpenMp::resolve(|name| find(&Library::this(), name)).map(start);
    !paths_of("libarcher").is_empty()
}

pub fn on_library_loaded() {
    if SEARCH.has_begun() {
        redirect_imports();
    }
}

fn redirect_imports() {
    // The loader may not be asked for a symbol during a visit. Fortran's names end in an underscore.
    static ORIGINALS: LazyLock<Vec<[Option<usize>; 2]>> = LazyLock::new(|| {
        let original = |name: String| find(&Library::this(), &name).map(|it| it.addr().get());
        HOOKS
            .iter()
            .map(|hook| ["", "_"].map(|it| original(format!("{}{it}", hook.name))))
            .collect()
    });
    let originals = &*ORIGINALS;
    SEARCH.go_on(|object| {
        for import in object
            .imports()
            .filter(|it| it.name.starts_with(b"GOMP_") || it.name.starts_with(b"omp_"))
        {
            let Some((hook, variant)) = interpose::find(HOOKS, import.name, "_") else { continue };
            let index = HOOKS.iter().position(|it| it.name == hook.name);
            match index.and_then(|it| originals[it][variant]) {
                // SAFETY: a search visits relocated objects. The stand-in passes the call on, and the
                // library is linked with `-z nodelete`.
                Some(original) => unsafe {
                    object.redirect(&import, hook.stand_in(variant, original))
                },
                None => give_up("the OpenMP library was loaded after MPI_Init"),
            }
        }
    });
}

/// # Safety
/// It must be the program's call, of that kind.
unsafe fn handle(mut call: Call, kind: Kind) -> usize {
    let (given, locks, tasks) = (call.arguments.0, address(&LOCKS), address(&TASKS));
    let around = |call: &Call, before: &[usize], after: &[usize]| {
        before.iter().for_each(|&it| release(it));
        // SAFETY: it is the program's call, or has stand-ins that do what the program's arguments would.
        let outcome = unsafe { call.pass_on() };
        after.iter().for_each(|&it| acquire(it));
        outcome
    };
    // SAFETY: it is used only for calls whose first argument is such a function.
    let body = || unsafe { std::mem::transmute::<usize, Body>(given[0]) };
    match kind {
        Kind::Parallel => {
            let team = Team {
                body: body(),
                data: given[1],
                markers: Default::default(),
                sections: 0.into(),
            };
            call.arguments.0[..2]
                .copy_from_slice(&[(run_thread as *const ()).addr(), address(&team)]);
            around(&call, &[address(&team.markers[0])], &[address(&team.markers[1]), tasks])
        }
        Kind::Barrier => match BARRIERS.get() {
            [0, _] => around(&call, &[], &[tasks]),
            [this, next] => {
                BARRIERS.set([next, this]);
                around(&call, &[this], &[this, tasks])
            }
        },
        Kind::Section => {
            let (team, last) = TEAM.get();
            // SAFETY: a team outlives its threads' bodies.
            let Some(Team { sections, .. }) = (unsafe { team.as_ref() }) else {
                return around(&call, &[], &[]);
            };
            // Sections that one thread runs cannot race, so another gets a moment to take the next.
            let end = Instant::now() + SECTION_PAUSE;
            while last == 1 && sections.load(Relaxed) == 1 && Instant::now() < end {
                std::thread::sleep(SECTION_PAUSE / 100);
            }
            let section = around(&call, &[], &[]);
            TEAM.set((team, sections.fetch_add(1, Relaxed) + 1));
            section
        }
        Kind::Lock => around(&call, &[], &[locks]),
        Kind::Unlock => around(&call, &[locks], &[]),
        Kind::AwaitTasks => around(&call, &[], &[tasks]),
        Kind::Task if given[6] & DETACHES == 0 => {
            let (bytes, alignment) = (given[3], given[4].max(align_of::<Task>()));
            let offset = size_of::<Task>().next_multiple_of(alignment);
            let task = Task { body: body(), offset, data: given[1], copy: given[2], bytes };
            let (run, copy) = ((run_task as *const ()).addr(), (copy_task as *const ()).addr());
            call.arguments.0[..5].copy_from_slice(&[
                run,
                address(&task),
                copy,
                offset + bytes,
                alignment,
            ]);
            // A task with `if(false)` is complete when the call returns, and has run on this thread.
            around(&call, &[], &[])
        }
        Kind::Task | Kind::Unfollowed => {
            if is_on() {
                give_up("ferry cannot follow an OpenMP construct that the program uses");
            }
            around(&call, &[], &[])
        }
    }
}

unsafe extern "C-unwind" fn run_thread(team: &Team) {
    let [start, end, even, odd] = team.markers.each_ref().map(address);
    let outer = (BARRIERS.replace([even, odd]), TEAM.replace((team, 0)));
    acquire(start);
    // SAFETY: they are the program's own function and data.
    unsafe { (team.body)(team.data) };
    release(end);
    BARRIERS.set(outer.0);
    TEAM.set(outer.1);
}

/// `GOMP_TASK_FLAG_DETACH`: the library then writes into the task's data.
const DETACHES: usize = 1 << 13;

/// It goes before the program's own data, in the library's copy.
#[derive(Clone, Copy)]
struct Task {
    body: Body,
    offset: usize,
    data: usize,
    /// The program's function that copies the data, or zero.
    copy: usize,
    bytes: usize,
}

unsafe extern "C-unwind" fn copy_task(to: *mut Task, task: &Task) {
    // SAFETY: the library has made the room that `handle` asked for.
    unsafe {
        to.write(*task);
        let data = to.cast::<u8>().add(task.offset);
        match std::mem::transmute::<usize, Option<unsafe extern "C-unwind" fn(*mut u8, usize)>>(
            task.copy,
        ) {
            Some(copy) => copy(data, task.data),
            None if task.bytes > 0 => data.copy_from_nonoverlapping(task.data as _, task.bytes),
            None => {}
        }
    }
    release(address(&TASKS));
}

unsafe extern "C-unwind" fn run_task(task: &Task) {
    acquire(address(&TASKS));
    // SAFETY: they are the program's own function, and the copy of its data.
    unsafe { (task.body)(address(task) + task.offset) };
    release(address(&TASKS));
}
