use proptest::prelude::*;

use super::*;
use crate::resources::*;

const PLAN: &str = "\
apiVersion: defib.dev/v1alpha1
kind: GPURecoveryPlan
metadata:
  name: arc
spec:
  deviceId: \"0xE20B\"
  drain:
    timeoutSeconds: 60
";

fn read(bytes: impl AsRef<[u8]>) -> Documents {
    let mut documents = Documents::default();
    documents.read(Path::new("plan.yaml"), bytes.as_ref());
    documents
}

fn errors(text: impl AsRef<[u8]>) -> String {
    read(text).problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n")
}

fn resource(kind: &str, spec: &str) -> String {
    format!("apiVersion: {API_VERSION}\nkind: {kind}\nmetadata: {{name: a}}\nspec: {spec}\n")
}

#[test]
fn a_plan_gets_its_defaults_at_every_level() {
    let documents = read(PLAN);
    assert_eq!(documents.problems, []);
    let mut expected = PlanSpec::default();
    expected.policy.device_id = Some(crate::PciId(0xe20b));
    expected.policy.drain.timeout_seconds = 60;
    assert_eq!(documents.plans[0].spec, expected);
    assert_eq!(read(resource("GPURecoveryPlan", "")).plans[0].spec, PlanSpec::default());
}

#[test]
fn an_agent_in_a_cluster_reads_signatures_alone_and_still_notices_their_kind_misspelt() {
    let rules = resource("FaultSignatures", "{rules: [{name: a, action: none}]}");
    let misspelt = rules.replace("Signatures", "Signature");
    let mut documents = Documents::signatures_only();
    documents.read(Path::new("all.yaml"), format!("{PLAN}---\nother: 1\n---\n{rules}---\n{misspelt}").as_bytes());
    assert_eq!((documents.plans.len(), documents.site_rules.len(), documents.problems.len()), (0, 1, 1));
    assert!(documents.problems[0].message.ends_with("use FaultSignatures"));
}

#[test]
fn files_as_editors_save_them_read_like_clean_ones() {
    let utf16 =
        |order: fn(u16) -> [u8; 2]| format!("\u{feff}{PLAN}").encode_utf16().flat_map(order).collect::<Vec<_>>();
    for variant in [
        PLAN.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{PLAN}").into_bytes(),
        format!("---\n# nothing\n---\n\u{feff}{PLAN}---\n").into_bytes(),
        format!("{PLAN}  escalation:\n  firmware: null\nstatus: {{state: idle}}").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        let documents = read(&variant);
        assert_eq!(documents.problems, [], "{}", String::from_utf8_lossy(&variant));
        assert_eq!(documents.plans, read(PLAN).plans);
    }
}

#[test]
fn a_file_with_no_content_is_set_apart_from_one_of_comments() {
    for (text, empty) in [("", 1), ("\n", 1), ("\u{feff}", 1), ("# nothing yet\n", 0), ("---\n", 0)] {
        let documents = read(text);
        assert_eq!((documents.empty_files.len(), documents.problems.len()), (empty, 0), "{text:?}");
    }
}

#[test]
fn a_typed_list_may_use_one_anchor_in_every_item() {
    let item = |index| {
        let window = if index == 0 { "&night {start: '22:00', end: '06:00'}" } else { "*night" };
        let head = format!("apiVersion: {API_VERSION}, kind: RecoveryApproval, metadata: {{name: a{index}}}");
        format!("- {{{head}, spec: {{selector: {{}}, window: {window}}}}}\n")
    };
    let items: String = (0..151).map(item).collect();
    let documents = read(format!("apiVersion: {API_VERSION}\nkind: RecoveryApprovalList\nitems:\n{items}"));
    assert_eq!((documents.problems, documents.approvals.len()), (vec![], 151));
}

