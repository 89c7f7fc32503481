//! The check that keeps a crate with an unfit licence out of the packages.

use crate::account::run;
use crate::open_mpi::{OpenMpi, in_project, output_of};
use libtest_mimic::Trial;
use std::fs;
use std::path::Path;
use std::process::Command;

pub fn trials(open_mpi: OpenMpi) -> Vec<Trial> {
    if open_mpi == OpenMpi::V4 { trials![open_mpi; unfit_licences_are_refused] } else { Vec::new() }
}

fn write_crate(root: &Path, name: &str, more: &str) {
    fs::create_dir_all(root.join(name).join("src")).unwrap();
    let manifest = format!("[package]\nname = '{name}'\nversion = '1.0.0'\n{more}");
    for (file, text) in [("Cargo.toml", &*manifest), ("src/lib.rs", ""), ("LICENSE", "Terms")] {
        fs::write(root.join(name).join(file), text).unwrap();
    }
}

fn unfit_licences_are_refused(_: OpenMpi) {
    let root = tempfile::tempdir().unwrap();
    let (root, mut dependencies) = (root.path(), String::from("[dependencies]\n"));
    for (name, licence) in [
        ("either", "license = 'GPL-3.0-only OR MIT'"),
        ("both", "license = '(MIT OR ISC) AND GPL-3.0-only'"),
        ("silent", ""),
        ("textless", "license = 'MIT'"),
    ] {
        write_crate(root, name, licence);
        dependencies += &format!("{name}.path = '../{name}'\n");
    }
    fs::remove_file(root.join("textless/LICENSE")).unwrap();
    write_crate(root, "product", &dependencies);
    let product = root.join("product");
    output_of(Command::new("cargo").args(["generate-lockfile", "--offline"]).current_dir(&product));

    let mut check = Command::new("python3");
    check.arg(in_project("scripts/notices.py")).args(["notices", "product"]).current_dir(&product);
    let outcome = run(&mut check);
    outcome
        .expect_status(1)
        .expect_text("both v1.0.0 has (MIT OR ISC) AND GPL-3.0-only")
        .expect_text("silent v1.0.0 has no licence")
        .expect_text("textless v1.0.0 comes without the text");
    assert!(!outcome.text.contains("either") && !product.join("notices").exists());
}
