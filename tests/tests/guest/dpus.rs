//! A BlueField's install through character devices, with the kernel's VFs and bridge, and the real `ip`.

use base64::prelude::*;
use defib_common::resources::EventState;
use defib_tests::{Guest, Machine, dpus, pci, resource, rshim};

#[test]
fn a_card_is_installed_through_rshim_and_its_first_vf_is_bridged_after_every_boot() {
    let guest = Guest::with_bluefield();
    let bundle = dpus::bundle();
    guest.run(&format!("mkdir -p /srv; echo {} | base64 -d >/srv/os.bfb", BASE64_STANDARD.encode(&bundle)));
    guest.run("systemd-run busybox httpd -f -p 127.0.0.1:80 -h /srv");
    let template = "bfb: {name: test}, dpuFlavor: test, nodeEffect: {hold: true}, hostNetwork: {numVFs: 2}";
    let documents = [
        resource("BFB", "url: 'http://127.0.0.1/os.bfb'"),
        resource("DPUFlavor", "bfcfgParameters: [WITH_NIC_FW_UPDATE=yes], dpuResources: {cpu: 16, memory: 32Gi}"),
        resource("DPUSet", &format!("dpuTemplate: {{spec: {{{template}}}}}")),
    ];
    guest.write("/etc/defib/dpus.yaml", &documents.join("---\n"));
    guest.run("systemctl enable --now defib-agent");
    let event = guest.await_event("", |event| event.options.iter().any(|option| option.refusal.is_none()));
    guest.refuses(&format!("defib approve {} --dry-run", event.id), 0, "restart the host, with its workloads on it");

    guest.reboot_by(&format!("defib approve {}", event.id));
    guest.await_success("defib status");
    let event = guest.await_event("", |event| !event.state.is_open() || event.state == EventState::Failed);
    assert_eq!(event.state, EventState::Succeeded, "{}", event.state_message);
    assert!(event.state_message.contains(rshim::NEW_FIRMWARE), "{}", event.state_message);

    let pushed = BASE64_STANDARD.decode(guest.run(&format!("base64 -w 0 {}", rshim::PUSHED))).unwrap();
    let config = String::from_utf8(pushed.strip_prefix(&bundle[..]).unwrap().into()).unwrap();
    assert_eq!(dpus::source(config.trim_end_matches('\0'), "echo $WITH_NIC_FW_UPDATE").trim(), "yes");

    let device = format!("/sys/bus/pci/devices/{}", pci::SRIOV);
    let is_bridged = format!(
        "grep -x 2 {device}/sriov_numvfs && ip link show $(ls {device}/virtfn0/net) | grep ',UP.* mtu 9000 .* master br-dpu'"
    );
    guest.run(&is_bridged);
    guest.run(&format!("rm {}", rshim::PUSHED));
    guest.reboot_by("systemctl reboot");
    guest.await_success(&is_bridged);
    guest.await_success("defib rollout status test | grep Ready");
    guest.run(&format!("test ! -e {}", rshim::PUSHED));
    // Two boots of a healthy host have logged nothing that needs a look.
    assert_eq!(guest.snapshot().status.unknown_messages, []);
}
