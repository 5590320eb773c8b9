use std::io::{Read, Write};

use defib_tests::reference::assert_metrics_are_listed;
use defib_tests::{Machine, Rehearsal};

use crate::*;

pub fn get(host: &Rehearsal, path: &str) -> String {
    let mut stream = std::net::TcpStream::connect(host.metrics_address()).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn the_demo_shows_a_repair_a_refusal_an_escalation_a_load_test_and_the_history_to_an_ordinary_user() {
    let host = Rehearsal::default();
    let drop_root =
        if nix::unistd::geteuid().is_root() { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "" };
    host.run(&format!("chmod 755 .; cp {}/defib .", defib_tests::binaries().display()));
    let output = host.run(&format!("TMPDIR=/tmp {drop_root} ./defib demo"));
    assert!(output.contains("also powers 0000:23:00.0 (NVMe disk)") && output.contains("sbr failed"), "{output}");
    assert_eq!(output.matches("s  succeeded    config space answers").count(), 3);
    assert!(
        output.contains("passed the quick test")
            && output.contains("product was wrong")
            && output.contains("gpu-wedged  slot    1 of 1"),
        "{output}"
    );
}

#[test]
fn bad_usage_exits_2_and_a_missing_agent_says_what_to_do() {
    let host = Rehearsal::default();
    host.refuses("defib status", 1, "systemctl start defib-agent");
    host.start("");
    for (command, words) in [
        ("repair 3:0", "write it as 0000:03:00.0"),
        ("repair 99:00.0", "not a device that defib looks after"),
        ("inject 08:00.0 wedged", "not a device that defib looks after"),
        ("approve", "<EVENT>"),
        ("approve evt-nope", "there is no event evt-nope"),
        ("approve evt-nope --as warp", "possible values"),
        ("describe 'a b'", "there is no event, node or device a b"),
        ("approve 'a b'", "not an event id"),
        ("dismiss nope", "there is no event"),
        ("revoke nope", "there is no approval"),
        ("hold --for soon", "4h"),
        ("hold --for 1h --node node2", "looks after node1"),
        ("check absent.yaml", "absent.yaml: cannot be read"),
        ("check /dev/zero", "larger than the limit"),
    ] {
        host.refuses(&format!("defib {command}"), 2, words);
    }
    assert_eq!(host.snapshot().holds, []);
}

#[test]
fn addresses_ids_and_types_are_taken_as_people_type_them() {
    let host = Rehearsal::with("", &[]);
    host.run("defib repair 0B:00.0 --as FLR");
    let id = host.events()[0].id.as_str().trim_start_matches("evt-").to_uppercase();
    host.run(&format!("defib approve {id} --wait --node NODE1"));
    assert_eq!(host.resets(), [OTHER]);
}

#[test]
fn json_output_is_one_array_and_nothing_else() {
    let host = Rehearsal::with("", &[]);
    let id = host.inject(GPU, "wedged").id;
    let json = |command: &str| {
        serde_json::from_str::<Vec<serde_json::Value>>(&host.run(&format!("defib -o json {command}"))).unwrap()
    };
    assert_eq!(json(&format!("describe {id}"))[0]["gpuBDF"], GPU);
    assert_eq!(json(&format!("approve {id} --wait"))[0]["events"][0]["state"], "succeeded");
    assert_eq!(json("approvals")[0]["status"]["uses"][0]["recoveryType"], "sbr");
    let requested = json(&format!("repair {OTHER}")).remove(0);
    assert_eq!(json(&format!("dismiss {}", requested["id"]))[0]["state"], "cancelled");
    assert_eq!(json("scan --simulate")[7]["options"][3]["refusal"], "slot 8 also powers 0000:23:00.0 (NVMe disk)");
    assert_eq!(json("scan --simulate")[0]["options"][1]["affectedDevices"].as_array().unwrap().len(), 3);
    assert_eq!(json("check config").len(), 0);
}

#[test]
fn outside_text_cannot_drive_the_terminal() {
    let host = Rehearsal::with("", &[("drain", r"printf '\033[2Jgone\n'; exit 1")]);
    let id = host.inject(GPU, "wedged").id;
    let comment = r#"--comment "$(printf '\033]0;x\007\nline')""#;
    let commands = format!(
        "defib approve {id} --wait {comment} 2>&1 || defib hold --for 1h {comment}; defib describe {id}; defib approvals; defib status"
    );
    let shown = host.run(&commands) + &host.log();
    assert!(shown.contains("[2Jgone") && shown.contains("]0;x") && !shown.contains(['\x1b', '\x07']), "{shown:?}");
}

#[test]
fn metrics_and_health_are_served() {
    let host = Rehearsal::with("", &[]);
    host.run(&format!("defib approve {} --wait", host.inject(GPU, "wedged").id));
    host.inject(OTHER, "wedged");
    let metrics = get(&host, "/metrics");
    for line in [
        "defib_events_raised_total{reason=\"gpu-wedged\"} 2",
        "defib_attempts_total{type=\"sbr\",result=\"succeeded\"} 1",
        "defib_attempt_duration_seconds_count{type=\"sbr\"} 1",
        "defib_device_health{device=\"0000:0b:00.0\",health=\"faulty\"} 1",
        "defib_open_events{state=\"waiting-approval\"} 1",
        "defib_detector_up{detector=\"kmsg\"} 1",
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in:\n{metrics}");
    }

    assert_metrics_are_listed(&metrics, "The agent's metrics");
    assert!(get(&host, "/healthz").starts_with("HTTP/1.0 200"));
}

#[test]
fn completions_load_in_bash() {
    Rehearsal::default().refuses(
        "defib completions bash >script; bash -c '. ./script; complete -p defib'",
        0,
        "_defib",
    );
}
