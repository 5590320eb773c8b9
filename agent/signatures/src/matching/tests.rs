use std::sync::LazyLock;

use defib_common::{
    document::Documents,
    resources::{EventReason, RuleAction},
};
use proptest::{
    prelude::*,
    sample::{Index, select},
};

use super::*;
use crate::*;

const DEVICE: &str = "0000:03:00.0";
const WORKLOAD: &str = "python3";

static BUILT_IN: LazyLock<Signatures> = LazyLock::new(|| Signatures::built_in().unwrap());

/// The tables' examples, each after the name of the signature that must match it.
static EXAMPLES: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let mut all = Vec::new();
    for mut row in table::TABLES.iter().flat_map(|(_, table)| table::rows(table).unwrap()) {
        assert!(!row.xids.is_empty() || (row.source.is_some() && !row.examples.is_empty()), "{}", row.name);
        if row.examples.is_empty() {
            row.examples.push("NVRM: Xid (PCI:0000:03:00): {}, pid=7, name=python3, caused by previous Xid 79".into());
        }
        for example in &row.examples {
            let fill = |code: &u32| [&row.name, example].map(|text| text.replace("{}", &code.to_string())).into();
            all.extend(row.xids.iter().map::<(String, String), _>(fill));
            if row.xids.is_empty() {
                all.push((row.name.clone(), example.clone()));
            }
        }
    }
    all
});

fn known(signatures: &Signatures, text: &str) -> Meaning {
    match signatures.judge(text.as_bytes()) {
        Line::Known(meaning) => meaning,
        other => panic!("{text}: {other:?}"),
    }
}

fn observe(text: &str, from_kernel: bool, device: &str) -> Option<Observation> {
    observe_alone(Record {
        sequence: 0,
        time: None,
        from_kernel,
        severity: 3,
        text: text.into(),
        device: device.parse().ok(),
    })
}

fn observe_alone(record: Record) -> Option<Observation> {
    let (mut correlator, mut found) = (Correlator::default(), Vec::new());
    BUILT_IN.observe(record, &mut correlator, &mut found);
    correlator.flush(|meaning, record| found.extend(Observation::of_record(meaning, &record)));
    found.pop()
}

fn with_rules(rules: &str) -> Result<Signatures, String> {
    let text = format!(
        "apiVersion: defib.dev/v1alpha1\nkind: FaultSignatures\nmetadata: {{name: a}}\nspec:\n  rules:\n{rules}"
    );
    let mut documents = Documents::default();
    documents.read("site.yaml".as_ref(), text.as_bytes());
    let found =
        if documents.problems.is_empty() { Signatures::with_site_rules(&documents) } else { Err(documents.problems) };
    found.map_err(|problems| problems.iter().map(ToString::to_string).collect())
}

#[test]
fn every_signature_is_the_first_to_match_its_examples_and_finds_their_device() {
    for (name, example) in &*EXAMPLES {
        let meaning = known(&BUILT_IN, example);
        assert_eq!(&meaning.name, name, "{example}");
        assert_eq!(meaning.address, DEVICE.parse().ok().filter(|_| example.contains("0000:03:00")), "{example}");
        assert_eq!(meaning.fault.is_some(), meaning.action > Some(Action::Watch), "{example}");
    }
}

#[test]
fn names_are_unique_and_the_catalog_has_no_gaps() {
    let all: Vec<_> = BUILT_IN.by_pattern.iter().chain(BUILT_IN.xids.values().flatten()).collect();
    let names: std::collections::BTreeSet<_> = all.iter().map(|signature| &signature.name).collect();
    assert_eq!(names.len(), all.len());
    assert!(all.iter().all(|signature| signature.reason != EventReason::Unknown));
    assert!((1..=176).all(|code| names.contains(&format!("nvidia-xid-{code}"))));
}

#[test]
fn an_xid_is_read_in_every_address_form() {
    for address in ["PCI:0000:03:00", "0000:03:00", "PCI:0000:03:00.0", "PCI:0000:03:00 GPU-I:05 GPU-CI:00"] {
        let meaning =
            known(&BUILT_IN, &format!("NVRM: Xid ({address}): 95, pid='<unknown>', name=<unknown>, Uncontained"));
        assert_eq!(
            (meaning.fault, meaning.address),
            (Some((EventReason::MemoryError, Remedy::Reset)), DEVICE.parse().ok())
        );
    }
    let unlisted = known(&BUILT_IN, "NVRM: Xid (PCI:0000:03:00): 790, Fatal");
    assert_eq!((unlisted.name.as_str(), unlisted.action), ("nvidia-xid-790", Some(Action::Watch)));
}

