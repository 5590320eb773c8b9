//! Runs of kernel messages that mean more together than alone. `defib explain` and the agent must agree on each.

use std::{collections::BTreeSet, fs};

use defib_common::resources::{EventState, Health, StateReason};
use defib_tests::{Machine, Rehearsal, plan};
use serde_json::Value;

use crate::{ALWAYS, GPU, NONE, OTHER};

/// The root port above `GPU`.
const PORT: &str = "0000:00:02.0";

/// In a log, `{GPU}`, `{OTHER}` and `{PORT}` stand for those addresses, and `{XID}` for the start of an Xid of `GPU`.
/// A line break within a message is `\x0a`, as in `/dev/kmsg`.
fn lines(log: &str) -> Vec<String> {
    let log = log.replace("{XID}", "NVRM: Xid (PCI:0000:07:00):");
    let log = log.replace("{GPU}", GPU).replace("{OTHER}", OTHER).replace("{PORT}", PORT);
    log.lines().map(|line| line.trim().to_owned()).collect()
}

fn explain(host: &Rehearsal, file: &str) -> Vec<Value> {
    let output = host.try_run(&format!("defib explain -o json {file}"));
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{file}: {output:?}"))
}

fn explain_log(host: &Rehearsal, log: &str) -> Vec<Value> {
    fs::write(
        host.path("kern.log"),
        lines(log).iter().map(|line| format!("[ 9.5] {}\n", line.replace("\\x0a", "\n[ 9.5] "))).collect::<String>(),
    )
    .unwrap();
    explain(host, "kern.log")
}

/// Has the simulated kernel log these messages while the agent is stopped.
fn print_in_kernel(host: &Rehearsal, log: &str, change: impl FnOnce(&mut Value)) {
    host.crash();
    host.alter_hardware(|hardware| {
        let records = hardware["log"]["items"].as_array_mut().unwrap();
        for line in lines(log) {
            records.push(format!("3,{},1,-;{line}\n", records.len()).into());
        }
        change(hardware);
    });
    host.start("");
}

/// Checks that `explain` gives `GPU` this action, and that the agent raises an event for it exactly if that is graver
/// than `watch`. Returns the host and the finding.
#[track_caller]
fn assert_both_say(action: &str, log: &str) -> (Rehearsal, Value) {
    let host = Rehearsal::with("", &[]);
    let findings = explain_log(&host, log);
    let finding = findings.iter().find(|finding| finding["device"] == GPU);
    assert_eq!(finding.and_then(|finding| finding["action"].as_str()), Some(action), "{log}\n{findings:#?}");
    assert!(action != "watch" || log.contains("{OTHER}") || findings[0]["action"] == "watch", "{log}\n{findings:#?}");

    print_in_kernel(&host, log, |_| ());
    assert_eq!(host.events().iter().any(|event| event.device == GPU.parse().ok()), action != "watch", "{log}");
    (host, finding.unwrap().clone())
}

const AMD_WITHOUT_FIRMWARE: &str = "\
    amdgpu {GPU}: Direct firmware load for amdgpu/psp_13_0_6_sos.bin failed with error -2
    [drm:amdgpu_device_init [amdgpu]] *ERROR* early_init of IP block <psp> failed -19
    amdgpu {GPU}: amdgpu: Fatal error during GPU init
    amdgpu {GPU}: amdgpu: amdgpu: finishing device.";

const I915_WITHOUT_FIRMWARE: &str = "\
    i915 {GPU}: [drm] *ERROR* GT0: GuC firmware i915/dg2_guc_70.bin: fetch failed -ENOENT
    i915 {GPU}: [drm] *ERROR* GT0: GuC initialization failed -ENOENT
    i915 {GPU}: [drm] *ERROR* GT0: Enabling uc failed (-5)
    i915 {GPU}: [drm] *ERROR* GT0: Failed to initialize GPU, declaring it wedged!
    [drm] Initialized i915 1.6.0 for {GPU} on minor 1";

