//! A log's findings, then what no signature knows.

use std::{cmp::Reverse, collections::BTreeSet};

use defib_common::{PciAddress, text::listed};
use defib_signatures::unknown::Miner;

use super::{indented, table};
use crate::diagnosis::Finding;

const SHOWN_LINES: usize = 10;
const SHOWN_TEMPLATES: usize = 50;

/// The messages that no signature knows, grouped by template.
pub type Unknowns = Miner<Occurrences>;

/// How often a template's messages were logged, and for which devices.
#[derive(Default)]
pub struct Occurrences {
    count: u64,
    /// At most two devices are kept, which is enough to tell one from several.
    devices: BTreeSet<PciAddress>,
}

impl Occurrences {
    pub fn count(&mut self, device: Option<PciAddress>) {
        self.count += 1;
        if self.devices.len() < 2 {
            self.devices.extend(device);
        }
    }
}

pub fn explanation(
    findings: &[Finding],
    unknowns: &Unknowns,
    kernel_messages: u64,
    gpu_reports: usize,
    unread_files: usize,
) -> String {
    let mut sections: Vec<_> = findings.iter().map(finding).collect();
    if unread_files > 0 {
        sections.push(format!("Files that were not read whole: {unread_files}. A fault in them may be missed.\n"));
    } else if findings.is_empty() {
        let counted = |count: u64, what: &str| match count {
            0 => None,
            1 => Some(format!("1 {what}")),
            _ => Some(format!("{count} {what}s")),
        };
        let read = [counted(kernel_messages, "kernel message"), counted(gpu_reports as u64, "GPU report")];
        sections.push(match read.into_iter().flatten().collect::<Vec<_>>().join(" and ").as_str() {
            "" => "No kernel message was found, so nothing can be said.\n".into(),
            read => format!("No known fault in {read}.\n"),
        });
    }
    if !unknowns.groups().is_empty() {
        sections.push(templates(unknowns));
    }
    sections.join("\n")
}

fn finding(finding: &Finding) -> String {
    let device = match finding.device {
        Some(device) => device.to_string(),
        None if finding.blames_host => "the host".into(),
        None => "an unnamed device".into(),
    };
    let clause = |preposition, name: &Option<String>| {
        name.as_ref().map(|name| format!(" {preposition} {name}")).unwrap_or_default()
    };
    let more =
        if finding.lines.len() > SHOWN_LINES { format!(", ... ({} messages)", finding.count) } else { "".into() };
    let lines = format!("{}{more}{}", listed(finding.lines.iter().take(SHOWN_LINES)), clause("of", &finding.file));
    let rows = [("Reason:", &finding.reason), ("Message:", &finding.message), ("Lines:", &lines)]
        .into_iter()
        .chain(finding.notes.iter().map(|note| ("Note:", note)))
        .chain([("Advice:", &finding.advice)]);
    let details = indented(&table(None, rows.map(|(name, text)| [name.into(), text.clone()])));
    format!(
        "{}: {device}{}{}\n{details}",
        finding.action,
        clause("on", &finding.host),
        clause("in", &finding.quoted_from)
    )
}

fn templates(unknowns: &Unknowns) -> String {
    let mut groups: Vec<_> = unknowns.groups().iter().collect();
    groups.sort_by_key(|group| Reverse(group.notes.count));
    let rows = groups.iter().take(SHOWN_TEMPLATES).map(|group| {
        let devices = match group.notes.devices.len() {
            0 => "unnamed".into(),
            1 => listed(&group.notes.devices),
            _ => "several".into(),
        };
        [group.notes.count.to_string(), devices, group.template.to_string()]
    });
    let rest = match groups.len().saturating_sub(SHOWN_TEMPLATES) {
        0 => String::new(),
        count => format!("  and {count} more; `defib learn` lists them all, and --baseline hides the usual ones\n"),
    };
    format!(
        "Messages that no signature knows:\n{}{rest}",
        indented(&table(Some(["COUNT", "DEVICE", "TEMPLATE"]), rows))
    )
}
