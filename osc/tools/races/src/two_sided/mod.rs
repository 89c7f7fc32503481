//! Carries the clock along with the program's messages and collectives.
//!
//! Open MPI shows a component none of those. So as `MPI_Init` ends, the imports of the program and of
//! MPI's Fortran bindings are redirected to `calls`. That takes every rank of the job, or none.

mod calls;
mod collectives;
mod communicators;
mod messages;
mod requests;

use crate::interpose::{self, Hook};
use ferry_cabi::loader::{ImportedSymbol, Object, Search, each_object};
use ferry_cabi::thread_sanitizer;
use ferry_ffi::{Comm, InsideMpi, Result, catch_panic, find_symbol};
use ferry_osc::tool::is_open_mpi;
use std::ops::ControlFlow::{Break, Continue};

static SEARCH: Search = Search::new();

/// Collective. The inner error says why it cannot.
pub fn start(world: &Comm) -> Result<Result<(), &'static str>> {
    let mut is_reachable = true;
    each_object(|object| {
        is_reachable = hooked_imports(&object).all(|it| it.0.can_be_redirected());
        if is_reachable { Continue(()) } else { Break(()) }
    });
    if world.all_gather(u8::from(is_reachable))?.contains(&0) {
        return Ok(Err("the program holds the address of one of MPI's functions"));
    }
    messages::start(communicators::start().duplicate()?);
    redirect_imports();
    Ok(Ok(()))
}

/// `MPI_Finalize` has been called.
pub fn finish() {
    collectives::finish_unawaited(None);
}

/// The hooks pass every call on from here.
pub fn stop() {
    communicators::stop();
    messages::stop();
}

pub fn on_library_loaded() {
    SEARCH.has_begun().then(redirect_imports);
}

fn hooked_imports<'a>(
    object: &'a Object,
) -> impl Iterator<Item = (ImportedSymbol<'a>, (&'static Hook<calls::Kind>, usize))> {
    // The bindings for other languages reach C's functions by their imports, as a program does.
    let is_program = !object.is_ferry() && (!is_open_mpi(object) || object.is_named("libmpi_"));
    object.imports().take_while(move |_| is_program).filter_map(|import| {
        let name = import.name.strip_prefix(b"P").unwrap_or(import.name);
        let hook =
            name.starts_with(b"MPI_").then(|| interpose::find(calls::hooks(), name, "_c"))??;
        Some((import, hook))
    })
}

fn redirect_imports() {
    // The loader may not be asked for a symbol during a visit, so that comes first.
    let find = |name: String| find_symbol(&name).map(|it| it.addr().get());
    static ORIGINALS: std::sync::OnceLock<Vec<(String, usize)>> = std::sync::OnceLock::new();
    let stand_ins = ORIGINALS.get_or_init(|| {
        let mut all = Vec::new();
        for hook in calls::hooks() {
            for (variant, suffix) in ["", "_c"].into_iter().enumerate() {
                let name = format!("{}{suffix}", hook.name);
                let Some(original) = find(format!("P{name}")) else { continue };
                let stand_in = hook.stand_in(variant, original);
                all.push((format!("P{name}"), stand_in));
                // A profiling library's own function goes on to the `PMPI_` one.
                if find(name.clone()) == Some(original) {
                    all.push((name, stand_in));
                }
            }
        }
        all
    });
    SEARCH.go_on(|object| {
        for (import, _) in hooked_imports(object) {
            if let Some((_, stand_in)) = stand_ins.iter().find(|it| it.0.as_bytes() == import.name)
            {
                // SAFETY: a search visits relocated objects. The stand-in passes the call on, and the
                // library is linked with `-z nodelete`.
                unsafe { object.redirect(&import, *stand_in) };
            }
        }
    });
}

/// Runs ferry's own part of one of the program's calls.
fn own_part<T>(work: impl FnOnce(InsideMpi) -> T) -> T {
    let _ignored = thread_sanitizer::ignore();
    // SAFETY: the thread is in an MPI call of the program's.
    let work = || Ok(work(unsafe { InsideMpi::assume() }));
    // Other ranks would wait for ever for this one's clock.
    catch_panic(work).unwrap_or_else(|_| std::process::abort())
}
