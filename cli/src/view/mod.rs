//! Text for people. Everything that came from outside passes through `printable` on its way to the terminal.

mod device;
mod event;
mod explanation;
mod firmware;
mod health;
mod history;
mod lists;
mod rollout;
mod status;
#[cfg(feature = "host")]
mod tree;
mod unknown;

use comfy_table::{ContentArrangement, Table, presets::NOTHING};
use defib_common::{
    PciAddress, clock,
    resources::{Device, Link, RecoveryType, RepairOption},
    socket::Snapshot,
    text::{listed, printable},
};
use jiff::Timestamp;

#[cfg(feature = "host")]
pub use self::tree::{scan, scan_findings};
pub use self::{
    device::describe_device,
    event::{coverage, describe},
    explanation::{Unknowns, explanation},
    firmware::firmware,
    history::{history_records, history_sums},
    lists::{approvals, devices, ended_holds, event_changes, events, is_recent, is_within, test_results},
    rollout::{rollout, state_line},
    status::{describe_node, status},
    unknown::fleet_templates,
};

/// Whether a table shows which node each row is about.
#[derive(Clone, Copy, PartialEq)]
pub enum NodeColumn {
    Shown,
    Hidden,
}

impl NodeColumn {
    /// Only a cluster's devices name their node.
    fn for_device(device: &Device) -> Self {
        if device.node_name.is_some() { Self::Shown } else { Self::Hidden }
    }
}

/// Whether a table has the columns that `-o wide` adds.
#[derive(Clone, Copy, PartialEq)]
pub enum Width {
    Narrow,
    Wide,
}

#[derive(Clone, Copy, PartialEq)]
enum Titles {
    Shown,
    Hidden,
}

/// A table of only those columns that are marked as shown.
fn table_of_some<const N: usize>(
    header: [(&str, bool); N],
    rows: impl Iterator<Item = [String; N]>,
    titles: Titles,
) -> String {
    let shown_titles: Vec<_> = header.iter().filter(|(_, is_shown)| *is_shown).map(|(title, _)| *title).collect();
    let shown = |row: [String; N]| {
        row.into_iter().zip(header).filter(|(_, (_, is_shown))| *is_shown).map(|(cell, _)| cell).collect()
    };
    columns((titles == Titles::Shown).then_some(&shown_titles), rows.map(shown).collect())
}

/// Lines of a name and its value, without those that have none.
fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    table(None, facts.into_iter().filter_map(|(name, value)| Some([format!("{name}:"), value?])))
}

/// Columns without borders. In a pipe each row is one line. On a terminal the last column wraps, or moves under its row
/// if there is no room for it.
fn table<const N: usize>(header: Option<[&str; N]>, rows: impl IntoIterator<Item = [String; N]>) -> String {
    columns(header.as_ref().map(|header| &header[..]), rows.into_iter().map(Vec::from).collect())
}

/// A table whose first column names the node, and may be hidden.
fn table_of_nodes<const N: usize>(
    node_column: NodeColumn,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let header = std::array::from_fn(|index| (header[index], index > 0 || node_column == NodeColumn::Shown));
    table_of_some(header, rows, Titles::Shown)
}

/// The devices of `node`. A standalone agent's devices name no node, and are all returned.
pub fn devices_on(snapshot: &Snapshot, node: &str) -> Vec<Device> {
    snapshot
        .status
        .devices
        .iter()
        .filter(|device| device.node_name.as_ref().is_none_or(|name| name == node))
        .cloned()
        .collect()
}

fn columns(header: Option<&[&str]>, rows: Vec<Vec<String>>) -> String {
    let last = rows.first().map_or(0, |row| row.len() - 1);
    let rows: Vec<_> =
        rows.iter().map(|row| row.iter().map(|cell| printable(cell, 2000)).collect::<Vec<_>>()).collect();
    let mut table = Table::new();
    table.load_style(NOTHING);
    // A serial console, or `kubectl exec -t` before its first resize, has a window of no size.
    if table.width() == Some(0) {
        table.force_no_tty();
    }
    if let Some(header) = header {
        table.set_header(header);
    }
    table.add_rows(rows.clone());
    let widths = table.column_max_content_widths();
    let width_before_last = widths.iter().take(last).fold(0u16, |sum, width| sum.saturating_add(width + 2));
    let least_last_width = widths.last().map_or(0, |&last| last.min(30));
    if let Some(header) = header
        && table.width().is_some_and(|width| width < width_before_last.saturating_add(least_last_width))
    {
        // The terminal is too narrow, so each row's last cell goes on a line of its own.
        let padded = |cells: &[String]| {
            cells.iter().zip(&widths).map(|(cell, &width)| format!("{cell:0$}  ", width.into())).collect::<String>()
        };
        let titles: Vec<_> = header[..last].iter().map(ToString::to_string).collect();
        let mut lines = vec![padded(&titles).trim_end().to_owned()];
        for row in &rows {
            lines.push(format!("{}\n  {}", padded(&row[..last]).trim_end(), row[last]));
        }
        return lines.join("\n");
    }
    table.set_content_arrangement(ContentArrangement::Dynamic);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index < last {
            column.set_constraint(comfy_table::ColumnConstraint::ContentWidth);
        }
    }
    table.trim_fmt()
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn age(time: Timestamp) -> String {
    match clock::now().duration_since(time).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

fn link(link: &Link) -> String {
    let max = link.max_width.filter(|&max| max > link.width).map(|max| format!(" of x{max}")).unwrap_or_default();
    format!("x{}{max} {}", link.width, link.speed.as_deref().unwrap_or_default()).trim_end().into()
}

/// What an option does and takes down, or why it is refused.
fn option_effect(option: &RepairOption, devices: &[Device]) -> String {
    let name = |&address: &PciAddress| match devices.iter().find(|device| device.address == address) {
        Some(_) => address.to_string(),
        None if devices.iter().any(|device| device.companions.contains(&address)) => format!("{address} (same card)"),
        None => format!("{address} (VF)"),
    };
    match (&option.refusal, &option.method) {
        (Some(refusal), _) => format!("refused: {refusal}"),
        (None, method) if option.r#type.takes_host_down() || option.r#type == RecoveryType::DpuInstall => {
            format!("{}; takes down the whole node", or_dash(method.as_ref()))
        }
        (None, method) => {
            format!("{}; takes down {}", or_dash(method.as_ref()), listed(option.affected_devices.iter().map(name)))
        }
    }
}

fn options(options: &[RepairOption], devices: &[Device]) -> String {
    indented(&table(None, options.iter().map(|option| [option.r#type.to_string(), option_effect(option, devices)])))
}
