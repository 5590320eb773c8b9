//! What a saved log says: each message is judged by the agent's signatures, then weighed with those around it.

mod advice;
mod host;
mod nvidia_smi;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, collections::BTreeMap, path::Path};

use defib_common::PciAddress;
use defib_signatures::{
    Action, Line, Meaning, Signatures,
    nvidia_smi::{Report, ReportReader},
};
use serde::Serialize;

use self::host::{Host, KnownMessage};
use crate::{
    failure::warn,
    log::{self, Message, Origin, Unread},
};

/// The most devices tracked in one log. Beyond this only devices with a fault are added, up to as many again.
const MOST_FINDINGS: usize = 20_000;

/// What a log shows about one device, and what to do about it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub device: Option<PciAddress>,
    pub action: Action,
    pub reason: String,
    pub signature: String,
    /// The kernel's words, or nvidia-smi's.
    pub message: String,
    pub lines: Vec<u64>,
    /// How many messages are folded into this finding.
    pub count: u64,
    pub notes: Vec<String>,
    pub advice: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quoted_from: Option<String>,
    /// The host lacks a firmware file, memory or the right driver, and no card is at fault.
    #[serde(skip)]
    pub blames_host: bool,
}

impl Finding {
    pub fn needs_action(&self) -> bool {
        needs_repair(self.action)
    }
}

fn needs_repair(action: Action) -> bool {
    match action {
        Action::Watch => false,
        Action::Inspect | Action::Reset | Action::Reflash | Action::Reboot | Action::Replace => true,
    }
}

/// The findings of one log.
pub struct Diagnosis {
    pub name: String,
    pub findings: Vec<Finding>,
    pub kernel_messages: u64,
    /// How many GPUs' sections of nvidia-smi reports were read whole.
    pub gpu_reports: usize,
}

/// The findings of all the logs under one path.
#[derive(Default)]
pub struct Diagnoses {
    pub logs: Vec<Diagnosis>,
    pub unread: Vec<Unread>,
}

/// Diagnoses every log under `path`. `on_unknown` is given each driver's message that no signature knows, with its
/// log's name and its device if it names one.
pub fn diagnose(
    path: &Path,
    signatures: &Signatures,
    mut on_unknown: impl FnMut(&str, Option<PciAddress>, &str) + Send,
) -> Diagnoses {
    let mut logs = Vec::new();
    let mut has_text = false;
    let unread = log::each_log(path, &mut |name, input| {
        let mut tally = Tally::default();
        let mut reports = ReportReader::default();
        let on_line = |number, line: &str| reports.push(number, line);
        let outcome = log::read_messages(name, input, on_line, |message| {
            tally.add_message(message, signatures, |device, text| on_unknown(name, device, text));
        });
        logs.push(tally.into_diagnosis(name, &reports.finish()));
        outcome.map(|found_text| has_text |= found_text)
    });
    if unread.is_empty()
        && logs.iter().all(|log| log.kernel_messages == 0 && log.gpu_reports == 0 && log.findings.is_empty())
    {
        let lack = "has no line that looks like the kernel's; save `dmesg` or `journalctl -k`";
        warn(&format!("{} {}", log::name(path), if has_text { lack } else { "is empty" }));
    }
    Diagnoses { logs, unread }
}

fn joined(parts: &[(u64, String)]) -> Cow<'_, str> {
    match parts {
        [(_, text)] => text.into(),
        _ => parts.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\n").into(),
    }
}

/// Matches a message against the signatures. Joining lines is a guess, so a line that says something by itself is
/// judged as a message of its own as well.
fn judge(message: &Message, signatures: &Signatures, mut on_verdict: impl FnMut(&[(u64, String)], Line)) {
    let judged = |parts: &[(u64, String)]| signatures.judge(joined(parts).as_bytes());
    let stands_alone = |(_, text): &(u64, String)| match signatures.judge(text.as_bytes()) {
        Line::Known(meaning) => meaning.address.is_some(),
        Line::Unknown { address, .. } => address.is_some(),
        Line::Foreign => false,
    };
    let action = |line: &Line| if let Line::Known(meaning) = line { meaning.action } else { None };
    for parts in message.parts.chunk_by(|_, next| !stands_alone(next)) {
        let whole = judged(parts);
        let whole_action = action(&whole);
        on_verdict(parts, whole);
        if parts.len() == 1 {
            continue;
        }
        for part in parts.chunks(1) {
            let alone = judged(part);
            if action(&alone) > whole_action {
                on_verdict(part, alone);
            }
        }
    }
}

/// What has been gathered so far from one log.
#[derive(Default)]
struct Tally {
    hosts: BTreeMap<Origin, Host>,
    devices: usize,
    has_overflowed: bool,
    kernel_messages: u64,
}

impl Tally {
    fn add_message(
        &mut self,
        message: &Message,
        signatures: &Signatures,
        mut on_unknown: impl FnMut(Option<PciAddress>, &str),
    ) {
        judge(message, signatures, |parts, line| {
            self.kernel_messages += u64::from(message.is_stamped || line != Line::Foreign);
            match line {
                Line::Known(meaning) => self.add_known(&message.origin, meaning, parts),
                Line::Unknown { address, message } => on_unknown(address, &message),
                Line::Foreign if parts[0].1.starts_with("Linux version ") => {
                    if let Some(host) = self.hosts.get_mut(&message.origin) {
                        host.boot(parts[0].0);
                    }
                }
                Line::Foreign => {}
            }
        });
    }

    fn into_diagnosis(self, name: &str, report: &Report) -> Diagnosis {
        if self.has_overflowed {
            warn(&format!("warning: {name} names more than {MOST_FINDINGS} devices, and some are left out; split it"));
        }
        let file = (name != log::STANDARD_INPUT).then_some(name);
        let mut findings: Vec<_> =
            self.hosts.into_iter().flat_map(|(origin, host)| host.findings(&origin, file)).collect();
        findings.extend(nvidia_smi::findings(report, file));
        if let Some(gpu) = report.gpus.iter().find(|gpu| !gpu.is_whole) {
            let (address, line) = (gpu.address, gpu.line);
            warn(&format!(
                "warning: {name}: the report of {address} at line {line} is cut short, so a fault may be missed"
            ));
        }
        let gpu_reports = report.gpus.iter().filter(|gpu| gpu.is_whole).count();
        Diagnosis { name: name.into(), findings, kernel_messages: self.kernel_messages, gpu_reports }
    }

    fn add_known(&mut self, origin: &Origin, meaning: Meaning, parts: &[(u64, String)]) {
        if meaning.action.is_none() && meaning.phase.is_none() && meaning.flags.role.is_none() {
            return;
        }
        let lines = parts.iter().map(|(number, _)| *number).collect();
        let message = KnownMessage { meaning, lines, text: joined(parts).into() };
        let device_limit = if message.meaning.fault.is_some() { MOST_FINDINGS * 2 } else { MOST_FINDINGS };
        match self.hosts.get_mut(origin) {
            Some(host) if host.knows(message.meaning.address) => host.add(message),
            _ if self.devices >= device_limit => {
                self.has_overflowed = true;
            }
            _ => {
                self.devices += 1;
                self.hosts.entry(origin.clone()).or_default().add(message);
            }
        }
    }
}
