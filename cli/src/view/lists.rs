//! One row for each device, event or approval.

use std::time::Duration;

use defib_common::{
    PciAddress, clock,
    gate::{Approval, ApprovalState},
    resources::{ApprovalTerms, ApprovalUse, Device, EventId, RecoveryEvent, RequestSpec, TestResult, Window},
    socket::ApprovalReport,
    text::listed,
};
use jiff::Timestamp;

use super::{NodeColumn, Titles, Width, age, link, or_dash, table, table_of_nodes, table_of_some};

/// A table of the devices and one of their identities, or one wide table of both.
pub fn devices(devices: &[Device], width: Width) -> String {
    if devices.is_empty() {
        return "No devices. defib looks after Intel, NVIDIA and AMD accelerators, and what a plan's vendorId names."
            .into();
    }
    let row = |device: &Device| {
        let why = device.health_message.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
        [
            or_dash(device.node_name.as_ref()),
            device.address.to_string(),
            device.model.clone(),
            or_dash(device.driver.as_ref()),
            or_dash(device.slot.as_ref()),
            or_dash(device.link.as_ref().map(link)),
            or_dash(device.plan.as_ref()),
            format!("{}:{}", device.ids.vendor_id, device.ids.device_id).replace("0x", ""),
            or_dash(device.board_serial.as_ref().or(device.serial.as_ref())),
            or_dash(device.driver_version.as_ref()),
            or_dash(device.uuid.as_ref()),
            or_dash(device.last_test.as_ref().map(|test| test.outcome)),
            format!("{}{why}", device.health),
        ]
    };
    let is_wide = width == Width::Wide;
    let header = [
        ("NODE", NodeColumn::for_device(&devices[0]) == NodeColumn::Shown),
        ("DEVICE", true),
        ("MODEL", true),
        ("DRIVER", true),
        ("SLOT", true),
        ("LINK", true),
        ("PLAN", true),
        ("PCI ID", is_wide),
        ("SERIAL", is_wide),
        ("DRIVER VERSION", is_wide),
        ("UUID", is_wide),
        ("LAST TEST", is_wide),
        ("HEALTH", true),
    ];
    let table = table_of_some(header, devices.iter().map(row), Titles::Shown);
    if is_wide { table } else { format!("{table}\n\n{}", identities(devices)) }
}

/// The names by which a vendor or an inventory knows each card, or an empty string if none has been read.
fn identities(devices: &[Device]) -> String {
    let Some(known) = devices.iter().find(|device| device.uuid.is_some() || device.driver_version.is_some()) else {
        return String::new();
    };
    let row = |device: &Device| {
        [
            or_dash(device.node_name.as_ref()),
            device.address.to_string(),
            or_dash(device.board_serial.as_ref().or(device.serial.as_ref())),
            or_dash(device.firmware.get(Device::VBIOS)),
            or_dash(device.driver_version.as_ref()),
            or_dash(device.uuid.as_ref()),
        ]
    };
    let header = ["NODE", "DEVICE", "SERIAL", "VBIOS", "DRIVER VERSION", "UUID"];
    table_of_nodes(NodeColumn::for_device(known), header, devices.iter().map(row))
}

pub fn test_results<'a>(results: impl Iterator<Item = (PciAddress, &'a TestResult)>) -> String {
    let row = |(address, result): (PciAddress, &TestResult)| {
        [address.to_string(), result.kind.to_string(), result.describe()]
    };
    table(Some(["DEVICE", "TEST", "RESULT"]), results.map(row))
}

pub fn events(events: &[RecoveryEvent], node_column: NodeColumn, width: Width) -> String {
    if events.is_empty() { "No events.".into() } else { event_table(events, node_column, width, Titles::Shown) }
}

/// More rows for the table of `events`.
pub fn event_changes(events: &[RecoveryEvent], node_column: NodeColumn, width: Width) -> String {
    event_table(events, node_column, width, Titles::Hidden)
}

