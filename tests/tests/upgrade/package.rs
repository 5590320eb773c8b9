use std::{
    path::{Path, PathBuf},
    process::Command,
};

use defib_common::resources::{EventState::*, StateReason, Step};
use defib_tests::{Guest, Machine, Output, binaries, pci::*, plan, project};

use crate::{assert_repaired_once, released};

fn deb(source: &Path, programs: &Path, folder: &Path, revision: &str) -> PathBuf {
    let mut script = Command::new(source.join("scripts/package.sh"));
    script.args([programs, folder]).env("DEFIB_REVISION", revision);
    // xz would take a minute over unoptimised programs, and an emulated guest as long again.
    script.env("DPKG_DEB_COMPRESSOR_TYPE", "none").env("DPKG_DEB_COMPRESSOR_LEVEL", "1");
    let Output { code, stdout, stderr } = Output::of(script);
    assert_eq!(code, 0, "{stderr}");
    stdout.lines().next().unwrap().into()
}

#[test]
fn an_upgrade_by_dpkg_lets_the_running_repair_end_and_keeps_the_open_event_and_the_hold() {
    let folder = tempfile::tempdir().unwrap();
    let old = deb(&released("source"), &released("target/debug"), folder.path(), "1");
    let guest = Guest::with_systemd_and_files(&[old, deb(&project(), &binaries(), folder.path(), "2")]);
    guest.run("rm /etc/systemd/system/defib-agent.service /usr/local/bin/defib*; systemctl daemon-reload");
    guest.run("dpkg -i /media/defib_*-1_*.deb");
    guest.write("/etc/defib/plan.yaml", &plan(""));
    guest.write("/etc/defib/hooks/validate", "#!/bin/sh\nif test -e /etc/defib/linger; then exit 75; fi\n");
    guest.run("chmod +x /etc/defib/hooks/validate; touch /etc/defib/linger; systemctl enable --now defib-agent");
    // Only the release has no history.
    guest.refuses("defib history", 2, "history");

    let waiting = guest.wedge(SWITCHED);
    let event = guest.wedge(PLAIN);
    guest.watch();
    guest.run(&format!("defib approve {}", event.id));
    let running = guest.await_event(PLAIN, |event| event.step == Some(Step::Validate));
    guest.run("defib hold --for 1h");

    guest.run("systemd-run --unit upgrade --remain-after-exit sh -c 'dpkg -i /media/defib_*-2_*.deb'");
    guest.await_success("journalctl --unit defib-agent | grep 'stopping, once the running repair allows'");
    guest.run("rm /etc/defib/linger");
    guest.await_success("systemctl show upgrade --value -p SubState | grep -x exited");
    // The old process would show its program as deleted.
    let program = guest.run("readlink /proc/$(systemctl show defib-agent --value -p MainPID)/exe");
    assert_eq!(program, "/usr/bin/defib-agent");
    assert_repaired_once(&running, &guest.await_state(PLAIN, Succeeded));
    assert_eq!(guest.seen().bus_resets, [PLAIN_PORT]);

    guest.run(&format!("defib approve {}", waiting.id));
    guest.await_reason(SWITCHED, StateReason::OnHold);
    guest.run("defib hold --release");
    assert_repaired_once(&waiting, &guest.await_state(SWITCHED, Succeeded));
    assert_eq!(guest.seen().bus_resets, [PLAIN_PORT, SWITCHED_PORT]);
    guest.await_success("[ $(defib history --by record | grep -c 'gpu-wedged *succeeded') = 2 ]");
}
