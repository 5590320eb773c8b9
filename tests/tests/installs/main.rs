//! Each way to install defib, tried outside the checkout. The .deb is installed only in a guest.

mod cargo;
mod deb;
mod release;
mod tarball;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use defib_common::resources::{EventState, RecoveryEvent};
use defib_tests::{Machine, Output, Rehearsal, binaries, plan, project};

const GPU: &str = "0000:07:00.0";

#[track_caller]
fn succeed(command: Command) -> String {
    let shown = format!("{command:?}");
    let Output { code, stdout, stderr } = Output::of(command);
    assert_eq!(code, 0, "{shown}\n{stdout}{stderr}");
    stdout.trim_end().into()
}

/// Packages the programs under test, and gives the .deb, the tarball and the .rpm.
fn package(folder: &Path, revision: &str) -> [PathBuf; 3] {
    let mut script = Command::new(project().join("scripts/package.sh"));
    // With a time of its own, since someone may commit while the tests run.
    script.arg(binaries()).arg(folder).env("DEFIB_REVISION", revision).env("SOURCE_DATE_EPOCH", "1800000000");
    // xz would take a minute over unoptimised programs, and an emulated guest as long again.
    script.env("DPKG_DEB_COMPRESSOR_TYPE", "none").env("DPKG_DEB_COMPRESSOR_LEVEL", "1");
    succeed(script).lines().map(PathBuf::from).collect::<Vec<_>>().try_into().unwrap()
}

/// On a machine whose agent looks after a simulated host.
fn demonstrate_and_repair(machine: &impl Machine) -> RecoveryEvent {
    machine.refuses("command defib demo", 0, "succeeded");
    machine.run(&format!("defib inject {GPU} wedged"));
    let event = machine.await_state(GPU, EventState::WaitingApproval);
    machine.run(&format!("defib approve {} --wait", event.id));
    machine.await_state(GPU, EventState::Succeeded)
}

fn try_out(programs: &Path) {
    let host = Rehearsal::of(programs);
    for program in ["defib", "defib-agent"] {
        assert_eq!(Path::new(&host.run(&format!("sh -c 'command -v {program}'"))), programs.join(program));
    }
    host.write("config/plan.yaml", &plan(""));
    host.start("");
    demonstrate_and_repair(&host);
    assert!(host.resets().contains(&GPU.into()));
}
