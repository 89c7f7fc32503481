//! What binding Open MPI, libibverbs and libfabric have in common. None is linked or needs its
//! headers to build, so the symbols are looked up and the tests check the layouts.

mod declarations;
pub mod interpose;
pub mod loader;
pub mod stack;
pub mod thread_sanitizer;

pub use declarations::{Zeroable, layout_claims, zeroed};
pub use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

use std::ffi::c_void;
use std::io::Write;
use std::process::{Command, Stdio};
use std::ptr::NonNull;

pub fn find(library: &Library, name: &str) -> Option<NonNull<c_void>> {
    // SAFETY: the symbol is taken only as an address.
    NonNull::new(unsafe { library.get::<*mut c_void>(name.as_bytes()) }.ok()?.into_raw())
}

/// Defines a table of C functions and, after `data`, of addresses of C variables.
#[macro_export]
macro_rules! symbols {
    (
        $(#[$doc:meta])* $table:ident { $($call:ident($($argument:ty),*) $(-> $result:ty)?;)* }
        $(data { $($variable:ident: $pointer:ty,)* })?
    ) => {
        $crate::symbols! { @table $(#[$doc])* $table
            $($call: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $($($variable: $pointer,)*)?
        }
    };
    (@table $(#[$doc:meta])* $table:ident $($name:ident: $type:ty,)*) => {
        $(#[$doc])*
        #[allow(non_snake_case)]
        pub struct $table { $(pub $name: $type,)* }

        impl $table {
            /// The error is the first name that `find` does not know.
            pub fn resolve(
                find: impl Fn(&str) -> Option<std::ptr::NonNull<std::ffi::c_void>>,
            ) -> std::result::Result<Self, &'static str> {
                Ok(Self {$($name: {
                    let address = find(stringify!($name)).ok_or(stringify!($name))?;
                    // SAFETY: every field is a pointer that is not null, and is unsafe to use.
                    unsafe { std::mem::transmute::<std::ptr::NonNull<_>, $type>(address) }
                },)*})
            }
        }

        // SAFETY: the fields are addresses in a library, the same on every thread.
        unsafe impl Send for $table {}
        // SAFETY: as for `Send`; the table is never changed.
        unsafe impl Sync for $table {}
    };
}

/// For tests: panics unless `compiler`, with any flags, finds each C expression true, given the headers.
pub fn assert_in_c(compiler: &str, headers: &[&str], claims: impl Iterator<Item = String>) {
    let mut words = compiler.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped());
    command.args(headers.iter().flat_map(|header| ["-include", header]));
    let mut child = command.spawn().expect("the compiler is missing: run scripts/setup");
    let source: String = claims.map(|it| format!("_Static_assert({it}, \"{it}\");\n")).collect();
    child.stdin.take().expect("it is piped").write_all(source.as_bytes()).expect("it reads");
    assert!(child.wait().is_ok_and(|status| status.success()));
}