fn event_table(events: &[RecoveryEvent], node_column: NodeColumn, width: Width, titles: Titles) -> String {
    let row = |event: &RecoveryEvent| {
        [
            event.node_name.clone(),
            event.id.to_string(),
            or_dash(event.place()),
            event.reason.to_string(),
            or_dash(event.xid),
            or_dash(event.recovery_type.r#type),
            event.state.to_string(),
            age(event.detected_at),
            event.state_reason.to_string(),
            or_dash(event.plan.as_ref()),
            or_dash(event.approval_id.as_ref()),
            event.attempts.len().to_string(),
            or_dash(event.serial.as_ref()),
            event.state_message.clone(),
        ]
    };
    let is_wide = width == Width::Wide;
    let header = [
        ("NODE", node_column == NodeColumn::Shown),
        ("EVENT", true),
        ("DEVICE", true),
        ("REASON", true),
        ("XID", true),
        ("TYPE", true),
        ("STATE", true),
        ("AGE", true),
        ("WHY", is_wide),
        ("PLAN", is_wide),
        ("APPROVAL", is_wide),
        ("ATTEMPTS", is_wide),
        ("PCIE SERIAL", is_wide),
        ("MESSAGE", true),
    ];
    table_of_some(header, events.iter().map(row), titles)
}

/// Whether an approval is still active, or was first seen or used within `since`.
pub fn is_recent(report: &ApprovalReport, since: Duration) -> bool {
    let status = &report.approval.status;
    let mut times = status.uses.iter().map(|used| used.time).chain(status.first_seen_at);
    report.state == ApprovalState::Active || times.any(|time| is_within(time, since))
}

pub fn is_within(time: Timestamp, since: Duration) -> bool {
    clock::now().duration_since(time).as_secs_f64() <= since.as_secs_f64()
}

/// A table of past holds, or an empty string if there are none.
pub fn ended_holds(holds: &[RequestSpec], node_column: NodeColumn) -> String {
    if holds.is_empty() {
        return String::new();
    }
    let row = |hold: &RequestSpec| {
        [
            hold.node_name.clone().unwrap_or("every node".into()),
            or_dash(hold.expires_at.map(|time| format!("{time:.0}"))),
            or_dash(hold.requested_by.as_ref()),
            or_dash(hold.released_by.as_ref()),
            or_dash(hold.comment.as_ref()),
        ]
    };
    table_of_nodes(node_column, ["NODE", "HELD UNTIL", "BY", "RELEASED BY", "COMMENT"], holds.iter().map(row))
}

/// A table of the approvals, then one of the attempts that were made under them.
pub fn approvals(reports: &[ApprovalReport], node_column: NodeColumn) -> String {
    if reports.is_empty() {
        return "No approvals.".into();
    }
    let row = |ApprovalReport { approval, state }: &ApprovalReport| {
        let by = approval.spec.approved_by.clone().unwrap_or_else(|| "-".into());
        let revoker = approval.spec.revoked_by.as_ref().map(|who| format!("revoked by {who}"));
        let dry_run = match &approval.dry_run_nodes[..] {
            [] => None,
            [all] if all == Approval::ALL_NODES => Some("in a dry run only".to_owned()),
            names => Some(format!("in a dry run only on {} nodes", names.len())),
        };
        [
            approval.id.clone(),
            state.to_string(),
            by,
            or_dash(approval.status.first_seen_at.map(age)),
            listed([Some(terms(&approval.spec.terms)), dry_run, revoker].into_iter().flatten()),
        ]
    };
    let mut uses: Vec<_> = reports
        .iter()
        .flat_map(|report| report.approval.status.uses.iter().map(|used| (&report.approval.id, used)))
        .collect();
    uses.sort_by_key(|(_, used)| used.time);
    let use_row = |(id, used): &(&String, &ApprovalUse)| {
        [
            used.node_name.clone(),
            format!("{:.0}", used.time),
            id.to_string(),
            used.event_id.to_string(),
            or_dash(used.device),
            or_dash(used.serial.as_ref()),
            used.recovery_type.to_string(),
            used.result.map_or("running".into(), |result| result.describe(used.reason)),
        ]
    };
    let approvals = table(Some(["APPROVAL", "STATE", "BY", "AGE", "COVERS"]), reports.iter().map(row));
    if uses.is_empty() {
        return approvals;
    }
    format!(
        "{approvals}\n\n{}",
        table_of_nodes(
            node_column,
            ["NODE", "USED AT", "APPROVAL", "EVENT", "DEVICE", "PCIE SERIAL", "TYPE", "RESULT"],
            uses.iter().map(use_row)
        )
    )
}

fn terms(terms: &ApprovalTerms) -> String {
    let selected = terms.selector.as_ref().map(|selector| {
        let open = if terms.persistent { "" } else { "open " };
        let kind = selector.recovery_type.map_or("reset".into(), |kind| kind.to_string());
        let labels = selector.node_selector.iter().map(|(key, value)| format!("{key}={value}"));
        let nodes = listed(selector.node_name.iter().cloned().chain(labels));
        if nodes.is_empty() { format!("every {open}{kind}") } else { format!("every {open}{kind} on {nodes}") }
    });
    let parts = [
        terms.event_id.as_ref().map(EventId::to_string).or(selected),
        terms.r#override.as_ref().map(|choice| format!("as {}", choice.recovery_type)),
        terms.escalate_to.map(|kind| format!("up to {kind}")),
        terms.window.as_ref().map(Window::to_string),
        terms.expires_at.map(|time| format!("until {time:.0}")),
        terms.comment.as_ref().map(|comment| format!("\"{comment}\"")),
    ];
    listed(parts.into_iter().flatten())
}
