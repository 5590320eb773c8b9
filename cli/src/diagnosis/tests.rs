use defib_signatures::{Action::*, Phase, SignalFlags};

use super::*;

/// A message about the device on `bus`. Bus 0 stands for a message that names no device.
fn meaning(bus: u8, action: Option<Action>, phase: Option<Phase>) -> Meaning {
    Meaning {
        name: "test".into(),
        explanation: "test".into(),
        action,
        address: (bus > 0).then_some(PciAddress::new(0, bus, 0, 0)),
        reaches_below: false,
        fault: None,
        phase,
        flags: SignalFlags::default(),
    }
}

fn plain(bus: u8, action: Action) -> Meaning {
    meaning(bus, Some(action), None)
}

fn secondary(bus: u8) -> Meaning {
    Meaning { flags: SignalFlags { is_secondary: true, ..SignalFlags::default() }, ..plain(bus, Reboot) }
}

fn findings<const N: usize>(meanings: [Meaning; N]) -> Vec<Finding> {
    let mut host = Host::default();
    for (line, meaning) in (1..).zip(meanings) {
        host.add(KnownMessage { meaning, lines: vec![line], text: "".into() });
    }
    host.findings(&Origin::default(), None)
}

fn actions<const N: usize>(meanings: [Meaning; N]) -> Vec<Action> {
    findings(meanings).iter().map(|finding| finding.action).collect()
}

#[test]
fn an_echo_blames_its_device_only_if_no_other_is_to_blame() {
    assert_eq!(actions([secondary(1), plain(2, Reset), secondary(2), secondary(3)]), [Watch, Reboot, Watch]);
    assert_eq!(actions([secondary(2), secondary(1), plain(3, Watch)]), [Watch, Reboot, Watch]);
    assert_eq!(actions([plain(1, Reset), plain(2, Reset)]), [Reset, Reset]);
    assert!(findings([secondary(1), plain(2, Reset)])[0].notes[0].contains("echo of the fault of 0000:02:00.0"));
}

#[test]
fn lesser_lines_and_a_nameless_repeat_fold_into_the_devices_finding() {
    let found = findings([plain(1, Watch), plain(1, Reset), plain(0, Reset), meaning(1, None, None)]);
    assert!(matches!(&found[..], [Finding { action: Reset, lines, .. }] if lines == &[1, 2, 3]), "{found:?}");
    assert_eq!(actions([plain(1, Reset), plain(0, Reboot)]), [Reboot, Reset]);
}

#[test]
fn a_recovery_that_never_ends_stays_watch_and_says_so() {
    let begins = || meaning(1, Some(Watch), Some(Phase::RecoveryBegins));
    let found = findings([begins()]);
    assert!(found[0].action == Watch && found[0].notes[0].contains("does not show its end"));
    assert!(findings([begins(), meaning(1, None, Some(Phase::RecoveryEnds))])[0].notes.is_empty());
}

#[test]
fn a_fresh_start_is_noted_unless_the_driver_started_broken_or_failed_again() {
    let started = || meaning(1, None, Some(Phase::DriverStarted));
    assert!(findings([plain(1, Reset), started()])[0].notes[0].contains("afresh at line 2"));
    assert!(findings([plain(1, Reset), started(), plain(1, Reset)])[0].notes.is_empty());
    assert!(findings([meaning(1, Some(Reset), Some(Phase::DriverStarting)), started()])[0].notes.is_empty());
}
