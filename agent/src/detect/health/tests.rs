//! From an injection in the simulator to the event, with the clock skipping ahead.

use std::time::Duration;

use defib_common::{
    PciAddress, clock,
    resources::{EventReason::*, *},
};
use serde_json::{Value, json};

use super::{confirm_cured, events::WELL_PERIOD};
use crate::{
    attempt::{Attempts, Checks},
    detect::{FaultDetector, sources::SourceId},
    orders::OrderHandler,
    simulator::{Injection, Platform},
    test_node::TestNode,
    work,
};

const MINUTE: Duration = Duration::from_secs(60);

/// A host whose parts have been seen well, under a plan of these fields.
fn host(platform: Platform, plan: Value) -> TestNode {
    let mut test = TestNode::new(platform);
    set_plan(&mut test, plan);
    test.set_rollouts(json!({}));
    run_for(&mut test, MINUTE);
    test
}

fn set_plan(test: &mut TestNode, plan: Value) {
    test.node.spec.policies = vec![NamedPolicy { plan: "plan".into(), policy: serde_json::from_value(plan).unwrap() }];
}

fn actions(actions: Value) -> Value {
    json!({"health": {"actions": actions}})
}

/// Does what the engine does, every 30 s.
fn run_for(test: &mut TestNode, time: Duration) {
    let end = test.node.clock() + time;
    while test.node.clock() < end {
        test.pass_time(MINUTE / 2);
        loop {
            test.detector.read_gpu_states(&mut test.node);
            test.detector.sample_due(&test.node, true, clock::now());
            let sources = SourceId::all(test.node.devices.iter().map(|device| &device.info));
            let is_sampling = sources.into_iter().any(|id| test.detector.samplers.running_since(id).is_some());
            if !is_sampling && !test.detector.state_reader.is_running() {
                break;
            }
            let mut report = test.next_report();
            test.detector.receive(&mut test.node, &mut report, clock::now());
        }
        test.detector.review_findings(&mut test.node, clock::now());
        test.review();
    }
}

fn inject(test: &mut TestNode, gpu: usize, injection: Injection, minutes: u32) -> PciAddress {
    let address = test.gpu(gpu);
    test.inject(address, injection);
    run_for(test, MINUTE * minutes);
    address
}

fn status(test: &TestNode) -> NodeStatus {
    let mut status = NodeStatus::default();
    test.detector.report(&test.node, &mut status);
    status
}

fn causes(test: &TestNode) -> Vec<HealthCause> {
    status(test).findings.iter().map(|finding| finding.cause).collect()
}

fn open_events(test: &TestNode) -> usize {
    test.node.events.open().count()
}

fn dismiss(test: &mut TestNode) {
    let id = test.only_open_event().event.id.clone();
    let TestNode { node, detector, kinds, .. } = test;
    let (attempts, checks) = (&mut Attempts::new(work::run_attempt), &mut Checks::new(false));
    let (tests, returns) = (&mut Default::default(), &mut Default::default());
    OrderHandler { node, detector, attempts, checks, tests, returns, kinds, now: clock::now() }
        .dismiss(&id, StateReason::Dismissed.because(""));
}

/// A kind of hardware fault: the class and a word by which the trace names it, how often it came, its injection, and
/// its event's reason and type. A kind that no selector may repair has no type.
type Kind = (&'static str, &'static str, usize, Injection, EventReason, Option<RecoveryType>);