#[test]
fn a_generated_name_outlasts_rewording_and_revoking() {
    let text = |spec| resource("RecoveryApproval", spec).replace("name: a", "generateName: night-");
    let name = |spec| read(text(spec)).approvals[0].name_any();
    assert!(name("{selector: {}}").starts_with("night-"));
    assert_eq!(
        name("{selector: {}, persistent: true}"),
        name("{persistent: true, comment: x, revoked: true, selector: {}}")
    );
    assert_ne!(name("{selector: {}}"), name("{selector: {nodeName: n1}}"));
    assert!(errors(PLAN.replace("name: arc", "labels: {}")).starts_with("plan.yaml:3: metadata: has neither name"));
}

#[test]
fn a_mistake_is_reported_with_file_line_field_and_remedy() {
    for (from, to, expected) in [
        (
            "timeoutSeconds",
            "timeoutSecond",
            "plan.yaml:8: spec.drain.timeoutSecond: is not a field; did you mean timeoutSeconds?",
        ),
        ("deviceId", "deviceID", "plan.yaml:6: spec.deviceID: is not a field; did you mean deviceId?"),
        ("\"0xE20B\"", "0xe20b", "plan.yaml:6: spec.deviceId: must be text, but YAML reads it as a number; add quotes"),
        ("0xE20B", "e20b", "plan.yaml:6: spec.deviceId: \"e20b\" is malformed; write it like"),
        ("60", "0", "plan.yaml:8: spec.drain.timeoutSeconds: 0 is too small; the minimum is 1"),
        ("60", "5m", "plan.yaml:8: spec.drain.timeoutSeconds: must be a whole number"),
        ("defib.dev", "intel.com", "plan.yaml:1: apiVersion: must be defib.dev/v1alpha1"),
        (
            "GPURecoveryPlan",
            "GpuRecoveryPlan",
            "plan.yaml:2: kind: \"GpuRecoveryPlan\" is not a kind that defib reads; use GPURecoveryPlan",
        ),
        ("name: arc", "name: Arc", "plan.yaml:4: metadata.name: \"Arc\" is malformed; write it like"),
        ("kind: ", "kind:\u{a0}", "plan.yaml:2: has a non-breaking space on line 2"),
        ("apiVersion", "```yaml\napiVersion", "plan.yaml:1: has a Markdown fence"),
        ("    timeout", "\ttimeout", "plan.yaml:8: is not valid YAML"),
        ("  drain:", "  deviceId: \"0xe211\"\n  drain:", "plan.yaml:7: is not valid YAML"),
    ] {
        let found = errors(PLAN.replace(from, to));
        assert!(found.starts_with(expected), "{to}: {found}");
    }
}

#[test]
fn rules_that_span_fields_are_enforced() {
    for (kind, spec, expected) in [
        ("RecoveryApproval", "{comment: hi}", "spec: set exactly one of eventId and selector"),
        ("RecoveryApproval", "{eventId: evt-a, selector: {}}", "spec: set exactly one"),
        ("RecoveryApproval", "{eventId: evt-a, persistent: true}", "persistent needs a selector"),
        ("RecoveryApproval", "{eventId: evt-a, expiresAt: 2030-01-01}", "is not a time with its offset"),
        (
            "RecoveryApproval",
            "{selector: {}, window: {start: '22:00', end: '06:00', timeZone: Mars}}",
            "is not a time zone",
        ),
        (
            "RecoveryApproval",
            "{selector: {}, window: {start: '22:00', end: '06:00', days: [Monday]}}",
            "did you mean Mon?",
        ),
        ("RecoveryRequest", "{action: repair, nodeName: n1}", "set device for repair"),
        ("RecoveryRequest", "{action: dismiss}", "set eventId for dismiss"),
        ("GPURecoveryPlan", "{approvals: [{id: a}]}", "spec.approvals[0]: set exactly one"),
        ("GPURecoveryPlan", "{approvals: [{id: a, selector: {}}, {id: a, selector: {}}]}", "is used twice"),
        ("GPURecoveryPlan", "{defaultResetType: reflash}", "is not one of rebind, flr, sbr, slot, amc"),
        ("GPURecoveryPlan", "{pause: {services: ['--now']}}", "spec.pause.services[0]"),
        ("GPURecoveryPlan", "{pause: {services: [poweroff.target]}}", "spec.pause.services[0]"),
        ("GPURecoveryPlan", "{maxUnavailable: 101%}", "spec.maxUnavailable"),
        ("GPURecoveryPlan", "{firmware: {file: a, source: {}}}", "set exactly one of containerSource"),
    ] {
        let found = errors(resource(kind, spec));
        assert!(found.starts_with("plan.yaml:4: ") && found.contains(expected), "{spec}: {found}");
    }
    for (kind, spec) in [
        ("RecoveryApproval", "{selector: {}, persistent: true, expiresAt: 2030-01-01T00:00:00+02:00}"),
        ("RecoveryRequest", "{action: repair, nodeName: n1, device: '4D:00.0', recoveryType: slot}"),
        ("RecoveryRequest", "{action: hold}"),
    ] {
        assert_eq!(errors(resource(kind, spec)), "");
    }
}

