//! The Open MPI installations, and building for them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum OpenMpi {
    /// Debian's.
    V4,
    /// conda-forge's, at the prefix in `OMPI5`.
    V5,
    /// At the prefix in `OMPI6`. It is tested only if that is set.
    V6,
}

/// A path in the repository.
pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// Holds a fresh build of the plugin.
pub fn plugin_folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        build(&mut Command::new(in_project("scripts/build")));
        in_project("target/plugin")
    });
    &FOLDER
}

/// `scripts/test-verbs` goes through the tests twice: outside its guest to compile what they need,
/// and inside to run them.
pub fn is_stage(stage: &str) -> bool {
    std::env::var("FERRY_STAGE").is_ok_and(|current| current == stage)
}

/// Runs a compiler, unless an earlier stage has.
pub fn build(compiler: &mut Command) {
    if !is_stage("run") {
        output_of(compiler);
    }
}

/// Panics unless the command succeeds.
pub fn output_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}; run scripts/setup test"));
    assert!(
        output.status.success(),
        "{command:?} failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into()
}

impl OpenMpi {
    pub const ALL: [Self; 2] = [Self::V4, Self::V5];

    /// [`Self::ALL`], which the tests install, and any other that they are given.
    #[allow(dead_code, reason = "the tests of installing share this file")]
    pub fn under_test() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().chain(std::env::var_os("OMPI6").map(|_| Self::V6))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::V4 => "4.1",
            Self::V5 => "5.0",
            Self::V6 => "6.0",
        }
    }

    fn prefix(self) -> PathBuf {
        match self {
            Self::V4 => "/usr".into(),
            Self::V5 => std::env::var_os("OMPI5").unwrap_or_default().into(),
            Self::V6 => std::env::var_os("OMPI6").unwrap_or_default().into(),
        }
    }

    pub fn check_installed(self) -> Result<(), String> {
        match self.tool("mpirun").is_file() {
            true => Ok(()),
            false if self == Self::V6 => Err("OMPI6 names no Open MPI".into()),
            false => Err(format!("Open MPI {} is missing; scripts/test installs it", self.name())),
        }
    }

    pub fn tool(self, name: &str) -> PathBuf {
        let is_alternative = self == Self::V4 && name.starts_with("mpi");
        self.prefix()
            .join("bin")
            .join(format!("{name}{}", if is_alternative { ".openmpi" } else { "" }))
    }

    /// Makes a program that was linked against Debian's library load this one. 5.0 shares its ABI.
    /// 6.0 has other sonames, but shares enough for these tests.
    pub fn library_path(self) -> Option<PathBuf> {
        static ALIAS: LazyLock<PathBuf> = LazyLock::new(|| {
            let [alias, _] = ["libmpi", "libmpi_mpifh"].map(|name| {
                let alias = OpenMpi::V6.scratch(Path::new(name)).with_extension("so.40");
                let library = OpenMpi::V6.prefix().join(format!("lib/{name}.so"));
                output_of(Command::new("ln").arg("-sf").arg(library).arg(&alias));
                alias
            });
            alias.with_file_name("")
        });
        match self {
            Self::V4 => None,
            Self::V5 => Some(self.prefix().join("lib")),
            Self::V6 => Some(ALIAS.clone()),
        }
    }

    /// Compiles a C test, once, and returns the program.
    pub fn compile(self, source: &Path) -> PathBuf {
        static BUILT: LazyLock<Mutex<HashMap<(OpenMpi, PathBuf), PathBuf>>> =
            LazyLock::new(Mutex::default);
        let mut built = BUILT.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let mut make = |source: PathBuf, arguments: &[PathBuf]| {
            let compile = |(_, source): &(OpenMpi, PathBuf)| {
                let (mut compiler, output) = (self.compiler("mpicc"), self.scratch(source));
                // Some tests replace library functions, which the plugin finds only if they are exported.
                compiler
                    // 6.0 deprecates calls that 4.1 has no replacement for.
                    .arg("-DOMPI_WANT_MPI_INTERFACE_WARNING=0")
                    .args("-O1 -Wall -Wextra -Werror -pthread -rdynamic -I".split(' '));
                build(
                    compiler
                        .arg(in_project("mpi-tests/support"))
                        .arg(source)
                        .args(arguments)
                        .arg("-o")
                        .arg(&output),
                );
                output
            };
            built.entry((self, source)).or_insert_with_key(compile).clone()
        };
        let support = ["check", "probes", "verbs_probes"]
            .map(|name| make(in_project(&format!("mpi-tests/support/{name}.c")), &["-c".into()]));
        make(source.into(), &support)
    }

    /// Compiles a file of `mpi-tests/plain` with these flags, once, and without `support/`.
    #[allow(dead_code, reason = "the tests of installing share this file")]
    pub fn compile_plain(self, name: &str, flags: &[&str]) -> PathBuf {
        static BUILT: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
        let output = self.scratch(Path::new(&[name, &flags.concat()].concat()));
        let mut built = BUILT.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if !built.contains(&output) {
            let mut compiler = self.compiler("mpicc");
            compiler.args("-O1 -g -Wall -Wextra -Werror -pthread".split(' '));
            let source = in_project(&format!("mpi-tests/plain/{name}.c"));
            build(compiler.args(flags).arg(source).arg("-o").arg(&output));
            built.push(output.clone());
        }
        output
    }

    /// One of the wrappers, with gcc for C. That from conda-forge names a compiler of its own.
    fn compiler(self, wrapper: &str) -> Command {
        let mut compiler = Command::new(self.tool(wrapper));
        compiler.env("OMPI_CC", "gcc");
        compiler
    }

    /// Where the program from `source` goes.
    pub fn scratch(self, source: &Path) -> PathBuf {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(self.name());
        std::fs::create_dir_all(&folder).unwrap();
        folder.join(source.file_stem().unwrap())
    }

    /// A program of one file, built by the wrapper `compiler`.
    pub fn compile_with(self, compiler: &str, source: &Path, options: &str) -> PathBuf {
        let program = self.scratch(source).with_extension(compiler);
        let mut compiler = self.compiler(compiler);
        build(compiler.arg(source).args(options.split(' ')).arg("-o").arg(&program));
        program
    }

    /// A library that stands in for a device's. `sources` are relative to the project.
    pub fn compile_fake(self, name: &str, sources: &[&str], options: &str) -> PathBuf {
        let library = self.scratch(Path::new(name)).with_file_name(name);
        let mut compiler = Command::new("gcc");
        compiler
            .args("-O1 -Wall -Wextra -Werror -shared -fPIC".split(' '))
            .args(options.split(' '));
        build(compiler.args(sources.iter().map(|it| in_project(it))).arg("-o").arg(&library));
        library
    }
}