#[test]
fn words_that_only_resemble_a_verdict_are_none() {
    for words in [
        "145, RLW_REMAP Nonfatal XC0 i0 Link 02 (0x1 0x2)",
        "145, RLW_REMAP Non-Fatal XC0 i0 Link 02 (0x1 0x2)",
        "145, pid=7, name=x, A Fatal XC0 , RLW_REMAP Nonfatal XC0 i0 Link 02 (0x1 0x2)",
        "154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x3 (Drain P2P)",
    ] {
        assert_eq!(
            known(&BUILT_IN, &format!("NVRM: Xid (PCI:0000:03:00): {words}")).action,
            Some(Action::Watch),
            "{words}"
        );
    }
}

#[test]
fn a_fault_counts_only_from_the_kernel_at_the_start_of_its_own_drivers_line() {
    let is_fault = |found| matches!(found, Some(Observation::Signal(Signal { fault: Some(_), .. })));
    let line = "i915 0000:03:00.0: [drm] *ERROR* Failed to reset chip";
    assert!(is_fault(observe(line, true, DEVICE)));
    for other in [format!("audit: comm={line}"), format!("first line\n{line}"), line.replace("i915", "nvme")] {
        assert!(!is_fault(observe(&other, true, DEVICE)), "{other}");
    }
    assert_eq!((observe(line, false, ""), observe(line, true, "04:00.0")), (None, None));
}

#[test]
fn an_unknown_message_loses_its_address_or_takes_the_records() {
    let unknown = |message: &str| {
        Some(Observation::Unknown { address: DEVICE.parse().ok(), message: message.into(), severity: 3 })
    };
    assert_eq!(observe("xe 0000:03:00.0: [drm] news", true, ""), unknown("xe: [drm] news"));
    assert_eq!(observe("NVRM: GPU 0000:03:00.0: news", true, ""), unknown("NVRM: GPU: news"));
    assert_eq!(observe("mlx5_core 0000:03:00.0 eth2: Link up", true, ""), unknown("mlx5_core eth2: Link up"));
    assert_eq!(observe("news", true, DEVICE), unknown("news"));
    assert_eq!((observe("news", true, ""), observe("xe 0000:03:00.0: news", false, "")), (None, None));
}

#[test]
fn a_message_of_nvidias_driver_that_names_no_gpu_is_passed_on() {
    let news = Observation::Unknown { address: None, message: "NVRM: kbusFoo_GH100: news".into(), severity: 3 };
    assert_eq!(observe("NVRM: kbusFoo_GH100: news", true, ""), Some(news));
    for (text, remedy, is_secondary) in [
        ("NVRM: knvlinkDiscoverPostRxDetLinks_GH100: Getting peer0's postRxDetLinkMask failed!", Remedy::Reboot, true),
        ("NVRM: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)", Remedy::Reset, true),
        ("NVRM: RmInitAdapter failed! (0x26:0x65:1113)", Remedy::Reset, false),
    ] {
        let Some(Observation::UnnamedGpuFault { fault, is_secondary: found }) = observe(text, true, "") else {
            panic!("{text}")
        };
        assert_eq!((fault.text.as_str(), fault.remedy, found), (text, remedy, is_secondary));
    }
    assert_eq!(observe("[drm:amdgpu_job_timedout [amdgpu]] *ERROR* GPU Recovery Failed: -62", true, ""), None);
}

