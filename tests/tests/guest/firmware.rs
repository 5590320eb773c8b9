use defib_common::resources::{EventState::*, StateReason};
use defib_tests::{Guest, Machine, Seen, pci::*, plan};

const FIRMWARE: &str = "firmware: {file: gfx.bin, version: BMG__21.1182, source: {volumeSource: {name: b580}}}";
const KEPT: &str = "/run/defib/xpu-smi";

fn supply(guest: &Guest, tool_folder: &str) {
    guest.write("/etc/defib/plan.yaml", &plan(FIRMWARE));
    guest.write("/var/lib/defib/firmware/b580/gfx.bin", "BMG__21.1182\n");
    guest.run(&format!(
        "mkdir -p {tool_folder} {KEPT}; cp /usr/local/share/defib/xpu-smi.sh {tool_folder}/xpu-smi; touch {KEPT}/hold"
    ));
}

fn await_flash(guest: &Guest, card: &str) {
    guest.await_event(card, |event| event.state_message.ends_with("gfx.bin: 40%"));
}

/// The tool is alive, and the card has not been touched since the flash began.
fn assert_flashing(guest: &Guest) {
    guest.run(&format!("kill -0 $(cut -d ' ' -f 2 {KEPT}/flashes)"));
    assert_eq!(guest.seen(), Seen::default());
}

fn finish_flash(guest: &Guest, card: &str) {
    guest.run(&format!("rm {KEPT}/hold"));
    let event = guest.await_state(card, Succeeded);
    assert!(event.state_message.starts_with("GFX is BMG__21.1182, config space answers, xe is bound, 2 device nodes"));
    assert_eq!((event.attempts.len(), guest.run(&format!("cut -d ' ' -f 1 {KEPT}/flashes"))), (1, card.into()));
}

#[test]
fn survivability_mode_is_reflashed_from_a_tool_root_by_a_flash_that_outlives_the_agents_cgroup() {
    let guest = Guest::boot();
    supply(&guest, "/tools/usr/bin");
    let cache = "/var/lib/defib/cache";
    guest.run(&format!(
        "cp -a /bin /busybox /tools/; for folder in /sys /dev /run/defib; do mkdir -p /tools$folder; mount --bind $folder /tools$folder; done
        mkdir -p {cache} /tools{cache}; mount -t tmpfs -o size=1m full {cache}
        mount -t cgroup2 none /sys/fs/cgroup; mkdir /sys/fs/cgroup/pod"
    ));
    let start = || {
        let agent = "defib-agent run --standalone --allow-virtual-slots --tool-root /tools";
        guest.run(&format!("sh -c 'echo $$ >/sys/fs/cgroup/pod/cgroup.procs; exec {agent}' >>/run/agent.log 2>&1 &"));
        guest.await_success("defib status");
    };
    start();
    guest.tell_module(&format!("survivability {SWITCHED} 1"));
    guest.run(&format!("cd /sys/bus/pci/drivers/xe; echo {SWITCHED} >unbind; echo {SWITCHED} >bind"));
    let lacks = |words: &str| {
        guest.await_event(SWITCHED, |event| event.state == MissingFirmware && event.state_message.contains(words))
    };
    lacks("free");
    assert_eq!(guest.run(&format!("ls -A {cache}; umount {cache}")), "");
    lacks(&format!("mount that folder at /tools{cache}"));
    guest.run(&format!("mount --bind {cache} /tools{cache}"));
    let event = guest.await_state(SWITCHED, WaitingApproval);

    guest.watch();
    guest.run(&format!("defib approve {}", event.id));
    await_flash(&guest, SWITCHED);
    guest.run("echo 1 >/sys/fs/cgroup/pod/cgroup.kill");
    guest.await_success("grep 'populated 0' /sys/fs/cgroup/pod/cgroup.events");
    start();
    assert_flashing(&guest);
    finish_flash(&guest, SWITCHED);
    assert_eq!(guest.seen(), Seen::power_cut(SWITCHED_PORT, &[SWITCHED, SWITCHED_AUDIO]));

    // With its supervisor gone, nobody can say how a flash ended.
    guest.run(&format!("touch {KEPT}/hold; defib repair {PLAIN} --as reflash"));
    guest.run(&format!("defib approve {}", guest.await_state(PLAIN, WaitingApproval).id));
    await_flash(&guest, PLAIN);
    guest.watch();
    guest.run("echo 1 >/sys/fs/cgroup/defib-job/cgroup.kill");
    assert!(guest.await_reason(PLAIN, StateReason::FlashFailed).state_message.contains("its result is unknown"));
    assert_eq!((guest.seen(), guest.run(&format!("grep -c {PLAIN} {KEPT}/flashes"))), (Seen::default(), "1".into()));
}

#[test]
fn under_the_hardened_unit_a_flash_outlives_sigkill_and_a_stop_and_a_reboot_is_finished_by_the_next_boot() {
    let guest = Guest::with_systemd();
    supply(&guest, "/usr/local/bin");
    for hook in ["drain", "release"] {
        guest.write(
            &format!("/etc/defib/hooks/{hook}"),
            &format!("#!/bin/sh\necho {hook} $DEFIB_DEVICE >>/var/lib/defib/hooks.log\n"),
        );
    }
    guest.run(&format!(
        "chmod +x /etc/defib/hooks/*; systemctl enable --now defib-agent; defib repair {PLAIN} --as reflash"
    ));
    let event = guest.await_state(PLAIN, WaitingApproval);
    guest.watch();
    guest.run(&format!("defib approve {}", event.id));
    await_flash(&guest, PLAIN);
    guest.run("echo 1 >/sys/fs/cgroup/system.slice/defib-agent.service/cgroup.kill");
    guest.await_success("[ $(systemctl show defib-agent --value -p NRestarts) = 1 ]; defib status");
    guest.run("systemctl stop defib-agent; systemctl start defib-agent");
    guest.assert_shutdown_waits_for_flash();
    assert_flashing(&guest);
    finish_flash(&guest, PLAIN);

    let (event, boot) = (guest.wedge(SWITCHED), guest.snapshot().status.boot_id);
    guest.reboot_by(&format!("defib approve {} --as reboot", event.id));
    let ended = guest.await_state(SWITCHED, Succeeded);
    assert_eq!((ended.id, ended.attempts.len()), (event.id, 1));
    assert_ne!(guest.run("cat /proc/sys/kernel/random/boot_id"), boot);
    guest.await_success(&format!("tail -n 1 /var/lib/defib/hooks.log | grep 'release {SWITCHED}'"));
}
