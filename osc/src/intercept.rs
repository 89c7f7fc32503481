//! Lets a tool take calls of MPI's that Open MPI shows no component, by redirecting the program's imports.

use crate::redirect::is_open_mpi;
use ferry_cabi::interpose::{self, Hook};
use ferry_cabi::loader::{ImportedSymbol, Object, Search, each_object};
use ferry_ffi::find_symbol;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::OnceLock;

/// That of the calls with large counts.
const SUFFIX: &str = "_c";

pub struct MpiHooks<Kind: 'static> {
    hooks: &'static [&'static Hook<Kind>],
    search: Search,
    /// By the name of an import. The loader may not be asked for a symbol during a search.
    stand_ins: OnceLock<Vec<(String, usize)>>,
}

impl<Kind> MpiHooks<Kind> {
    pub const fn new(hooks: &'static [&'static Hook<Kind>]) -> Self {
        Self { hooks, search: Search::new(), stand_ins: OnceLock::new() }
    }

    /// Whether all the program's imports of those calls can be redirected.
    pub fn are_reachable(&self) -> bool {
        let mut are_reachable = true;
        each_object(|object| {
            are_reachable = self.imports(&object).all(|it| it.can_be_redirected());
            if are_reachable { Continue(()) } else { Break(()) }
        });
        are_reachable
    }

    pub fn redirect(&self) {
        let stand_ins = self.stand_ins.get_or_init(|| self.find_stand_ins());
        self.search.go_on(|object| {
            for import in self.imports(object) {
                if let Some((_, stand_in)) =
                    stand_ins.iter().find(|it| it.0.as_bytes() == import.name)
                {
                    // SAFETY: a search visits relocated objects. The stand-in passes the call on, and the
                    // library is linked with `-z nodelete`.
                    unsafe { object.redirect(&import, *stand_in) };
                }
            }
        });
    }

    pub fn on_library_loaded(&self) {
        if self.search.has_begun() {
            self.redirect();
        }
    }

    fn imports<'a>(&self, object: &'a Object) -> impl Iterator<Item = ImportedSymbol<'a>> {
        // The bindings for other languages reach C's functions by their imports, as a program does.
        let is_program =
            !object.is_ferry() && (!is_open_mpi(object.path()) || object.is_named("libmpi_"));
        object.imports().take_while(move |_| is_program).filter(|import| {
            let name = import.name.strip_prefix(b"P").unwrap_or(import.name);
            name.starts_with(b"MPI_") && interpose::find(self.hooks, name, SUFFIX).is_some()
        })
    }

    fn find_stand_ins(&self) -> Vec<(String, usize)> {
        let (find, mut all) =
            (|name: &str| find_symbol(name).map(|it| it.addr().get()), Vec::new());
        for hook in self.hooks {
            for (variant, suffix) in ["", SUFFIX].into_iter().enumerate() {
                let name = format!("{}{suffix}", hook.name);
                let Some(original) = find(&format!("P{name}")) else { continue };
                let stand_in = hook.stand_in(variant, original);
                all.push((format!("P{name}"), stand_in));
                // A profiling library's own function goes on to the `PMPI_` one.
                if find(&name) == Some(original) {
                    all.push((name, stand_in));
                }
            }
        }
        all
    }
}
