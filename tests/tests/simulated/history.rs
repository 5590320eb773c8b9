//! What a standalone host remembers, and `defib history` in each of its forms.

use defib_common::resources::*;
use defib_tests::{Machine, Rehearsal};
use serde_json::{Value, json};

use crate::{GPU, OTHER};

pub fn records(host: &Rehearsal, arguments: &str) -> Vec<HistoryRecord> {
    serde_json::from_str(&host.run(&format!("defib history {arguments} -o json"))).unwrap()
}

fn sums(host: &Rehearsal, arguments: &str) -> Vec<Value> {
    serde_json::from_str(&host.run(&format!("defib history {arguments} -o json"))).unwrap()
}

#[test]
fn every_end_is_kept_once_with_what_was_tried_and_who_acted() {
    let host = Rehearsal::with("escalation: [slot], maxRetries: 100", &[]);
    let (old_card, user) = (host.device(GPU).serial.unwrap(), host.run("id -un"));
    let first = host.inject(GPU, "wedged-hard").id;
    host.run(&format!("defib approve {first} --escalate-to slot --wait; defib hold --for 1h --comment why"));
    host.crash();
    host.start("");
    let second = host.inject(GPU, "dead").id;
    host.refuses(&format!("defib describe {second}"), 0, "the card has had 2 faults");
    host.run(&format!("defib hold --release; defib dismiss {second}"));
    host.refuses(
        "defib status",
        0,
        &format!("card {old_card}, last at {GPU} on node1: 2 faults in 60 days: 2 gpu-wedged"),
    );
    host.run(&format!("defib inject {GPU} swapped"));
    host.await_success("defib history --by record | grep installed");
    host.assert_absence("defib status", "Repeats");
    // More events than the agent's status keeps.
    for _ in 0..21 {
        host.run(&format!("defib repair {OTHER} -o json | sed -n 's/.*\"id\": \"\\(.*\\)\",/\\1/p' | xargs defib --socket agent.sock dismiss"));
    }
    assert!(host.events().iter().all(|event| event.id != first));

    let all = records(&host, "--by record");
    let ends: Vec<_> = all.iter().take(5).map(|record| format!("{} {}", record.kind, record.outcome)).collect();
    assert_eq!(
        (ends.join(", ").as_str(), all.len()),
        ("fault succeeded, hold released, fault dismissed, swap removed, swap installed", 26)
    );
    assert!(all.iter().filter(|record| record.kind != RecordKind::Swap).all(|record| record.users[0].contains(&user)));
    assert_eq!(
        (all[0].cured_by(), all[0].attempts.len(), all[0].drained_at.is_some()),
        (Some(RecoveryType::Slot), 2, true)
    );
    assert_eq!([old_card.as_str(), GPU].map(|name| records(&host, name).len()), [3, 1]);
    let cure = |kind, cured| json!({ "fault": "gpu-wedged", "type": kind, "tried": 1, "cured": cured });
    assert_eq!(sums(&host, "--by fault")[0]["cures"], json!([cure("sbr", 0), cure("slot", 1)]));
    assert_eq!(sums(&host, "--by user")[0]["dismissed"], 22);
    assert_eq!(
        host.run("defib history --from state/history.jsonl state/history.jsonl --by record -o csv").lines().count(),
        27
    );
}

#[test]
fn a_fault_is_kept_with_its_xid() {
    let host = Rehearsal::default();
    host.start("--simulate=nvidia");
    host.run(&format!("defib dismiss {}", host.inject("0000:9a:00.0", "xid-reset").id));
    assert_eq!(sums(&host, "--by fault")[0]["name"], "gpu-wedged (Xid 119)");
}

fn line(id: &str, node: &str, hours_ago: i64, text: &str) -> String {
    let end = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours_ago);
    let record = json!({
        "id": id, "kind": "fault", "nodeName": node, "device": GPU, "card": { "serial": "SERIAL-1" }, "reason": text,
        "detail": text, "users": [text], "outcome": "succeeded", "gpuSeconds": 5400,
        "startedAt": end - jiff::SignedDuration::from_mins(hours_ago), "finishedAt": end,
    });
    format!("{record}\n")
}

#[test]
fn the_files_of_several_hosts_make_one_history_in_which_text_stays_text() {
    let shell = Rehearsal::default();
    let text = "=cmd|'/c calc'!A1 </td><script>alert(1)</script> \"\u{1b}[31m";
    shell.write("a.jsonl", &[line("1", "a", 24 * 45, "old"), line("2", "a", 30, text)].concat());
    shell.write("b.jsonl", &format!("\u{feff}{}{{\"id\": \"torn", line("3", "b", 10, text).replace('\n', "\r\n")));
    let from = "--from a.jsonl b.jsonl";
    let row = &sums(&shell, from)[0];
    assert_eq!(
        ["name", "faults", "gpuHoursLost", "medianRepairSeconds", "longestRepairSeconds"].map(|key| row[key].clone()),
        [json!("SERIAL-1"), json!(2), json!(3.0), json!(600), json!(1800)]
    );
    assert_eq!(
        [&format!("{from} --by node"), &format!("{from} --node a --since 60d --by record")]
            .map(|arguments| sums(&shell, arguments).len()),
        [2, 2]
    );
    assert_eq!(records(&shell, &format!("serial-1 {from}")).len(), 3);
    shell.refuses(&format!("defib history {GPU} {from}"), 2, "say which with --node");
    shell.refuses(&format!("defib history {from}"), 0, "b.jsonl: 1 lines are no records");

    for form in ["--by user", "--by fault -o csv", "--by record -o csv", "--by record --html page.html"] {
        let output = shell.run(&format!("defib history {from} {form}"));
        assert!(output.contains("=cmd") && !output.contains('\u{1b}'), "{output}");
        assert!(!form.contains("csv") || output.matches("=cmd").count() == output.matches("'=cmd").count(), "{output}");
    }
    let page = shell.run("cat page.html");
    assert!(page.contains("&lt;script&gt;") && page.contains("3 faults in 60 days, on more than one node"));
    assert!(!["<script", "http://", "https://", "src="].iter().any(|sign| page.contains(sign)));

    shell.refuses("defib history --from page.html", 2, "page.html: line 1 is no record");
    shell.refuses("defib events -o csv", 2, "only `defib history`");
}