#[test]
fn xid_149_is_judged_by_its_subcode_whatever_the_other_bits_are() {
    for (subcode, other_bits) in (0..64u32).flat_map(|subcode| [(subcode, 0x1c6), (subcode, 0xfc0f_ff91)]) {
        let word = subcode << 20 | other_bits;
        let text =
            format!("NVRM: Xid (PCI:0000:03:00): 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 07 ({word:#010x} 0x0)");
        let expected = match subcode {
            0x26 | 0x28 => "nvidia-xid-149-software",
            0x02 | 0x04 | 0x0a | 0x2a | 0x2b => "nvidia-xid-149-signal",
            0x15 | 0x20..=0x25 => "nvidia-xid-149-peer",
            _ => "nvidia-xid-149-fatal",
        };
        assert_eq!(known(&BUILT_IN, &text).name, expected, "{text}");
    }
}

#[test]
fn site_rules_come_first_and_overrides_keep_the_rest() {
    let signatures = with_rules(
        r#"
  - {name: nvidia-xid-94, action: reset, examples: ["[ 12.5] NVRM: Xid (PCI:0000:03:00): 94, Contained"]}
  - {name: nvidia-xid-200, action: reboot, examples: ["NVRM: Xid (PCI:0000:03:00): 200, new"]}
  - {name: amdgpu-reset-begins, action: none}
  - {name: amdgpu-reset-failed, action: none}
  - {name: ccs, action: replace, driver: xe, pattern: "Engine reset: engine_class=ccs|never"}"#,
    )
    .unwrap();
    let judge = |text| known(&signatures, text);
    assert_eq!(judge("NVRM: Xid (PCI:0000:03:00): 94, x").fault, Some((EventReason::MemoryError, Remedy::Reset)));
    assert_eq!(judge("NVRM: Xid (PCI:0000:03:00): 200, x").action, Some(Action::Reboot));
    assert_eq!(judge("amdgpu 0000:03:00.0: GPU reset begin!").phase, None);
    let silenced = judge("amdgpu 0000:03:00.0: GPU reset(1) failed");
    assert_eq!((silenced.fault, silenced.phase), (None, Some(Phase::RecoveryEnds)));
    assert_eq!(judge("xe 0000:03:00.0: [drm] GT0: Engine reset: engine_class=ccs").name, "ccs");
    assert_eq!(judge("xe 0000:03:00.0: [drm] GT0: Engine reset: engine_class=bcs never").name, "xe-engine-reset");
}

#[test]
fn a_bad_rule_is_refused_with_its_place_and_a_remedy() {
    let added = |pattern: &str| format!("{{name: a, action: reset, driver: xe, pattern: '{pattern}'}}");
    for (rule, error) in [
        ("{name: xe-wegded, action: none}".into(), "site.yaml:6: spec.rules[0].name: is no built-in signature (did you mean xe-wedged?)"),
        ("{name: nvidia-xid-311, action: reset}".into(), "a new Xid needs an example"),
        ("{name: xe-wedged, action: rest}".into(), "did you mean reset?"),
        ("{name: xe-wedged, action: none, driver: xe, pattern: a}".into(), "choose another name"),
        ("{name: xe-wedged, action: none}\n  - {name: xe-wedged, action: watch}".into(), "also used at site.yaml:6"),
        ("{name: a, action: reset, pattern: a}".into(), "driver: is required"),
        (added("a)|(?:b"), "is not a regular expression"),
        (added(".*broken"), "could match a process name"),
        (added("(broken)?"), "could match a process name"),
        (added("a(b{999}){999}"), "simplify it"),
        (added(&"a".repeat(513)), "the limit is 512"),
        ((0..65).map(|n| added("a").replace("a,", &format!("a{n},"))).collect::<Vec<_>>().join("\n  - "), "limit of 64"),
        (
            "name: a\n    action: watch\n    driver: xe\n    pattern: 'GT0: x'\n    examples:\n    - 'xe 0000:03:00.0: GT0: x'".into(),
            "site.yaml:11: spec.rules[0].examples[0]: is not matched; its driver is xe, and patterns start at \"x\"",
        ),
    ] {
        let found = with_rules(&format!("  - {rule}")).unwrap_err();
        assert!(found.contains(error), "{rule}: {found}");
    }
}