#[test]
fn a_start_that_fails_for_lack_of_a_firmware_file_of_memory_or_of_the_right_driver_blames_the_host() {
    for (cause, log) in [
        ("firmware file", AMD_WITHOUT_FIRMWARE),
        ("firmware file", I915_WITHOUT_FIRMWARE),
        (
            "firmware file",
            "xe {GPU}: [drm] *ERROR* GT0: GuC init failed with -ENOENT
             xe {GPU}: probe with driver xe failed with error -2",
        ),
        ("firmware file", "NVRM: GPU {GPU}: RmInitAdapter failed! (0x61:0x56:1594)"),
        (
            "firmware file",
            "NVRM: _kgspFwContainerVerifyVersion: GSP firmware image version mismatch: got version 1, expected version 2
             NVRM: RmInitAdapter: Cannot initialize GSP firmware RM
             NVRM: GPU {GPU}: RmInitAdapter failed! (0x62:0x25:1860)",
        ),
        (
            "memory",
            "amdgpu {GPU}: amdgpu: Fatal error during GPU init
             amdgpu {GPU}: amdgpu: amdgpu: finishing device.
             amdgpu: probe of {GPU} failed with error -12",
        ),
        (
            "memory",
            "[drm:amdgpu_device_init [amdgpu]] *ERROR* sw_init of IP block <gmc_v9_0> failed -12
             amdgpu {GPU}: amdgpu: Fatal error during GPU init",
        ),
        (
            "support",
            "NVRM: The NVIDIA GPU {GPU} (PCI ID: 10de:2901)\\x0aNVRM: installed in this system requires use of the NVIDIA open kernel modules.
             NVRM: GPU {GPU}: RmInitAdapter failed! (0x22:0x56:884)",
        ),
        ("memory", "i915: probe of {GPU} failed with error -12"),
        ("memory", "NVRM: GPU {GPU}: RmInitAdapter failed! (0x25:0x51:1417)"),
        (
            "memory",
            "nvidia-smi: page allocation failure: order:4, mode:0x40cc0(GFP_KERNEL)
             NVRM: GPU {GPU}: RmInitAdapter failed! (0x24:0x40:1417)",
        ),
    ] {
        let (host, finding) = assert_both_say("watch", log);
        assert!(finding["advice"].as_str().unwrap().contains(cause), "{log}\n{finding:#}");
        let device = host.device(GPU);
        assert!(device.health == Health::Degraded && device.health_message.unwrap().contains(cause), "{log}");
    }
}

#[test]
fn what_the_host_lacks_excuses_no_failure_of_the_cards_own() {
    for log in [
        // The file is optional, and the GPU then times out.
        "amdgpu {GPU}: Direct firmware load for amdgpu/psp_13_0_6_cap.bin failed with error -2
         [drm:amdgpu_device_fw_loading [amdgpu]] *ERROR* hw_init of IP block <psp> failed -62
         amdgpu {GPU}: amdgpu: Fatal error during GPU init
         amdgpu {GPU}: probe with driver amdgpu failed with error -62",
        "amdgpu {OTHER}: Direct firmware load for amdgpu/psp_13_0_6_sos.bin failed with error -2
         amdgpu {GPU}: amdgpu: Fatal error during GPU init
         amdgpu: probe of {OTHER} failed with error -2",
        "i915 {GPU}: Direct firmware load for i915/dg2_dmc_ver2_08.bin failed with error -2
         i915 {GPU}: [drm] *ERROR* GT0: Failed to initialize GPU, declaring it wedged!",
        "i915 {GPU}: Direct firmware load for i915/dg2_guc_70.bin failed with error -2
         i915 {GPU}: [drm] *ERROR* GT0: GuC initialization failed -ETIMEDOUT
         i915 {GPU}: [drm] *ERROR* GT0: Failed to initialize GPU, declaring it wedged!",
        "nvidia {GPU}: Direct firmware load for nvidia/570.86.15/gsp_log_ga10x.bin failed with error -2
         NVRM: GPU {GPU}: RmInitAdapter failed! (0x62:0x65:1860)",
        "NVRM: nvCheckOkFailedNoLog: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051) returned from x
         NVRM: _kgspBootGspRm: (the GPU is likely in a bad state and may need to be reset)
         NVRM: GPU {GPU}: RmInitAdapter failed! (0x62:0x40:1860)",
    ] {
        assert_both_say("reset", log);
    }
}

