use defib_common::resources::{EventState::*, StateReason};
use defib_tests::{Guest, Machine, Seen, pci::*, plan};

const SLURM: &str = "\
ClusterName=test
SlurmctldHost=guest(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldLogFile=/var/log/slurm/slurmctld.log
ProctrackType=proctrack/linuxproc
MpiDefault=none
MessageTimeout=60
KillWait=1
UnkillableStepTimeout=1
Epilog=/usr/local/bin/epilog
RebootProgram=/usr/sbin/reboot
ResumeTimeout=600
NodeName=guest NodeAddr=127.0.0.1 CPUs=1 State=UNKNOWN
PartitionName=all Nodes=guest Default=YES State=UP
";

#[test]
fn the_hardened_unit_repairs_a_card_and_the_journal_tells_its_story() {
    let guest = Guest::with_systemd();
    guest.write(
        "/etc/defib/plan.yaml",
        &plan("pause: {services: [monitor, idle.service]}, holders: terminate, drain: {timeoutSeconds: 20}"),
    );
    guest.run("systemctl start defib-agent; defib status");
    let property = |name: &str| guest.run(&format!("systemctl show defib-agent --value -p {name}"));
    let process = guest.run(&format!("cat /proc/{}/status", property("MainPID")));
    assert!(
        ["NoNewPrivs:\t1", "Seccomp:\t2", "CapEff:\t00000004082c1024"].iter().all(|line| process.contains(line)),
        "{process}"
    );

    // Other users' processes hold the card: a service to pause, and one that ignores SIGTERM.
    let node = guest.device(SWITCHED).device_nodes.pop().unwrap();
    let open = "exec 3</dev/dri/$(ls /sys/bus/pci/devices/0000:04:00.0/drm | grep render)";
    guest.write("/usr/local/bin/hold", &format!("#!/bin/sh\n{open}\nexec sleep 1000\n"));
    for unit in ["monitor", "idle"] {
        guest.write(
            &format!("/etc/systemd/system/{unit}.service"),
            "[Service]\nExecStart=sh /usr/local/bin/hold\nUser=nobody\nGroup=render\n",
        );
    }
    guest.run("systemctl daemon-reload; systemctl start monitor; systemd-run -u job --uid nobody --gid render sh -c \"trap '' TERM; . /usr/local/bin/hold\"");
    guest.await_success(&format!("[ $(ls -l /proc/*/fd/3 2>/dev/null | grep -c {node}) = 2 ]"));

    guest.watch();
    let event = guest.wedge(SWITCHED);
    guest.run(&format!("echo 65534 >/proc/self/loginuid; defib approve {} --wait", event.id));
    assert_eq!(guest.seen(), Seen::bus_reset(SWITCHED_PORT, &[SWITCHED, SWITCHED_AUDIO]));
    assert_eq!(guest.try_run("systemctl is-active monitor idle job").stdout, "active\ninactive\nfailed\n");

    let story = guest.await_success(&format!("journalctl -o cat DEFIB_EVENT={} | grep -B 99 ^succeeded:", event.id));
    println!("{story}");
    let mut rest = story.as_str();
    for chapter in [
        "gpu-wedged on 0000:04:00.0",
        "Xe has declared device 0000:04:00.0 as wedged",
        "approved by nobody (as root)",
        "stopping monitor",
        "terminating a holder: sleep",
        "in unit job.service) holds",
        "unbinding xe from 0000:04:00.0",
        "reset the bus below port 0000:00:03.0",
        "binding xe to 0000:04:00.0",
        "starting monitor",
        "succeeded: config space answers, xe is bound",
    ] {
        rest = rest.split_once(chapter).unwrap_or_else(|| panic!("no {chapter:?} at its place in:\n{story}")).1;
    }
    guest.refuses(
        &format!("journalctl -o cat DEFIB_DEVICE={SWITCHED} DEFIB_STATE=succeeded"),
        0,
        "config space answers",
    );

    let event = guest.wedge(PLAIN);
    guest.refuses(
        &format!("defib approve {} --as slot", event.id),
        1,
        "would unplug the card from this virtual machine",
    );
    guest.write(
        "/etc/systemd/system/defib-agent.service.d/slots.conf",
        "[Service]\nExecStart=\nExecStart=defib-agent run --standalone --allow-virtual-slots\n",
    );
    guest.run("systemctl daemon-reload; systemctl restart defib-agent");
    for kind in ["slot", "flr"] {
        guest.watch();
        guest.run(&format!("defib approve {} --as {kind} --wait", guest.wedge(PLAIN).id));
        assert_eq!(guest.seen().reset, [PLAIN]);
    }
    guest.refuses(
        "busybox wget -qO- http://127.0.0.1:9474/metrics",
        0,
        "defib_attempts_total{type=\"slot\",result=\"succeeded\"} 1",
    );

    guest.write("/etc/defib/plan.yaml", &plan("suspnd: true"));
    guest.refuses("systemctl reload defib-agent", 1, "failed");
    guest.write("/etc/defib/plan.yaml", &plan("suspend: true"));
    guest.run("systemctl reload defib-agent");
    guest.await_success("defib status | grep 'it is suspended'");

    let first_ping = property("WatchdogTimestampMonotonic");
    guest.await_success(&format!(
        "[ $(systemctl show defib-agent --value -p WatchdogTimestampMonotonic) -gt {first_ping} ]"
    ));
    guest.run("systemctl stop defib-agent");
    assert_eq!((property("NRestarts"), property("Result")), ("0".into(), "success".into()));
}

#[test]
fn the_slurm_hooks_drain_wait_and_resume_only_what_defib_drained() {
    let guest = Guest::with_systemd();
    guest.write("/etc/slurm/slurm.conf", SLURM);
    guest.run(
        "mkdir -p /etc/defib; cd /usr/local/share/defib; cp plan.yaml /etc/defib/; cp -r hooks/slurm /etc/defib/hooks",
    );
    // With 127.0.0.1 as its only address, the resolver tells Slurm that there is no IPv4.
    let start = "busybox ip address add 127.0.0.2/8 dev lo; systemctl start slurmctld slurmd defib-agent";
    guest.write("/usr/local/bin/epilog", "#!/bin/sh\nwhile [ -e /run/stuck ]; do sleep 1; done\n");
    guest.run(&format!("chmod +x /usr/local/bin/epilog; {start}"));
    let await_node = |wanted: &str| guest.await_success(&format!("sinfo -h -o '%T %E' | grep '^{wanted}'"));
    await_node("idle");
    let job = guest.run("cd /tmp; sbatch --parsable --wrap 'sleep 1000'");
    await_node("allocated");

    guest.watch();
    let event = guest.wedge(PLAIN);
    await_node(&format!("draining defib: gpu-wedged {PLAIN} {}", event.id));
    guest.run(&format!("defib approve {}", event.id));
    guest.await_event(PLAIN, |event| {
        event.state == Draining && event.state_message.ends_with(&format!("Slurm jobs {job}"))
    });
    assert_eq!(guest.seen(), Seen::default());
    guest.run(&format!("scancel {job}"));
    guest.await_state(PLAIN, Succeeded);
    await_node("idle");

    // Slurm's own reasons, from before the fault or over defib's, do not keep the node out.
    guest.run("scontrol update NodeName=guest State=DOWN Reason='Not responding'");
    let event = guest.wedge(PLAIN);
    guest.await_success("scontrol show node guest | grep 'State=.*+DRAIN'");
    guest.run("scontrol update NodeName=guest State=DRAIN Reason='Kill task failed'");
    guest.run(&format!("defib approve {} --wait", event.id));
    await_node("idle");

    // A job that never leaves COMPLETING holds up a reset, and not a restart.
    let job = guest.run("touch /run/stuck; cd /tmp; sbatch --parsable --wrap true");
    guest.await_success("squeue -h -o %T | grep COMPLETING");
    let drain = |kind| {
        format!("DEFIB_NODE=guest DEFIB_REASON=r DEFIB_DEVICE=d DEFIB_EVENT=e DEFIB_TYPE={kind} /etc/defib/hooks/drain")
    };
    guest.await_success(&drain("reboot"));
    guest.refuses(&drain("sbr"), 75, &format!("waiting for Slurm jobs {job}"));
    guest.run("rm /run/stuck");
    guest.await_success(&drain("sbr"));

    guest.reboot_by(&format!("defib approve {} --as reboot", guest.wedge(PLAIN).id));
    guest.run(start);
    guest.await_state(PLAIN, Succeeded);
    await_node("idle");
    guest.run("grep 'reboot request queued' /var/log/slurm/slurmctld.log");

    guest.run("scontrol update NodeName=guest State=DRAIN Reason='fan swap'");
    guest.run(&format!("defib approve {} --wait", guest.wedge(PLAIN).id));
    guest.await_reason(PLAIN, StateReason::Verified);
    assert_eq!(
        (guest.snapshot().fenced_for, guest.run("sinfo -h -o '%T %E'").replace('*', "")),
        (vec![], "drained fan swap".into())
    );

    // The node stays that person's when Slurm writes over their reason.
    guest.await_success("[ ! -e /var/lib/defib/slurm-drained-by-another ]");
    guest.run(&format!("{}; scontrol update NodeName=guest State=DRAIN Reason='gres/gpu count too low'", drain("sbr")));
    guest.run(&format!("{}; DEFIB_NODE=guest /etc/defib/hooks/release", drain("sbr")));
    await_node("drained");
}