/// The kinds that docs/health.md lists.
const KINDS: [Kind; 21] = [
    ("GPU", "DBE", 60, Injection::EccUncorrected, MemoryError, Some(RecoveryType::Flr)),
    ("GPU", "unknow", 40, Injection::SmiUnknownError, GpuLost, Some(RecoveryType::Flr)),
    ("GPU", "link width", 25, Injection::Narrow, PciError, None),
    ("GPU", "xid", 11, Injection::XidReset, GpuWedged, Some(RecoveryType::Flr)),
    ("GPU", "Timeout", 9, Injection::SmiHangs, GpuWedged, Some(RecoveryType::Reboot)),
    ("GPU", "Lost", 5, Injection::XidFallenOff, GpuLost, Some(RecoveryType::Reboot)),
    ("GPU", "Temperature", 2, Injection::Hot, DeviceError, None),
    ("GPU", "SBE", 1, Injection::EccCorrected, MemoryError, None),
    ("GPU", "not found", 1, Injection::Vanished, GpuLost, Some(RecoveryType::Flr)),
    ("Cable", "Down", 40, Injection::PortDown, PortFault, None),
    ("NIC", "Gid", 11, Injection::PortLosesGid, PortFault, None),
    ("NIC", "Speed", 10, Injection::PortSlow, PortFault, None),
    ("NIC", "Lost", 8, Injection::AdapterLost, PortFault, None),
    ("NIC", "Width", 1, Injection::AdapterNarrow, PortFault, None),
    ("Fan", "Speed", 31, Injection::FanSlow, HostFault, None),
    ("Fan", "Redundancy", 2, Injection::FanRedundancyLost, HostFault, None),
    ("Power", "Failure", 25, Injection::PsuFails, HostFault, None),
    ("Power", "Redundancy", 1, Injection::PsuRedundancyLost, HostFault, None),
    ("CPU", "Machine Check", 2, Injection::MachineCheck, HostFault, None),
    ("CPU", "Configuration", 1, Injection::CpuMisconfigured, HostFault, None),
    ("Battery", "Low", 1, Injection::BatteryLow, HostFault, None),
];

#[test]
fn each_kind_of_fault_that_a_node_can_see_raises_one_event_with_the_right_next_step() {
    let example: Value =
        serde_saphyr::from_str(include_str!("../../../../manifests/examples/nvidia-hgx.yaml")).unwrap();
    let mut plan = json!({"defaultResetType": "flr", "health": example["spec"]["health"]});
    plan["health"]["actions"]["battery"] = json!("quarantine");
    for (_, _, _, injection, reason, repair) in KINDS {
        let mut test = host(Platform::Nvidia, plan.clone());
        let gpu = inject(&mut test, 3, injection, 6);
        let event = &test.only_open_event().event;
        let waits_for = event.not_ready.as_ref().or(event.needs_event_approval.as_ref()).map(|cause| cause.reason);
        let repair_by_selector = event.wanted_type().filter(|_| waits_for != Some(StateReason::NeedsInspection));
        assert_eq!((event.reason, repair_by_selector), (reason, repair), "{injection:?}: {event:#?}");
        let is_of_host = matches!(reason, PortFault | HostFault);
        assert_eq!((event.part.is_some(), event.plan.as_deref()), (is_of_host, Some("plan")), "{injection:?}");
        assert!(is_of_host || injection == Injection::SmiHangs || event.device == Some(gpu), "{injection:?}");
    }
}

#[test]
#[ignore = "needs DEFIB_SHARED"]
fn those_kinds_are_287_of_the_298_hardware_faults_in_the_trace() {
    let path = format!("{}/data/fault-trace.json", std::env::var("DEFIB_SHARED").unwrap());
    let trace: Vec<Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let starts = trace.iter().filter(|entry| entry["event_type"] == "fault_start").map(|entry| &entry["fault_type"]);
    let faults: Vec<_> = starts.filter(|fault| fault["Level"] == "Hardware Failure").collect();
    let has = |fault: &Value, field, word| fault[field].as_str().unwrap().contains(word);
    for (class, word, count, ..) in KINDS {
        assert_eq!(
            faults.iter().filter(|fault| has(fault, "Class", class) && has(fault, "Desc", word)).count(),
            count,
            "{word}"
        );
    }
    let is_seen =
        |fault: &&&Value| KINDS.iter().any(|(class, word, ..)| has(fault, "Class", class) && has(fault, "Desc", word));
    assert_eq!((faults.iter().filter(is_seen).count(), faults.len()), (287, 298));
}

#[test]
fn a_healthy_host_has_no_finding_and_a_status_that_stands_still() {
    for platform in [Platform::Intel, Platform::Nvidia, Platform::Amd] {
        let mut test = host(platform, json!({}));
        let before = status(&test);
        run_for(&mut test, MINUTE * 15);
        assert_eq!((status(&test), before.findings.len(), before.unwatched.len()), (before.clone(), 0, 0));
    }
}