#[test]
fn a_card_that_a_bad_image_leaves_without_a_driver_is_not_repaired_even_under_a_standing_approval() {
    let host = Rehearsal::with(ALWAYS, &[("quarantine", "")]);
    print_in_kernel(&host, AMD_WITHOUT_FIRMWARE, |hardware| {
        hardware["boot_id"] = "another".into();
        hardware["functions"][GPU]["driver"] = Value::Null;
    });
    assert_eq!((host.events(), host.hooks_run().as_str()), (vec![], ""));
    assert_eq!((host.device(GPU).health, host.resets()), (Health::Degraded, vec![]));

    let findings = explain_log(&host, AMD_WITHOUT_FIRMWARE);
    assert!(findings.len() == 1 && findings[0]["notes"][0].to_string().contains("psp_13_0_6_sos.bin"), "{findings:#?}");
}

#[test]
fn a_repair_after_which_the_host_cannot_start_the_card_is_no_success() {
    let host = Rehearsal::with(ALWAYS, &[("validate", "if test -e wait; then exit 75; fi")]);
    host.run(&format!("touch wait; defib inject {GPU} wedged"));
    host.await_success("grep validate hooks.log");
    print_in_kernel(&host, I915_WITHOUT_FIRMWARE, |_| ());
    host.run("rm wait");
    let event = host.await_event(GPU, |event| event.running_attempt().is_none());
    assert_eq!(event.state, EventState::Failed, "{event:#?}");
}

#[test]
fn a_missing_file_is_the_hosts_finding_until_a_start_fails_and_none_if_the_driver_does_without() {
    let host = Rehearsal::default();
    let missing = "amdgpu {GPU}: Direct firmware load for amdgpu/psp_13_0_6_cap.bin failed with error -2";
    explain_log(&host, missing);
    host.refuses("defib explain kern.log", 0, "watch: the host");
    let started = format!("{missing}\n[drm] Initialized amdgpu 3.57.0 for {GPU} on minor 1");
    assert_eq!(explain_log(&host, &started), NONE);
}

#[test]
fn the_kernels_failure_to_recover_is_a_fault_unless_the_pcie_error_was_not_fatal() {
    let unrecovered = "xe {GPU}: AER: can't recover (no error_detected callback)";
    let failed = "pcieport {PORT}: AER: device recovery failed";
    let non_fatal = "pcieport {PORT}: AER: Uncorrectable (Non-Fatal) error message received from {GPU}
                     xe {GPU}: PCIe Bus Error: severity=Uncorrectable (Non-Fatal), type=Transaction Layer";
    let fatal = "pcieport {PORT}: AER: Uncorrected (Fatal) error received: {PORT}";
    let from_firmware = "{3}[Hardware Error]:  Error 0, type: recoverable\n{3}[Hardware Error]:   device_id: {GPU}";
    let contained = "pcieport {PORT}: DPC: containment event, status:0x1f01 source:0x0000";
    let link_reset = "pcieport {PORT}: AER: Root Port link has been reset (0)";
    let peer_fatal = "xe {OTHER}: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible";
    for (action, log) in [
        ("watch", &[non_fatal, unrecovered, failed][..]),
        ("watch", &[from_firmware, unrecovered, failed]),
        ("watch", &[non_fatal, peer_fatal, unrecovered, failed]),
        ("reset", &[unrecovered, failed]),
        ("reset", &[non_fatal, unrecovered, failed, fatal, unrecovered, link_reset, failed]),
        ("reset", &[non_fatal, unrecovered, failed, contained, unrecovered, failed]),
    ] {
        assert_both_say(action, &log.join("\n"));
    }

    // The probe has the last word.
    let host = Rehearsal::with("", &[]);
    let log = [non_fatal, unrecovered, failed].join("\n");
    print_in_kernel(&host, &log, |hardware| hardware["functions"][GPU]["unconfigured"] = true.into());
    assert_eq!(host.device(GPU).health, Health::Faulty);
}

