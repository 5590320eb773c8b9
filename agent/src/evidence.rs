//! What a vendor asks to see of a faulty card: the kernel's lines, its PCIe state and the report of the vendor's tool.
//! A reset clears the counters among those, so they are captured before the first one, and kept in the state folder.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use defib_common::{
    PciAddress, clock,
    resources::{CardIdentity, EventId},
    text::printable,
};
use defib_signatures::Record;
use jiff::Timestamp;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{
    host::{Host, Reading, attribute},
    pci::{self, DeviceInfo},
};

/// The repair waits for each tool, and a tool may hang on a faulty card.
const TOOL_LIMIT: Duration = Duration::from_secs(20);
/// A capture goes into the card's history in a cluster, so each of its files is cut to this many bytes.
const MAX_FILE_BYTES: usize = 24 << 10;
/// How many of the card's latest kernel lines are kept.
const KERNEL_LINES: usize = 100;
/// The kernel's log holds fewer records than this, unless more keep coming as fast as they are read.
const MAX_RECORDS_READ: usize = 1_000_000;
const PCIE_FILES: [&str; 7] = [
    "current_link_speed",
    "current_link_width",
    "max_link_speed",
    "max_link_width",
    "aer_dev_correctable",
    "aer_dev_nonfatal",
    "aer_dev_fatal",
];

#[derive(Serialize, Deserialize)]
pub struct Capture {
    pub event_id: EventId,
    pub card: CardIdentity,
    pub time: Timestamp,
    /// The text of each file, by its name.
    pub files: BTreeMap<String, String>,
}

impl Capture {
    /// This may block for as long as the vendor's tools do.
    pub fn take(host: &dyn Host, device: &DeviceInfo, card: CardIdentity, event_id: EventId) -> Self {
        let time = clock::now();
        let kernel_lines = kernel_lines(host, device).unwrap_or_else(|error| format!("cannot be read: {error}\n"));
        let mut files = vec![("kernel.log", kernel_lines), ("pcie.txt", pcie_state(host, device))];
        files.extend(vendor_reports(host, device));
        let file = |(name, text): (&str, String)| {
            let mut text = without_processes(&text);
            text.truncate(text.floor_char_boundary(MAX_FILE_BYTES));
            (name.to_owned(), text)
        };
        Self { event_id, card, time, files: files.into_iter().map(file).collect() }
    }

    fn path(folder: &Path, address: PciAddress) -> PathBuf {
        folder.join(format!("{address}.json"))
    }

    /// Replaces the last capture at this address.
    pub fn save(&self, folder: &Path, address: PciAddress) -> io::Result<()> {
        let path = Self::path(folder, address);
        let draft = path.with_extension("new");
        fs::create_dir_all(folder)?;
        fs::write(&draft, serde_json::to_vec(self)?)?;
        // The repair may be a power cycle.
        fs::File::open(&draft)?.sync_data()?;
        fs::rename(draft, path)?;
        fs::File::open(folder)?.sync_all()
    }

    /// The last capture at this address, if it is of this card.
    pub fn load(folder: &Path, address: PciAddress, card: &CardIdentity) -> Option<Self> {
        let capture: Self = serde_json::from_slice(&fs::read(Self::path(folder, address)).ok()?).ok()?;
        if capture.card.differs_from(card) { None } else { Some(capture) }
    }
}

/// The text without the names of processes, which may give a person away.
pub fn without_processes(text: &str) -> String {
    // As NVIDIA's driver, amdgpu, xe, i915 and nvidia-smi's list of processes write them.
    const PATTERN: &str =
        r"(?im)(\bname=)[^,\n]*|(\b(?:process|thread|comm):? )\S+( pid)|( in )\S+( \[\d+\])|^( {8,}Name +: ).*";
    static NAMES: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(PATTERN).ok());
    NAMES.as_ref().map(|names| names.replace_all(text, "$1$2$4$6(left out)$3$5").into_owned()).unwrap_or_default()
}