#[test]
fn a_plan_that_names_no_action_only_watches_ports_and_the_hosts_parts() {
    let mut test = host(Platform::Nvidia, json!({}));
    for injection in
        [Injection::PortFlaps, Injection::PortNoisy, Injection::DiskWorn, Injection::DimmFails, Injection::FanSlow]
    {
        inject(&mut test, 3, injection, 0);
    }
    run_for(&mut test, MINUTE * 5);
    let messages: Vec<_> = status(&test).findings.into_iter().map(|finding| finding.message).collect();
    let expected = [
        "disk nvme3, serial SIM00003, is running out of spare blocks; replace it",
        "DIMM CPU_SrcID#0_MC#0_Chan#1_DIMM#0 has had an uncorrected error; replace it",
        "port mlx5_3/1 went down 5 times in an hour; check its cable",
        "port mlx5_3/1 has counted 120 or more symbol_error in an hour; check its cable",
        "the BMC says of FAN3 (0x30): Lower Critical; check the fans",
    ];
    assert_eq!((messages, open_events(&test)), (expected.map(String::from).into(), 0));
}

#[test]
fn an_event_that_no_reset_cures_closes_once_its_part_has_stayed_well() {
    for fault in [Injection::PortDown, Injection::PowerBrake] {
        let mut test = host(Platform::Nvidia, actions(json!({"port-down": "repair", "slowdown": "repair"})));
        inject(&mut test, 1, fault, 7);
        let id = test.only_open_event().event.id.clone();
        inject(&mut test, 1, Injection::HostMended, 8);
        inject(&mut test, 1, fault, 1);
        inject(&mut test, 1, Injection::HostMended, 8);
        assert_eq!(test.only_open_event().event.id, id, "a relapse starts the wait again");
        run_for(&mut test, MINUTE * 4);
        assert_eq!(
            (test.node.events.get(&id).unwrap().event.state_reason, open_events(&test)),
            (StateReason::Recovered, 0)
        );
    }
}

#[test]
fn a_fault_that_comes_back_must_stay_away_for_longer() {
    let mut test = host(Platform::Intel, actions(json!({"core-temperature": "quarantine"})));
    for minutes in [10, 60] {
        inject(&mut test, 1, Injection::Hot, 1);
        inject(&mut test, 1, Injection::HostMended, minutes - 1);
        assert_eq!(open_events(&test), 1);
        run_for(&mut test, MINUTE * 3);
        assert_eq!(open_events(&test), 0);
    }
}

#[test]
fn a_contained_error_fences_its_card_at_once_and_selectors_wait_for_the_jobs() {
    let mut test = host(Platform::Nvidia, json!({}));
    inject(&mut test, 0, Injection::Held, 0);
    inject(&mut test, 1, Injection::EccUncorrected, 2);
    assert!(test.only_open_event().event.needs_event_approval.as_ref().unwrap().message.contains("jobs"));
    inject(&mut test, 0, Injection::Released, 2);
    assert_eq!(test.only_open_event().event.needs_event_approval, None);
}

#[test]
fn no_selector_reboots_a_host_for_a_hang_that_has_passed() {
    let mut test = host(Platform::Nvidia, json!({}));
    let gpu = inject(&mut test, 4, Injection::EccUncorrected, 2);
    inject(&mut test, 4, Injection::SmiHangs, 3);
    let event = &test.only_open_event().event;
    assert_eq!((event.device, event.wanted_type()), (Some(gpu), Some(RecoveryType::Reboot)));
    test.host.change(|machine| machine.tools.nvidia_smi_hangs = false);
    run_for(&mut test, MINUTE * 12);
    assert!(test.only_open_event().event.needs_event_approval.is_some());
}

#[test]
fn a_failed_reset_opens_no_quarantined_card_to_selectors() {
    let mut test = host(Platform::Intel, actions(json!({"link-width": "quarantine"})));
    inject(&mut test, 1, Injection::Narrow, 1);
    let mut failed = test.only_open_event().clone();
    failed.event.unproven = true;
    test.detector.forget_findings(test.gpu(1));
    assert_eq!(
        test.detector.finding_needs_approval(&test.node, &failed).unwrap().into_cause().reason,
        StateReason::NeedsInspection
    );
}