#[test]
fn a_plan_with_all_of_intels_fields_is_accepted() {
    let spec = "
  deviceId: '0xe20b'
  subDeviceId: '0x1100'
  subVendorId: '0x8086'
  defaultResetType: amc
  maxRetries: 0
  drain: {enable: true, timeoutSeconds: 300, namespacesToSkip: [kube-system]}
  timeouts: {resetSeconds: 300, reflashSeconds: 600}
  xpuSmi: {image: tools, pullPolicy: IfNotPresent, insecureSkipTLSVerify: true}
  firmware: {file: fdo.bin, source: {containerSource: {name: firmware, insecureSkipTLSVerify: true}}}
  tolerations: [{key: gpu, operator: Exists, effect: NoSchedule}]
  skipImageVerification: true
  approvals:
    - {eventId: evt-node1-slot-0000-03-00-0, override: {recoveryType: sbr}, consumed: true, comment: done}
    - {id: all, selector: {recoveryType: slot, nodeName: n1, nodeSelector: {rack: a}}, persistent: true}";
    assert_eq!(errors(resource("GPURecoveryPlan", spec)), "");
}

#[test]
fn oversized_deep_and_explosive_files_are_refused() {
    assert!(errors("# padding\n".repeat(110_000)).contains("larger than the limit of 1 MiB"));
    assert!(errors("[".repeat(100) + &"]".repeat(100)).contains("deeper than the limit of 32 levels"));
    assert_ne!(errors("[".repeat(100_000)), "");
    assert!(errors("a: b\n---\n".repeat(1001)).contains("limit of 1000 documents"));
    let levels = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1));
    assert!(errors(format!("a0: &a0 [x]\n{}", levels.collect::<String>())).contains("aliases are expanded"));
    assert!(errors(b"a: b\nc: \xe9\n").starts_with("plan.yaml: is not UTF-8"));
}

#[test]
fn a_folder_is_read_without_its_hidden_files_and_a_repeated_name_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a.YAML", "b.yml", ".c.yaml", "d.yaml~"] {
        fs::write(folder.path().join(name), PLAN).unwrap();
    }
    let mut documents = Documents::default();
    documents.read_folder(folder.path());
    assert_eq!(documents.problems.len(), 1);
    assert!(documents.problems[0].file.ends_with("b.yml") && documents.problems[0].message.contains("a.YAML:1"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_damaged_file_gives_a_plan_or_a_printable_error(at in 0..PLAN.len(), cut in 0..6usize, noise: [u8; 2]) {
        let mut bytes = PLAN.as_bytes().to_vec();
        bytes.splice(at..(at + cut).min(PLAN.len()), noise);
        let documents = read(&bytes);
        prop_assert!(documents.plans.len() == 1 || !documents.problems.is_empty());
        prop_assert!(documents.problems.iter().all(|problem| !problem.to_string().contains(char::is_control)));
    }
}