#[test]
fn a_firmware_first_record_is_one_finding_for_its_device() {
    let (host, _) = assert_both_say(
        "watch",
        "{4}[Hardware Error]: Hardware error from APEI Generic Hardware Error Source: 3
         {4}[Hardware Error]: event severity: recoverable
         {4}[Hardware Error]:   section_type: PCIe error
         {4}[Hardware Error]:   device_id: {GPU}
         {4}[Hardware Error]:   vendor_id: 0x10de, device_id: 0x2330",
    );
    let findings = explain(&host, "kern.log");
    assert!(findings.len() == 1 && findings[0]["notes"][0].to_string().contains("recoverable"), "{findings:#?}");
    assert!(host.inject(GPU, "wedged").evidence[0].message.contains("device_id"));
}

#[test]
fn a_gpu_without_spare_rows_must_be_replaced_and_a_lost_adapter_reset() {
    let (host, _) = assert_both_say("replace", "{XID} 64, Row Remapper Error: (0x10) - Row Remapping table is full");
    host.await_reason(GPU, StateReason::NeedsReplacement);
    assert_both_say("reset", "{XID} 64, Row Remapper Error: (0x10) - Internal InfoROM error");

    let lost = "mlx5_core {GPU}: poll_health:803:(pid 0): Fatal error 1 detected";
    assert_both_say("reset", lost);
    let recovered = format!(
        "{lost}
         mlx5_core {GPU}: firmware version: 28.41.1000
         mlx5_core {GPU}: health recovery succeeded"
    );
    assert_both_say("watch", &recovered);
}

#[test]
fn messages_of_nvidias_driver_that_name_no_gpu_are_not_passed_over() {
    let host = Rehearsal::default();
    let fault = "NVRM: GPU2 knvlinkDiscoverPostRxDetLinks_GH100: Getting peer0's postRxDetLinkMask failed!";
    let log = format!("{fault}\nNVRM: kbusFlush_GH100: the bus is out of step");
    assert_eq!(explain_log(&host, &log)[0]["action"], "reboot");
    host.refuses("defib explain kern.log", 1, "unnamed  NVRM: kbusFlush");
    // After an Xid, the GPU that it names is the one to repair.
    let findings = explain_log(&host, &format!("{{XID}} 119, Timeout waiting for RPC from GSP!\n{fault}"));
    assert_eq!((&findings[0]["device"], &findings[0]["action"]), (&GPU.into(), &"reset".into()));

    host.write("config/plan.yaml", &plan(""));
    host.start("--simulate=nvidia");
    print_in_kernel(&host, &log, |_| ());
    host.await_success("grep 'finds no GPU at fault.*postRxDetLinkMask' agent.log");
    host.refuses("defib status", 0, "NVRM: kbusFlush_GH100: the bus is out of step");
}

/// The incidents are from the field, and labelled by a model.
#[test]
#[ignore = "needs DEFIB_SHARED; `make test` runs it when that is set"]
fn every_field_incident_gets_its_action_and_devices() {
    let folder = std::env::var("DEFIB_SHARED").unwrap() + "/data/incidents";
    let (shell, table) = (Rehearsal::default(), fs::read_to_string(format!("{folder}/expected.tsv")).unwrap());
    let mut wrong = Vec::new();
    for row in table.lines().skip(1) {
        let [file, actions, devices, _] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let findings = explain(&shell, &format!("{folder}/{file}"));
        let action = findings.first().map_or("none", |gravest| gravest["action"].as_str().unwrap());
        let gravest = findings.iter().filter(|finding| finding["action"] == action);
        let blamed: BTreeSet<_> = gravest.filter_map(|finding| finding["device"].as_str()).collect();
        let expected: BTreeSet<_> = devices.split(',').filter(|&device| device != "-").collect();
        if !actions.split('|').any(|allowed| allowed == action) || blamed != expected {
            wrong.push(format!("{file}: {action} for {blamed:?}, and not {actions} for {devices}"));
        }
    }
    assert!(table.lines().count() > 1 && wrong.is_empty(), "{wrong:#?}");
}
