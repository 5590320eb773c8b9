use defib_common::resources::HealthCause as Cause;
use proptest::prelude::*;

use super::*;

const HEALTHY: &str = "
Attached GPUs                 : 1
GPU 00000000:2A:00.0
    Persistence Mode          : Enabled
    Serial Number             : 0
    GPU Recovery Action       : None
    Performance State         : P0
    Clocks Throttle Reasons
        HW Slowdown           : Not Active
            HW Power Brake Slowdown : Not Active
        SW Thermal Slowdown   : Not Active
    ECC Errors
        Volatile
            DRAM Uncorrectable : 0
        Aggregate
            DRAM Uncorrectable : 7
            SRAM Threshold Exceeded : No
        Channel Repair Pending : No
    Retired Pages
        Single Bit ECC        : 40
        Double Bit ECC        : 22
    Remapped Rows
        Uncorrectable Error   : 7
        Pending               : No
        Remapping Failure Occurred : No
    Temperature
        GPU Current Temp      : 61 C
        GPU T.Limit Temp      : 26 C
    Fabric
        State                 : Completed
        Status                : Success
    Processes                 : None
";

fn read(text: &str) -> Report {
    let mut reader = ReportReader::default();
    (1..).zip(text.lines()).for_each(|(number, line)| reader.push(number, line));
    reader.finish()
}

fn problems(text: &str) -> Vec<Cause> {
    let verdicts = read(text).gpus.iter().flat_map(GpuReport::verdicts).collect::<Vec<_>>();
    verdicts.into_iter().filter(|verdict| verdict.problem.is_some()).map(|verdict| verdict.key.cause).collect()
}

/// The healthy report, with a new value in the first line that has this label.
fn with(label: &str, value: &str) -> String {
    let line = HEALTHY.lines().find(|line| line.trim_start().starts_with(label)).unwrap();
    HEALTHY.replacen(line, &format!("{}: {value}", line.split_once(':').unwrap().0), 1)
}

#[test]
fn each_field_gives_its_cause_and_a_lifetime_count_gives_none() {
    assert_eq!(problems(HEALTHY), []);
    for (label, value, cause) in [
        ("GPU Recovery Action", "Drain and Reset", Cause::ResetRequired),
        ("Performance State", "GPU requires reset", Cause::ResetRequired),
        ("GPU Recovery Action", "Reboot", Cause::RebootRequired),
        ("Channel Repair", "Yes", Cause::RebootRequired),
        ("DRAM Uncorrectable", "1", Cause::UncorrectedEcc),
        ("Pending", "Yes", Cause::RemapPending),
        ("Remapping Failure", "Yes", Cause::MemoryWorn),
        ("Uncorrectable Error", "512", Cause::MemoryWorn),
        ("Double Bit ECC", "23", Cause::MemoryWorn),
        ("SRAM Threshold", "Yes", Cause::MemoryWorn),
        ("HW Power Brake", "Active", Cause::Slowdown),
        ("SW Thermal", "Active", Cause::Throttling),
        ("State", "In Progress", Cause::FabricState),
        ("Status", "Insufficient Resources", Cause::FabricState),
    ] {
        let report = with(label, value);
        assert_eq!(problems(&report), [cause], "{label}");
        let evidence = read(&report).gpus[0].evidence(cause);
        assert!(evidence.iter().any(|(_, line)| line.starts_with(label) && line.ends_with(value)), "{evidence:?}");
    }
    let gpu = &read(HEALTHY).gpus[0];
    assert_eq!((gpu.is_whole, gpu.is_idle(), gpu.board_serial()), (true, true, None));
    assert_eq!(gpu.reading().sensors.unwrap()[0].critical, Some(87));
}

#[test]
fn a_gpu_that_nvidia_smi_has_only_just_started_is_not_blamed_for_its_fabric() {
    assert_eq!(problems(&with("State", "In Progress").replace("Enabled", "Disabled")), []);
}

#[test]
fn an_error_or_a_word_of_a_newer_driver_is_no_verdict() {
    for value in ["N/A", "Unknown Error", "Insufficient Permissions", "Defragment", ""] {
        let report: String = HEALTHY
            .lines()
            .map(|line| line.split_once(": ").map_or(format!("{line}\n"), |(label, _)| format!("{label}: {value}\n")))
            .collect();
        assert_eq!(read(&report).gpus[0].verdicts(), [], "{value}");
    }
}

#[test]
fn xml_is_read_on_many_lines_or_one_and_other_text_may_surround_a_report() {
    let xml = "<?xml version=\"1.0\" ?>\n<nvidia_smi_log>\n\t<gpu id=\"00000000:2A:00.0\">\n\t\t<mig_devices>\n\t\t\tNone\n\
               \t\t</mig_devices>\n\t\t<remapped_rows>\n\t\t\t<remapped_row_failure>Yes</remapped_row_failure>\n\
               \t\t</remapped_rows>\n\t</gpu>\n</nvidia_smi_log>";
    for text in [xml.to_owned(), xml.replace(['\n', '\t'], "")] {
        assert_eq!(problems(&format!("before\n{text}\nafter")), [Cause::MemoryWorn]);
        assert!(read(&text).gpus[0].is_whole);
    }
    assert_eq!(problems(&format!("{HEALTHY}\n____\n    Remapped Rows\n        Pending : Yes\n")), []);
}

#[test]
fn a_lost_gpu_is_named_in_each_releases_words() {
    let address = "3b:00.0".parse().ok();
    for (name, expected) in
        [("0000:3B:00.0", address), (" 0000:3B:00.0", address), ("2: 0000:3B:00.0", address), ("2", None)]
    {
        let line = format!("Unable to determine the device handle for GPU{name}: Unknown Error");
        assert_eq!(Report::of(&line).lost, [(1, line.clone(), expected)]);
    }
}

#[test]
fn links_and_their_errors_go_by_uuid() {
    let heading = |name| format!("GPU 0: NVIDIA H100 (UUID: GPU-{name})\n");
    let status = heading("a") + "\t Link 0: 26.562 GB/s\n\t Link 1: <inactive>\n\t Link 2: 26.5";
    assert_eq!(links_up(&status), [("GPU-a", [(0, true), (1, false)].into())].into());
    let errors = heading("a")
        + "\t Link 0: Replay Errors: 2\n\t Link 1: Recovery Errors: 1\n\t Link 1: CRC Errors: 9\n"
        + &heading("b")
        + "\t Link 0: Tx packets: 99\n\t Link 0: Total link recovery events: 4\n\t Link 0: FEC Errors - 0: 7\n";
    let expected =
        [("GPU-a", LinkErrors { retries: 3, crc_errors: 9 }), ("GPU-b", LinkErrors { retries: 4, crc_errors: 0 })];
    assert_eq!(link_errors(&errors), expected.into());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_healthy_report_that_is_cut_anywhere_has_no_problem(length in 0..HEALTHY.len()) {
        prop_assert_eq!(problems(&HEALTHY[..length]), []);
    }

    #[test]
    fn any_lines_may_follow_a_gpus_heading(lines in "(( |\t){0,9}(<gpu id=\"2a:00.0\">|</?[a-z]{1,2}>|GPU 2a:00.0|Temperature|GPU Current Temp : -?[0-9]{1,20}|GPU T.Limit Temp : -?[0-9]{1,20}|é)\n?){0,40}") {
        for gpu in read(&lines).gpus {
            prop_assert_eq!(gpu.verdicts(), []);
            prop_assert!(gpu.reading().sensors.unwrap().iter().all(|sensor| sensor.degrees < 200));
        }
    }
}