fn kernel_lines(host: &dyn Host, device: &DeviceInfo) -> io::Result<String> {
    // NVIDIA's driver leaves the function out of an address.
    let names: Vec<_> =
        device.card.bridges().map(|bridge| bridge.to_string()).chain([device.address().device()]).collect();
    let mut log = host.kernel_log(None)?;
    let mut lines = Vec::new();
    for _ in 0..MAX_RECORDS_READ {
        let record = match log.next()? {
            Reading::Message(raw) => Record::parse(&raw).filter(|record| record.from_kernel),
            Reading::Overrun => None,
            Reading::Empty => break,
        };
        let Some(record) = record else { continue };
        let text = String::from_utf8_lossy(&record.text);
        if names.iter().any(|name| text.contains(name)) {
            lines.push(format!("[{:.6}] {}\n", record.time.unwrap_or_default().as_secs_f64(), printable(&text, 220)));
        }
    }
    Ok(lines[lines.len().saturating_sub(KERNEL_LINES)..].concat())
}

/// The card's link and error counters, and those of the bridges above it. Of config space only the header is read,
/// since a read of a vendor's own registers can have effects.
fn pcie_state(host: &dyn Host, device: &DeviceInfo) -> String {
    let mut text = String::new();
    for address in [device.address()].into_iter().chain(device.card.bridges()) {
        let word = |index: u16| host.read_config(address, index * 4).map_or("?".into(), |word| format!("{word:08x}"));
        text += &format!("{address}\n  config header: {}\n", (0..16).map(word).collect::<Vec<_>>().join(" "));
        for name in PCIE_FILES {
            if let Ok(value) = host.read(&attribute(address, name)) {
                text += &format!("  {name}: {}\n", value.replace('\n', ", "));
            }
        }
    }
    text
}

/// The name and the text of each report of the vendor's tool on this one card.
fn vendor_reports(host: &dyn Host, device: &DeviceInfo) -> Vec<(&'static str, String)> {
    let address = device.address().to_string();
    let commands: &[(&str, &str, &[&str])] = match device.function.ids.vendor_id.0 {
        _ if !device.function.is_testable() => &[],
        0x10de => &[("nvidia-smi.txt", "nvidia-smi", &["-q", "-i"])],
        0x1002 => &[
            ("amd-smi-static.txt", "amd-smi", &["static", "-g"]),
            ("amd-smi-metric.txt", "amd-smi", &["metric", "-g"]),
            ("amd-smi-bad-pages.txt", "amd-smi", &["bad-pages", "-g"]),
        ],
        _ => &[
            ("xpu-smi-discovery.json", "xpu-smi", &["discovery", "-j", "-d"]),
            ("xpu-smi-health.json", "xpu-smi", &["health", "-j", "-d"]),
        ],
    };
    // A tool is likeliest to hang on a card that is off the bus, and has nothing to say of it.
    let is_on_bus = pci::answers(host, device.address()).unwrap_or(false);
    let report = |&(name, program, arguments): &(&'static str, &str, &[&str])| {
        if !is_on_bus {
            return (name, format!("{program} was not run: the card does not answer on the bus\n"));
        }
        match host.ask_tool(program, &[arguments, &[&address]].concat(), TOOL_LIMIT) {
            Ok(exit) => (name, exit.output),
            Err(error) => (name, format!("{program} gave no report: {error}\n")),
        }
    };
    commands.iter().map(report).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_of_processes_are_left_out_and_the_rest_stays() {
        for line in [
            "NVRM: Xid (PCI:0000:07:00): 31, pid=7, name=SECRET run, Ch 00000008",
            "amdgpu 0000:05:00.0: amdgpu:  in process SECRET pid 7 thread SECRET pid 8",
            "amdgpu 0000:05:00.0: amdgpu: Process information: process SECRET pid 7",
            "xe 0000:03:00.0: [drm] Timedout job: seqno=1, flags=0x0 in SECRET [7]",
            "    Processes\n        Process ID : 7\n            Name     : /home/SECRET/python",
        ] {
            assert_eq!(
                without_processes(line),
                line.replace("SECRET run", "SECRET")
                    .replace("/home/SECRET/python", "SECRET")
                    .replace("SECRET", "(left out)")
            );
        }
        let kept = "    Product Name    : NVIDIA H100";
        assert_eq!(without_processes(kept), kept);
    }
}