#[test]
fn a_link_that_is_lost_beside_another_gpus_finding_has_an_event_of_its_own() {
    let mut test = host(Platform::Nvidia, json!({}));
    inject(&mut test, 1, Injection::EccUncorrected, 2);
    inject(&mut test, 2, Injection::FabricLinkDown, 3);
    assert!(test.node.events.has_fault(test.gpu(2)));
}

#[test]
fn a_gpu_that_has_lost_every_link_is_found_though_nvidia_smi_lists_none() {
    let mut test = host(Platform::Nvidia, json!({}));
    let uuid = status(&test).devices.into_iter().find_map(|device| device.uuid).unwrap();
    let listing =
        format!("GPU 0: H100 (UUID: {uuid})\nNVML: Unable to retrieve NVLink information as all links are inActive");
    test.host.change(|machine| machine.replayed.insert("nvlink".into(), listing));
    run_for(&mut test, MINUTE * 3);
    assert_eq!(test.only_open_event().causes(), [HealthCause::FabricLink]);
}

#[test]
fn a_dismissal_outlasts_the_repair_of_another_card() {
    let mut test = host(Platform::Nvidia, json!({}));
    inject(&mut test, 1, Injection::SmiHangs, 3);
    dismiss(&mut test);
    test.detector.forget_findings(test.gpu(5));
    run_for(&mut test, MINUTE * 4);
    assert_eq!(open_events(&test), 0);
}

#[test]
fn ports_that_are_hidden_from_the_host_are_neither_missing_nor_well() {
    let mut test = host(Platform::Nvidia, json!({"health": {"expect": {"activePorts": 8}}}));
    inject(&mut test, 1, Injection::PortDown, 3);
    test.host.change(|machine| machine.parts.are_visible = false);
    run_for(&mut test, WELL_PERIOD * 2);
    assert_eq!(test.only_open_event().event.reason, MissingHardware);
    assert!(status(&test).unwatched.iter().any(|unwatched| unwatched.source == "ports"));
}

#[test]
fn a_source_that_falls_silent_closes_nothing_and_is_listed_as_unwatched() {
    let mut test = host(Platform::Nvidia, json!({}));
    inject(&mut test, 1, Injection::EccUncorrected, 2);
    test.host.change(|machine| machine.tools.has_nvidia_smi = false);
    run_for(&mut test, WELL_PERIOD * 2);
    assert_eq!(test.only_open_event().event.reason, MemoryError);
    assert!(status(&test).unwatched[0].message.contains("nvidia-smi is not on PATH"));
}

#[test]
fn no_selector_resets_a_card_whose_finding_has_cleared() {
    let mut test = host(Platform::Nvidia, json!({}));
    let gpu = inject(&mut test, 1, Injection::EccUncorrected, 2);
    assert_eq!(test.only_open_event().event.needs_event_approval, None);
    test.host.change(|machine| machine.reset_nvidia_state(gpu));
    run_for(&mut test, MINUTE);
    assert!(test.only_open_event().event.needs_event_approval.is_some());
}

#[test]
fn a_fault_from_the_kernel_outlasts_the_finding_that_came_before_it() {
    let mut test = host(Platform::Nvidia, json!({}));
    inject(&mut test, 1, Injection::PowerBrake, 7);
    inject(&mut test, 1, Injection::XidReset, 1);
    inject(&mut test, 1, Injection::HostMended, 20);
    assert_eq!(test.only_open_event().event.reason, GpuWedged);
    assert!(status(&test).unwatched[0].message.contains("is open"));
}

#[test]
fn a_pending_remap_waits_until_its_reset_would_interrupt_no_job() {
    for (platform, scope, waits) in
        [(Platform::Nvidia, "node", true), (Platform::Nvidia, "device", false), (Platform::Amd, "device", true)]
    {
        let mut test = host(platform, json!({"drain": {"scope": scope}}));
        inject(&mut test, 0, Injection::Held, 0);
        let gpu = inject(&mut test, 1, Injection::RemapPending, 2);
        assert_eq!(
            (causes(&test), open_events(&test)),
            (vec![HealthCause::RemapPending], usize::from(!waits)),
            "{platform:?}"
        );
        inject(&mut test, 0, Injection::Released, 2);
        assert_eq!(test.only_open_event().event.device, Some(gpu));
    }
}

