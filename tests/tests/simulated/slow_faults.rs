//! What is reported and never repaired: wear, and messages that nobody has named.

use defib_common::{Sha256Digest, resources::*};
use defib_tests::{Machine, Rehearsal, eventually, plan};

use crate::{ALWAYS, FIRST, GPU, OTHER, commands::get};

const QUICK: &str = "health: {checkIntervalSeconds: 1, engineResetsPerHour: 3}";

fn await_sample(host: &Rehearsal, card: &str) {
    let line = format!("defib_device_link_width{{device=\"{card}\"}}");
    eventually(|| get(host, "/metrics").contains(&line).then_some(()).ok_or("no sample".into()));
}

fn await_degraded(host: &Rehearsal, card: &str, words: &str) {
    eventually(|| {
        let Device { health, health_message, .. } = host.device(card);
        let is_so = health == Health::Degraded && health_message.as_ref().is_some_and(|why| why.contains(words));
        is_so.then_some(()).ok_or(format!("{card} is {health}: {health_message:?}"))
    })
}

#[test]
fn wear_degrades_a_card_and_shows_in_the_metrics_and_starts_nothing_even_under_a_standing_approval() {
    let host = Rehearsal::with(&format!("{ALWAYS}, {QUICK}"), &[("quarantine", "")]);
    await_sample(&host, GPU);
    let hung = "0000:0f:00.0";
    host.run(&format!("defib inject {FIRST} noisy; defib inject {GPU} narrow; defib inject {OTHER} hot"));
    host.run(&format!("for _ in 1 2 3; do defib inject {hung} hang; done; defib inject 13:00.0 hang"));
    for (card, words) in
        [(FIRST, "corrected PCIe errors"), (GPU, "x4, and was x8"), (OTHER, "100 C"), (hung, "3 or more engine resets")]
    {
        await_degraded(&host, card, words);
    }
    let metrics = get(&host, "/metrics");
    for line in [
        r#"defib_device_errors_total{device="0000:03:00.0",kind="pcie-corrected"} 150"#,
        r#"defib_device_degraded{device="0000:07:00.0",cause="link-width"} 1"#,
        r#"defib_device_temperature_celsius{device="0000:0b:00.0",part="core"} 104"#,
        r#"defib_device_health{device="0000:13:00.0",health="healthy"} 1"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in:\n{metrics}");
    }
    assert_eq!((host.events(), host.resets(), host.hooks_run().as_str()), (vec![], vec![], ""));

    host.stop();
    host.start("");
    await_degraded(&host, GPU, "was x8");
    host.run(&format!("defib replaced {GPU}"));
    assert_eq!(host.device(GPU).health, Health::Healthy);
}

#[test]
fn an_uncorrected_ras_error_degrades_an_instinct_whose_idle_link_does_not() {
    let host = Rehearsal::default();
    host.write("config/plan.yaml", &plan(QUICK));
    host.start("--simulate=amd");
    await_sample(&host, "0000:26:00.0");
    host.run("defib inject 26:00.0 narrow; defib inject 26:00.0 ras-error");
    await_degraded(&host, "0000:26:00.0", "uncorrected");
    assert!(!host.device("0000:26:00.0").health_message.unwrap().contains("link"));
}

#[test]
fn an_unknown_message_is_reported_once_even_across_a_restart_and_becomes_evidence_but_no_event() {
    let host = Rehearsal::with(ALWAYS, &[]);
    host.run(&format!("defib inject {GPU} puzzling"));
    host.refuses("defib status", 0, &format!("new on {GPU} (err): xe: mailbox"));
    assert_eq!(host.events(), []);
    assert!(host.inject(GPU, "dead").evidence[0].message.starts_with("unknown and new: xe: mailbox"));

    host.crash();
    host.start("");
    host.run(&format!("defib inject {OTHER} puzzling"));
    let reasons =
        || host.snapshot().status.unknown_messages.into_iter().map(|notice| notice.reason).collect::<Vec<_>>();
    assert_eq!(reasons(), ["new"]);
    host.run(&format!("for _ in $(seq 60); do defib inject {OTHER} puzzling; done"));
    assert_eq!((reasons(), host.events().len()), (vec!["new".into(), "frequent".into()], 1));
}

#[test]
fn a_baseline_that_was_learnt_from_a_log_silences_its_messages_and_a_wrong_checksum_is_a_problem() {
    let host = Rehearsal::default();
    host.write("healthy.log", "[ 1.5] xe 0000:4d:00.0: mailbox 7 is out of step with its doorbell\n");
    host.run("mkdir -p firmware/logs; defib learn --write firmware/logs/baseline.txt healthy.log");
    let name = |checksum: Sha256Digest| {
        let baseline =
            format!("{{file: baseline.txt, checksum: '{checksum}', source: {{volumeSource: {{name: logs}}}}}}");
        host.write("config/plan.yaml", &plan(&format!("health: {{baseline: {baseline}}}")));
    };
    name(Sha256Digest::of(b"another"));
    host.start("");
    host.await_success("defib status | grep 'health.baseline is not in use.*checksum'");

    name(Sha256Digest::of(&std::fs::read(host.path("firmware/logs/baseline.txt")).unwrap()));
    host.reload();
    host.await_success("grep 'baseline.txt is loaded' agent.log");
    host.run(&format!("defib inject {GPU} puzzling"));
    let snapshot = host.snapshot();
    assert_eq!((snapshot.status.unknown_messages, snapshot.problems), (vec![], vec![]));
}

#[test]
fn a_message_that_came_before_faults_on_several_hosts_gets_a_rule_and_stays_out_of_the_baseline() {
    let hosts = [Rehearsal::default(), Rehearsal::default()];
    for host in &hosts {
        host.start("");
        host.run(&format!("defib inject {GPU} puzzling"));
    }
    let [first, second] = &hosts;
    first.refuses("defib learn --fleet", 0, "xe: mailbox <N> is out of step with its doorbell");
    // A message counts only if it is a second older than the fault.
    let noticed = second.snapshot().status.unknown_messages[0].noticed_at;
    defib_tests::eventually(|| {
        (defib_common::clock::now().duration_since(noticed).as_secs() >= 2).then_some(()).ok_or(String::new())
    });
    for host in &hosts {
        host.inject(GPU, "wedged");
        host.await_success("defib status -o json >status.json; grep '\"faults\": 1' status.json");
    }
    let files = format!("status.json {}", second.path("status.json").display());
    let report = first.run(&format!("defib learn --fleet --write baseline.txt {files}"));
    assert!(report.contains("These came before faults on several nodes"), "{report}");
    assert_eq!(first.run("cat baseline.txt"), "defib-baseline 1");
    let on_stderr = first.run(&format!("defib learn --fleet {files} 2>&1 >/dev/null"));
    assert!(on_stderr.contains("\nkind: FaultSignatures\n"), "{on_stderr}");
    let twice = first.run("defib learn --fleet status.json status.json 2>&1");
    assert!(twice.contains("has been counted already") && !twice.contains("on several nodes"), "{twice}");
    first.write("rules.yaml", &report[report.find("apiVersion:").unwrap()..]);
    first.write("kern.log", "[ 1.5] xe 0000:4d:00.0: mailbox 7 is out of step with its doorbell\n");
    first.refuses("defib explain --signatures rules.yaml kern.log", 0, "watch: 0000:4d:00.0");
    first.refuses("defib learn --fleet kern.log", 2, "kern.log");
}
