//! What `ferry-info` says when something is wrong.

use crate::account::{Account, PLUGIN, run};
use crate::open_mpi::{OpenMpi, output_of};
use crate::packages::unpack_tarball;
use libtest_mimic::Trial;
use std::process::Command;

pub fn trials(open_mpi: OpenMpi) -> Vec<Trial> {
    match open_mpi {
        OpenMpi::V4 => {
            trials![open_mpi; info_notices_another_component, info_refuses_bad_launchers]
        }
        _ => trials![
            open_mpi;
            info_says_where_a_missing_plugin_belongs,
            info_says_why_the_plugin_cannot_be_opened,
            info_says_that_an_open_mpi_loads_no_plugin,
            info_says_why_a_transport_fails
        ],
    }
}

fn info(account: &Account) -> Command {
    account.command(unpack_tarball(account).join("bin/ferry-info"))
}

/// Uses the tarball where it was unpacked.
fn info_with_plugin(account: &Account) -> Command {
    let (mut info, folder) = (info(account), account.path("unpacked/lib"));
    let path = format!("OMPI_MCA_mca_base_component_path={}:SYSTEM_DEFAULT", folder.display());
    info.args(["mpirun", "-x", &path]);
    info
}

fn info_says_where_a_missing_plugin_belongs(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    run(&mut info(&account))
        .expect_status(1)
        .expect_text(&format!("Open MPI  {}.", open_mpi.name()))
        .expect_text("ferry     is not loaded")
        .expect_text(account.path(PLUGIN).parent().unwrap().to_str().unwrap());
}

fn info_says_why_the_plugin_cannot_be_opened(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    let plugin = account.folder(".openmpi/components").join("mca_osc_ferry.so");
    std::fs::write(plugin, "truncated").unwrap();
    run(&mut info(&account))
        .expect_status(1)
        .expect_text("is not loaded: unable to open mca_osc_ferry")
        .expect_text("file too short");
}

/// The launcher is the real one, and its `ompi_info` answers as one that was built without `dlopen`.
fn info_says_that_an_open_mpi_loads_no_plugin(open_mpi: OpenMpi) {
    let (account, edit) = (Account::new(open_mpi), " | sed s/^option:dlopen:yes/option:dlopen:no/");
    let folder = account.folder("static");
    for (name, filter) in [("mpirun", ""), ("ompi_info", edit)] {
        let script = format!("#!/bin/sh\n{} \"$@\"{filter}\n", open_mpi.tool(name).display());
        let install = r#"printf %s "$1" >"$0" && chmod 755 "$0""#;
        output_of(Command::new("sh").args(["-c", install]).arg(folder.join(name)).arg(script));
    }
    run(info(&account).arg(folder.join("mpirun")))
        .expect_status(1)
        .expect_text("is not loaded: this Open MPI was built with --disable-dlopen");
}

fn info_says_why_a_transport_fails(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    let outcome =
        run(info_with_plugin(&account).env("OMPI_MCA_osc_ferry_tcp_if_include", "absent0"));
    let has_rdma = std::fs::read_dir("/sys/class/infiniband").is_ok_and(|all| all.count() > 0);
    let no_rdma = "verbs     does not work: there is no RDMA device on ";
    assert_eq!(outcome.text.contains(no_rdma), !has_rdma, "{}", outcome.text);
    assert!(!outcome.text.contains("osc_ferry_transports"), "{}", outcome.text);
    outcome
        .expect_status(0)
        .expect_text("shm       works\n")
        .expect_text("tcp       does not work: ")
        .expect_text("no network interface is selected");
}

fn info_notices_another_component(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    run(info_with_plugin(&account).args(["--mca", "osc_ferry_priority", "5"]))
        .expect_status(1)
        .expect_text("ferry     is loaded")
        .expect_text("are not served by ferry: another component outranks osc_ferry_priority");
}

fn info_refuses_bad_launchers(open_mpi: OpenMpi) {
    let account = Account::new(open_mpi);
    for (arguments, message) in [
        (&["absent"][..], "cannot find absent"),
        (&["sed"], "sed is not Open MPI's mpirun"),
        (&["--host", "one"], "unexpected --host"),
        (&["mpirun", "--no-such-option"], "MPI did not start"),
    ] {
        run(info(&account).args(arguments)).expect_status(2).expect_text(message);
    }
}