/// Any bytes, or any part of any example.
fn hostile_name() -> impl Strategy<Value = Vec<u8>> {
    let piece = (select(&EXAMPLES[..]), any::<Index>(), select(&["", "\n", ", ", ": "][..]));
    let piece = piece.prop_map(|((_, example), start, joint)| {
        let starts: Vec<_> = std::iter::once(0).chain(example.match_indices(' ').map(|(at, _)| at + 1)).collect();
        format!("{joint}{}", &example[*start.get(&starts)..]).into_bytes()
    });
    prop_oneof![1 => any::<Vec<u8>>(), 5 => piece]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_process_name_changes_no_verdict(name in hostile_name()) {
        for (_, example) in &*EXAMPLES {
            let text = if example.contains(WORKLOAD) {
                example.split(WORKLOAD).map(str::as_bytes).collect::<Vec<_>>().join(&name[..])
            } else {
                [example.as_bytes(), b"\nin process ", &name, b" [7]"].concat()
            };
            prop_assert_eq!(BUILT_IN.judge(&text), BUILT_IN.judge(example.as_bytes()), "{}", text.escape_ascii());
        }
    }

    /// The kernel keeps 15 bytes of a name.
    #[test]
    fn a_process_name_that_begins_a_message_raises_nothing(name in hostile_name()) {
        for rest in [" invoked oom-killer: gfp_mask=0xcc0", "[79]: segfault at 0", ": page allocation failure: order:4"] {
            let line = BUILT_IN.judge(&[&name[..name.len().min(15)], rest.as_bytes()].concat());
            prop_assert!(!matches!(line, Line::Known(Meaning { fault: Some(_), .. })), "{:?}", line);
        }
    }

    #[test]
    fn damaged_records_cause_no_panic_and_yield_only_printable_text(
        edits in prop::collection::vec((any::<Index>(), 0..4usize, prop::collection::vec(any::<u8>(), 0..4)), 1..4),
        garbage: Vec<u8>,
    ) {
        let records = EXAMPLES.iter().step_by(3).map(|(_, example)| {
            let mut raw = format!("3,1,1,-;{}\n DEVICE=+pci:{DEVICE}\n", example.replace('\n', "\\x0a")).into_bytes();
            for (place, length, bytes) in &edits {
                let start = place.index(raw.len());
                raw.splice(start..raw.len().min(start + length), bytes.iter().copied());
            }
            raw
        });
        for raw in records.chain([[b"3,1,1,-;", &garbage[..]].concat(), garbage.clone()]) {
            if let Some(Observation::Signal(Signal { text, .. }) | Observation::Unknown { message: text, .. }) =
                Record::parse(&raw).and_then(observe_alone)
            {
                prop_assert!(!text.contains(char::is_control));
            }
        }
    }
}

#[test]
fn a_message_that_is_cut_short_never_blames_another_device() {
    for (_, example) in &*EXAMPLES {
        for length in 0..example.len() {
            if let Line::Known(Meaning { address: Some(address), .. }) = BUILT_IN.judge(&example.as_bytes()[..length]) {
                assert_eq!(address.to_string(), DEVICE);
            }
        }
    }
}

/// Lines from the field, labelled by a model, each taken alone.
#[test]
#[ignore = "needs DEFIB_SHARED; `make test` runs it when that is set"]
fn every_field_line_gets_its_action_and_device() {
    let table = std::fs::read_to_string(std::env::var("DEFIB_SHARED").unwrap() + "/data/kernel-lines.tsv").unwrap();
    let stamps = r"^(?:.*kernel: |.*Z\]: |host: |\d+,\d+,\d+,-;)?(?:\[[^\]]*\d\] )?(?:host kernel: )?";
    let stamps = regex::Regex::new(stamps).unwrap();
    let mut wrong = Vec::new();
    for row in table.lines().skip(1) {
        let [_, action, device, line] = row.splitn(4, '\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let found = match BUILT_IN.judge(stamps.replace(line, "").as_bytes()) {
            Line::Known(Meaning { action: Some(action), address, fault, .. }) => {
                assert_eq!(fault.is_some(), action > Action::Watch, "{line}");
                (action.to_string(), address.map_or("-".into(), |address| address.to_string()))
            }
            Line::Known(Meaning { fault: Some(_), .. }) => panic!("{line}"),
            _ => (RuleAction::None.to_string(), "-".into()),
        };
        if found != (action.into(), device.into()) {
            wrong.push(format!("{found:?} for {row}"));
        }
    }
    assert!(table.lines().count() > 1 && wrong.is_empty(), "{wrong:#?}");
}
