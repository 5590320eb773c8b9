//! The files of a bundle for a card's vendor. It names no person, and no node but the one that the card is in.

use std::path::Path;

use defib_common::{
    resources::{Device, HistoryRecord, RecordKind, TestOutcome},
    text::printable,
};
use defib_signatures::nvidia_smi::Report;

use super::csv;

const NVIDIA: u16 = 0x10de;
const BEFORE_RESET: &str = "before-reset/captured.txt";

/// `marked` is the record of the return, and `all` may hold other cards' records too.
pub fn files(marked: &HistoryRecord, device: &Device, all: &[HistoryRecord]) -> Vec<(String, String)> {
    let history = history_of(marked, all);
    let mut files = vec![
        ("README.txt".into(), cover_note(marked, device, &history)),
        ("history.csv".into(), csv::records(&history)),
    ];
    // The names come from the node, and must not lead out of the bundle.
    let is_plain =
        |name: &str| Path::new(name).components().all(|part| matches!(part, std::path::Component::Normal(_)));
    files.extend(marked.evidence.clone().into_iter().filter(|(name, _)| is_plain(name)));
    files
}

/// The card's records, without the free text that may name a person, a job or another node.
fn history_of(marked: &HistoryRecord, all: &[HistoryRecord]) -> Vec<HistoryRecord> {
    let is_of_card = |record: &&HistoryRecord| match marked.card_key() {
        Some(serial) => record.card_key() == Some(serial),
        None => record.node_name == marked.node_name && record.device == marked.device,
    };
    let mut history: Vec<_> = all.iter().filter(is_of_card).cloned().collect();
    history.sort_by_key(|record| record.finished_at);
    // With no serial number, what came before the last replacement was another card's.
    if marked.card_key().is_none() {
        history.drain(..history.iter().rposition(|record| record.outcome == "replaced").map_or(0, |last| last + 1));
    }
    let mut other_nodes = Vec::new();
    for record in &mut history {
        if record.node_name != marked.node_name {
            if !other_nodes.contains(&record.node_name) {
                other_nodes.push(record.node_name.clone());
            }
            let number = other_nodes.iter().take_while(|name| **name != record.node_name).count() + 1;
            record.node_name = format!("(other host {number})");
        }
        record.users.clear();
        if record.kind != RecordKind::Return {
            record.detail = None;
        }
        // A test's message may quote the process that had the card, or a kernel line that names one.
        if let Some(test) = &mut record.test
            && (test.outcome == TestOutcome::CouldNotTest || test.message.contains("fault during"))
        {
            test.message = "(left out)".into();
        }
    }
    history
}

/// Says which of the vendor's published criteria for a return the card meets.
pub fn verdict(marked: &HistoryRecord, device: &Device) -> String {
    if device.ids.vendor_id.0 != NVIDIA || !device.testable {
        return "The card meets no published criterion that defib knows: it has only those for NVIDIA's GPUs.".into();
    }
    let reports = marked.evidence.iter().filter(|(name, _)| name.ends_with("nvidia-smi.txt"));
    let reports = reports.flat_map(|(_, text)| Report::of(text).gpus).filter(|report| report.address == device.address);
    // Either capture may show a criterion, and one that has failed shows nothing.
    let criteria = reports
        .map(|report| report.return_criteria())
        .reduce(|earlier, later| std::array::from_fn(|index| (earlier[index].0, earlier[index].1.max(later[index].1))));
    let Some(criteria) = criteria else {
        return "nvidia-smi gave no report of the card, so it is not known whether it meets NVIDIA's published criteria.".into();
    };
    let with =
        |state| criteria.iter().filter(|(_, is_met)| *is_met == state).map(|(words, _)| *words).collect::<Vec<_>>();
    match (&with(Some(true))[..], &with(None)[..]) {
        ([], []) => "The card meets none of NVIDIA's published criteria for a return.".into(),
        ([], unknown) => format!(
            "The card meets none of NVIDIA's published criteria that nvidia-smi shows. It does not show whether {}.",
            unknown.join(", or whether ")
        ),
        (met, _) => format!(
            "The card meets NVIDIA's published criteria for a return: {}. NVIDIA's Field Diagnostic must confirm that.",
            met.join(", and ")
        ),
    }
}

fn cover_note(marked: &HistoryRecord, device: &Device, history: &[HistoryRecord]) -> String {
    let card = marked.card.clone().unwrap_or_default();
    let ids = device.ids;
    let firmware = device.firmware.iter().map(|(part, version)| format!("{part} {version}"));
    let faults = history.iter().filter(|record| record.is_fault()).count();
    let facts = [
        ("Ticket", marked.detail.clone()),
        ("Date", Some(format!("{:.0}", marked.started_at))),
        ("Model", Some(device.model.clone())),
        (
            "PCI ids",
            Some(format!("{}:{}, subsystem {}:{}", ids.vendor_id, ids.device_id, ids.sub_vendor_id, ids.sub_device_id)),
        ),
        ("Board serial", card.board_serial),
        ("PCIe serial", card.serial),
        ("UUID", card.uuid),
        ("Firmware", firmware.reduce(|list, next| format!("{list}, {next}"))),
        (
            "Driver",
            device
                .driver
                .as_ref()
                .map(|name| format!("{name} {}", device.driver_version.as_deref().unwrap_or_default())),
        ),
        ("Host", Some(format!("{}, at {}", marked.node_name, device.address))),
        ("Earlier faults", Some(faults.to_string())),
    ];
    let mut note = String::new();
    for (name, value) in facts {
        note += &format!("{:16}{}\n", format!("{name}:"), printable(value.as_deref().unwrap_or("unknown"), 400));
    }
    let before_reset = match marked.evidence.get(BEFORE_RESET) {
        Some(when) => format!(
            "The kernel's lines, the PCIe state and the tool's report, before the first reset: {}",
            printable(when, 200)
        ),
        None => "Absent: defib has captured nothing before a reset of this card on this host.".into(),
    };
    format!(
        "{note}\n{}\n\n\
         event.log       What was seen and tried under the card's present fault.\n\
         history.csv     The card's earlier faults, repairs and tests, on every host that has had it.\n\
         before-reset/   {before_reset}\n\
         at-return/      The kernel's lines, the PCIe state and the tool's report, on the date above.\n\n\
         The names of people, processes and other hosts are left out.\n",
        verdict(marked, device)
    )
}
