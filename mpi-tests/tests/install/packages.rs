//! What `scripts/package` builds, and the installer in the tarball.

use crate::account::{Account, INFO, PLUGIN, run};
use crate::open_mpi::{OpenMpi, in_project, output_of};
use libtest_mimic::Trial;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub fn trials(open_mpi: OpenMpi) -> Vec<Trial> {
    let mut trials = trials![open_mpi; the_tarball_installs_into_an_open_mpi];
    if open_mpi == OpenMpi::V4 {
        trials.extend(trials![
            open_mpi;
            the_tarball_installs_without_root,
            a_failed_check_is_reported,
            an_unusable_folder_stops_the_whole_installation,
            the_deb_fits_debians_open_mpi
        ]);
    }
    trials
}

pub fn package(suffix: &str) -> &'static str {
    static FILES: LazyLock<String> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("packages");
        output_of(Command::new(in_project("scripts/package")).arg(folder))
    });
    let file = FILES.lines().find(|file| file.ends_with(suffix));
    file.unwrap_or_else(|| panic!("there is no {suffix} package; run scripts/setup test"))
}

pub fn unpack_tarball(account: &Account) -> PathBuf {
    let (folder, mut tar) = (account.folder("unpacked"), Command::new("tar"));
    output_of(tar.args(["--strip-components=1", "-xf", package(".tar.gz"), "-C"]).arg(&folder));
    folder
}

fn components_of(open_mpi: OpenMpi) -> PathBuf {
    let mut info = Command::new(open_mpi.tool("ompi_info"));
    let answer = output_of(info.args(["--parsable", "--path", "pkglibdir"]));
    answer.trim().strip_prefix("path:pkglibdir:").unwrap().into()
}

fn expect_only_basic_libraries(binary: &Path) {
    let dynamic = output_of(Command::new("readelf").arg("--dynamic").arg(binary));
    assert!(dynamic.contains("[libc.so") && !dynamic.contains("PATH)"), "{dynamic}");
    for line in dynamic.lines().filter(|line| line.contains("(NEEDED)")) {
        let basic =
            ["[libc.so", "[libm.so", "[libdl.so", "[libpthread.so", "[libgcc_s.so", "[ld-linux"];
        assert!(basic.iter().any(|name| line.contains(name)), "{}: {line}", binary.display());
    }
}

fn expect_notices(folder: &Path, licence: &str) {
    let read = |file| fs::read_to_string(folder.join(file)).unwrap();
    assert!(read(licence).contains("The ferry contributors"));
    assert!(read("NOTICES-rust.html").contains("Rust Standard Library"));
    let notices = read("NOTICES.txt");
    assert!(notices.contains("=== parking_lot v") && notices.contains("=== libloading v"));
    assert!(notices.contains("Permission is hereby granted") && !notices.contains("=== proptest"));
}

fn the_tarball_installs_without_root(open_mpi: OpenMpi) {
    const NOBODY: u32 = 65534;
    let account = Account::new(open_mpi);
    let unpacked = unpack_tarball(&account);
    expect_notices(&unpacked.join("doc"), "LICENSE");
    expect_only_basic_libraries(&unpacked.join("lib/mca_osc_ferry.so"));
    expect_only_basic_libraries(&unpacked.join("bin/ferry-info"));
    let install = || {
        let mut install = account.command(unpacked.join("install"));
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(account.path(""), Some(NOBODY), Some(NOBODY)).unwrap();
            install.uid(NOBODY).gid(NOBODY);
        }
        install
    };
    run(&mut install()).expect_working(&account.path(PLUGIN)).expect_text("ferry works");
    assert!(account.path(INFO).is_file());

    let neighbour = account.path(PLUGIN).with_file_name("notes.txt");
    fs::write(&neighbour, "").unwrap();
    run(install().arg("--uninstall")).expect_status(0).expect_text("removed ");
    account.expect_nothing_installed();
    assert!(neighbour.exists());
    run(install().arg("--uninstall")).expect_status(0).expect_text("there is no ");
}

fn the_tarball_installs_into_an_open_mpi(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    let installer = unpack_tarball(&account).join("install");
    // An Open MPI of links, with a component folder of its own.
    let (programs, components) = (account.folder("mpi/bin"), account.path("mpi/components"));
    for tool in ["mpirun", "ompi_info"] {
        symlink(open_mpi.tool(tool), programs.join(tool)).unwrap();
    }
    output_of(Command::new("cp").arg("-rs").arg(components_of(open_mpi)).arg(&components));
    let plugin = components.join("mca_osc_ferry.so");
    let install = |components: &Path| {
        let mut install = account.command(&installer);
        install.args(["--into", "mpi"]).env("OPAL_PKGLIBDIR", components);
        install
    };
    run(&mut install(&account.folder("elsewhere"))).expect_status(1).expect_text("is outside");

    fs::remove_file(&plugin).ok();
    fs::write(&plugin, "an older ferry").unwrap();
    run(&mut install(&components)).expect_working(&plugin).expect_text("ferry works");
    assert!(programs.join("ferry-info").is_file());
    account.expect_nothing_installed();

    run(install(&components).arg("--uninstall")).expect_status(0);
    assert!(!plugin.exists() && !programs.join("ferry-info").exists());
}

fn a_failed_check_is_reported(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    let mut install = account.command(unpack_tarball(&account).join("install"));
    run(install.env("OMPI_MCA_osc", "^ferry"))
        .expect_status(1)
        .expect_text("ferry     is not loaded: the parameter osc is ^ferry")
        .expect_text("ferry is installed, but the check failed");
}

fn an_unusable_folder_stops_the_whole_installation(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    fs::write(account.path(".local"), "not a folder").unwrap();
    let mut install = account.command(unpack_tarball(&account).join("install"));
    run(&mut install).expect_status(1).expect_text("cannot write in ");
    account.expect_nothing_installed();
}

fn the_deb_fits_debians_open_mpi(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    let (deb, root) = (package(".deb"), account.path("root"));
    let needs = output_of(Command::new("dpkg-deb").args(["--field", deb, "Depends"]));
    let needs: Vec<_> =
        needs.split(',').filter_map(|need| need.split_whitespace().next()).collect();
    assert_eq!(needs, ["libc6", "libgcc-s1", "libopenmpi3", "openmpi-bin"]);

    output_of(Command::new("dpkg-deb").args(["--extract", deb]).arg(&root));
    expect_notices(&root.join("usr/share/doc/ferry"), "copyright");
    let components = components_of(open_mpi);
    let unpacked = root.join(components.strip_prefix("/").unwrap());
    let mut info = account.command(root.join("usr/bin/ferry-info"));
    let both = std::env::join_paths([&unpacked, &components]).unwrap();
    run(info.env("OMPI_MCA_mca_base_component_path", both))
        .expect_working(&unpacked.join("mca_osc_ferry.so"));
}