#[test]
fn worn_memory_calls_for_a_new_card_and_a_lost_link_for_a_reset_on_both_vendors() {
    for platform in [Platform::Nvidia, Platform::Amd] {
        for (injection, waits_for) in
            [(Injection::RemapFails, Some(StateReason::NeedsReplacement)), (Injection::FabricLinkDown, None)]
        {
            let mut test = host(platform, json!({}));
            let gpu = inject(&mut test, 2, injection, 3);
            let event = &test.only_open_event().event;
            assert_eq!(
                (event.device, event.needs_event_approval.as_ref().map(|cause| cause.reason)),
                (Some(gpu), waits_for)
            );
        }
    }
}

#[test]
fn throttling_that_lasts_degrades_a_card_of_any_vendor() {
    for platform in [Platform::Intel, Platform::Nvidia, Platform::Amd] {
        let mut test = host(platform, json!({}));
        inject(&mut test, 2, Injection::Throttled, 1);
        assert_eq!(causes(&test), []);
        run_for(&mut test, MINUTE * 6);
        assert_eq!((causes(&test), open_events(&test)), (vec![HealthCause::Throttling], 0));
    }
}

#[test]
fn a_card_that_stays_hotter_than_its_siblings_is_the_odd_one_out() {
    let mut test = host(Platform::Nvidia, json!({"health": {"coreTemperatureThreshold": 110}}));
    let gpu = inject(&mut test, 5, Injection::Hot, 11);
    let degraded: Vec<_> =
        status(&test).devices.into_iter().filter(|device| device.health == Health::Degraded).collect();
    assert_eq!((causes(&test), degraded.len(), degraded[0].address), (vec![HealthCause::OddOneOut], 1, gpu));
}

#[test]
fn what_the_plan_expects_is_missed_on_a_host_that_never_had_it() {
    let good = json!({"accelerators": 8, "nvswitches": 4, "activePorts": 8, "linkWidth": 8, "linkSpeed": 16});
    let mut test = host(Platform::Nvidia, json!({"health": {"expect": good}}));
    run_for(&mut test, MINUTE * 3);
    assert_eq!(causes(&test), []);
    for (field, events, words) in [
        ("accelerators", 1, "8 of the 16 accelerators"),
        ("nvswitches", 1, "4 of the 8 NVSwitches"),
        ("activePorts", 1, "8 of the 16 active ports"),
        ("linkWidth", 8, "x8, and the plan expects x16"),
        ("linkSpeed", 8, "slower than the 32 GT/s"),
    ] {
        let mut test =
            host(Platform::Nvidia, json!({"health": {"expect": {field: good[field].as_u64().unwrap() * 2}}}));
        run_for(&mut test, MINUTE * 3);
        assert_eq!(open_events(&test), events, "{field}");
        assert!(test.node.events.open().all(|tracked| tracked.event.evidence[0].message.contains(words)), "{field}");
    }
}

#[test]
fn a_card_that_leaves_has_one_event_and_is_missed_once_that_is_dismissed() {
    let mut test = host(Platform::Intel, json!({"health": {"expect": {"accelerators": 8}}}));
    inject(&mut test, 2, Injection::Vanished, 3);
    dismiss(&mut test);
    run_for(&mut test, MINUTE * 3);
    assert_eq!(test.only_open_event().event.reason, MissingHardware);
}

#[test]
fn a_dismissed_fault_raises_nothing_until_it_has_cleared_and_come_back() {
    let faults =
        [Injection::PsuFails, Injection::PortDown, Injection::SmiHangs, Injection::XidReset, Injection::XidFallenOff];
    for fault in faults {
        let mut test =
            host(Platform::Nvidia, actions(json!({"power-supply": "quarantine", "port-down": "quarantine"})));
        inject(&mut test, 1, fault, 6);
        dismiss(&mut test);
        run_for(&mut test, MINUTE * 12);
        assert_eq!(open_events(&test), 0, "{fault:?}");
        if matches!(fault, Injection::PsuFails | Injection::PortDown) {
            inject(&mut test, 1, Injection::HostMended, 6);
            inject(&mut test, 1, fault, 6);
            assert_eq!(open_events(&test), 1, "{fault:?}");
        }
    }
}

