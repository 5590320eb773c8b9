//! `defib rma`: the bundle, and the card that awaits its part.

use defib_common::resources::{EventState::*, *};
use defib_tests::{Machine, Rehearsal};

use crate::{ALWAYS, GPU, OTHER, commands::get, health};

const H100: &str = "0000:9a:00.0";

fn server(fields: &str) -> Rehearsal {
    health::server(&format!("pause: {{services: [nvidia-persistenced, nvidia-dcgm]}}, {fields}"), "")
}

#[test]
fn the_bundle_has_the_counters_from_before_the_reset_and_names_nobody() {
    let host = server("quarantine: false");
    let serial = host.device(H100).serial.unwrap();
    let elsewhere = serde_json::json!({
        "id": "evt-old", "kind": "fault", "nodeName": "SECRET-node", "device": GPU, "card": { "serial": serial }, "reason": "gpu-lost", "xid": 79,
        "detail": "by SECRET", "users": ["SECRET"], "outcome": "dismissed", "startedAt": "2020-01-01T00:00:00Z", "finishedAt": "2020-01-01T00:00:00Z",
    });
    host.write("state/history.jsonl", &format!("{elsewhere}\n"));
    host.run(&format!("defib inject {H100} ecc-uncorrected"));
    let id = host.inject(H100, "xid-reset").id;
    host.run(&format!("defib fault {H100} --reason 'SECRET saw it'; defib approve {id} --wait"));

    host.refuses(
        &format!("defib rma {id} --ticket 'CASE 7' --write b.tgz"),
        0,
        "meets none of NVIDIA's published criteria",
    );
    host.run("tar xzf b.tgz");
    let file = |name: &str| host.run(&format!("tr -s ' ' <defib-rma/{name}"));
    assert!(file("before-reset/nvidia-smi.txt").contains("DRAM Uncorrectable : 1"));
    assert!(file("at-return/nvidia-smi.txt").contains("DRAM Uncorrectable : 0"));
    assert!(
        file("before-reset/kernel.log").contains("Xid (PCI:0000:9a:00): 119")
            && file("before-reset/pcie.txt").contains("current_link_width")
    );
    assert!(
        file("README.txt").contains(&host.device(H100).board_serial.unwrap()) && file("README.txt").contains("CASE 7")
    );
    assert!(file("history.csv").contains("(other host 1)") && file("history.csv").contains("Xid 79"));
    let everything = host.run("find defib-rma -type f -exec cat {} +");
    assert!(!everything.contains("SECRET") && !everything.contains(&host.run("id -un")), "{everything}");

    // The plan quarantines nothing, and this card is fenced all the same.
    host.await_state(H100, AwaitingPart);
    host.await_success("tail -n 1 hooks.log | grep quarantine");
    host.refuses(&format!("defib rma {H100} --ticket 8 --write b.tgz"), 2, "exists");
}

#[test]
fn a_card_that_awaits_its_part_pages_nobody_and_only_a_new_card_ends_the_wait() {
    let host = server(ALWAYS);
    let id = host.inject(H100, "remap-fails").id;
    host.refuses(&format!("defib rma {H100} --ticket 1"), 0, "meets NVIDIA's published criteria for a return: a row");
    let metrics = get(&host, "/metrics");
    let is_raised = |line: &&str| {
        ["defib_open_events", "defib_device_degraded"].iter().any(|name| line.starts_with(name))
            && !line.ends_with(" 0")
    };
    assert_eq!(
        metrics.lines().filter(is_raised).collect::<Vec<_>>(),
        [r#"defib_open_events{state="awaiting-part"} 1"#]
    );

    host.refuses(&format!("defib approve {id}"), 0, "is blocked: the card is being returned");
    host.refuses(&format!("defib replaced {H100}"), 1, "the one that failed");
    let boot = host.snapshot().status.boot_id;
    host.try_run(&format!("defib inject {H100} rebooted"));
    host.await_success(&format!("defib status -o json >status; ! grep {boot} status"));
    host.run(&format!("defib inject {H100} vanished"));
    let event = host.await_state(H100, AwaitingPart);
    assert_eq!((event.id, event.attempts, host.hooks_run()), (id, vec![], "quarantine".into()));

    host.run(&format!("defib inject {H100} swapped"));
    host.await_reason(H100, StateReason::Replaced);
    host.await_success("grep release hooks.log");
}

#[test]
fn a_check_that_began_before_the_ticket_does_not_release_the_card() {
    let host = Rehearsal::with("tests: {afterRepair: [long], longSeconds: 86400}", &[]);
    host.inject(GPU, "wedged");
    host.try_run(&format!("defib inject {GPU} rebooted"));
    host.await_success(&format!("defib test {OTHER} 2>&1 | grep 'until the running repair or check ends'"));
    host.run(&format!("defib rma {GPU} --ticket 1"));
    host.refuses(&format!("defib test {OTHER}"), 0, "passed");
    host.await_state(GPU, AwaitingPart);
}

#[test]
fn another_vendors_card_gets_its_bundle_and_no_claim_that_defib_cannot_back() {
    let host = Rehearsal::with("", &[]);
    host.refuses(&format!("defib rma {GPU} --ticket ' '"), 2, "one line");
    host.refuses("defib rma evt-none --ticket 1", 2, "there is no event");
    host.refuses(&format!("defib rma {GPU} --ticket ../1"), 0, "no published criterion that defib knows");
    assert!(host.run("tar tzf defib-rma----1-*.tar.gz").contains("at-return/xpu-smi-discovery.json"));
    host.run(&format!("defib dismiss {}", host.await_state(GPU, AwaitingPart).id));
    assert_eq!(host.device(GPU).health, Health::Healthy);
}
