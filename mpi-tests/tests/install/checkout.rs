//! `scripts/install` in a clone.

use crate::account::{Account, PLUGIN, run};
use crate::clusters::project_path;
use crate::open_mpi::{OpenMpi, in_project, output_of};
use libtest_mimic::Trial;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn trials(open_mpi: OpenMpi) -> Vec<Trial> {
    let mut trials = trials![open_mpi; outlives_its_clone];
    if open_mpi == OpenMpi::V4 {
        trials.extend(trials![open_mpi; mistakes_install_nothing]);
    }
    trials
}

/// Of the files as they are now, committed or not.
fn clone_project(account: &Account) -> PathBuf {
    let (origin, clone) = (account.path("origin.git"), account.path("ferry"));
    let git = || {
        let mut git = account.command("/usr/bin/git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"]);
        git
    };
    output_of(git().args(["init", "--bare"]).arg(&origin));
    for step in [["add", "--all"], ["commit", "--message=Snapshot"]] {
        let project = in_project("");
        output_of(git().env("GIT_DIR", &origin).env("GIT_WORK_TREE", project).args(step));
    }
    output_of(git().arg("clone").arg(format!("file://{}", origin.display())).arg(&clone));
    clone
}

/// Saves a minute of compiling. Cargo goes by the files' times.
fn reuse_build(clone: &Path) {
    output_of(&mut Command::new(in_project("scripts/build")));
    fs::create_dir(clone.join("target")).unwrap();
    let mut copy = Command::new("cp");
    output_of(copy.arg("-a").arg(in_project("target/release")).arg(clone.join("target")));
    let files = output_of(Command::new("git").args(["ls-files", "-z"]).current_dir(clone));
    // Folders too, since a build script watches some.
    for file in files.split_terminator('\0').flat_map(|file| Path::new(file).ancestors()) {
        let time = in_project("").join(file).metadata().unwrap().modified().unwrap();
        File::open(clone.join(file)).unwrap().set_modified(time).unwrap();
    }
}

/// Gives a command this user's tools, Rust and cache, but not their home.
fn with_rust(mut command: Command) -> Command {
    let home = std::env::home_dir().unwrap();
    command.env("CARGO_HOME", home.join(".cargo")).env("RUSTUP_HOME", home.join(".rustup"));
    // With another C library than the last build's, Cargo would build again.
    command.env("XDG_CACHE_HOME", project_path("CACHE").parent().unwrap());
    let is_for_rust =
        |name: &str| name == "PATH" || name == "CARGO_HOME" || name.starts_with("RUST");
    command.envs(std::env::vars().filter(|(name, _)| is_for_rust(name)));
    command
}

fn outlives_its_clone(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    let clone = clone_project(&account);
    reuse_build(&clone);
    let mut install = with_rust(account.command(clone.join("scripts/install")));
    run(install.arg("--mpirun").arg(open_mpi.tool("mpirun")))
        .expect_working(&account.path(PLUGIN))
        .expect_text("ferry works");
    fs::remove_dir_all(clone).unwrap();
    account.expect_example_to_use_ferry();
}

fn mistakes_install_nothing(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    for (arguments, status, message) in [
        (&[][..], 1, "building ferry needs Rust"),
        (&["--force"], 2, "unexpected --force"),
        (&["--into"], 2, "--into needs a value"),
        (&["--into", ""], 2, "--into needs a value"),
        (&["--into", "tools"], 1, "tools is no Open MPI"),
        (&["--into", "tools", "--mpirun", "mpirun"], 2, "that Open MPI's own mpirun"),
        (&["--mpirun", "absent"], 1, "cannot find absent"),
    ] {
        let mut install = account.command(in_project("scripts/install"));
        run(install.args(arguments)).expect_status(status).expect_text(message);
        account.expect_nothing_installed();
    }
}