#[test]
fn an_event_is_withdrawn_when_its_plan_goes_back_to_watching() {
    let mut test = host(Platform::Nvidia, actions(json!({"disk": "quarantine"})));
    inject(&mut test, 1, Injection::DiskWorn, 2);
    assert_eq!(open_events(&test), 1);
    set_plan(&mut test, json!({}));
    run_for(&mut test, MINUTE);
    assert_eq!((open_events(&test), causes(&test)), (0, vec![HealthCause::Disk]));
}

#[test]
fn a_reported_fault_does_not_close_by_itself_or_by_a_restart() {
    let mut test = host(Platform::Intel, json!({}));
    let gpu = test.gpu(1);
    FaultDetector::report_fault(&mut test.node, gpu, "wrong sums".into(), clock::now()).unwrap();
    run_for(&mut test, WELL_PERIOD * 2);
    test.node.devices.request_recheck(gpu);
    assert!(!Checks::new(true).is_pending(&test.node, gpu));
    assert_eq!(
        (test.only_open_event().event.reason, &test.only_open_event().event.needs_event_approval),
        (Reported, &None)
    );
}

#[test]
fn a_repair_is_proven_only_once_its_finding_is_gone() {
    let test = host(Platform::Nvidia, json!({}));
    let gpu = test.gpu(1);
    let device = &test.node.devices.get(gpu).unwrap().info;
    let prove = |cause| confirm_cured(&test.host, device, &[cause], &Policy::default(), test.node.devices.gpu_states());
    test.host.inject(gpu, Injection::EccUncorrected).unwrap();
    assert!(prove(HealthCause::UncorrectedEcc).unwrap_err().text().contains("uncorrected ECC"));
    assert_eq!(prove(HealthCause::Slowdown), Ok(()));
    test.host.change(|machine| machine.reset_nvidia_state(gpu));
    assert_eq!(prove(HealthCause::UncorrectedEcc), Ok(()));
    test.host.change(|machine| machine.tools.has_nvidia_smi = false);
    assert!(prove(HealthCause::UncorrectedEcc).is_err(), "silence is no proof");
    assert_eq!(prove(HealthCause::PcieErrors), Ok(()), "a missing tool is no fault");
}

#[test]
fn a_repair_waits_for_nvidia_smi_and_no_other_run_starts_meanwhile() {
    let mut test = host(Platform::Nvidia, json!({}));
    test.pass_time(MINUTE * 60);
    test.detector.sample_due(&test.node, false, clock::now());
    assert!(!test.detector.cancel_gpu_reading(test.node.clock()));
    test.detector.sample_due(&test.node, true, clock::now());
    test.detector.read_gpu_states(&mut test.node);
    assert!(!test.detector.state_reader.is_running() && test.detector.cancel_gpu_reading(test.node.clock()));
}

#[test]
fn a_gap_in_the_kernels_log_has_the_cards_read_at_once_and_a_second_gap_does_not() {
    let mut test = host(Platform::Nvidia, json!({}));
    let starts_after_a_flood = |test: &mut TestNode| {
        test.host.change(|machine| {
            for _ in 0..1000 {
                machine.log.push("filler".into());
            }
        });
        test.detector.catch_up(&mut test.node, clock::now());
        test.detector.sample_due(&test.node, true, clock::now());
        let sources = [SourceId::NvidiaSmi, SourceId::Card(test.gpu(0)), SourceId::Disks];
        let started = sources.map(|id| test.detector.samplers.running_since(id).is_some());
        run_for(test, Duration::from_millis(1));
        started
    };
    assert_eq!(starts_after_a_flood(&mut test), [true, true, false]);
    assert!(!starts_after_a_flood(&mut test)[0]);
}
