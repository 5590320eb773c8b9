//! `defib history`: reads the records, and prints their sums or the records themselves.

use std::{fs, path::PathBuf, time::Duration};

use defib_common::{
    clock,
    history::{self, REPEAT_WINDOW},
    resources::{CardIdentity, HistoryRecord, RecordKind, RecoveryEvent, RepeatOffender},
    socket::Snapshot,
    text::{self, listed},
};
use jiff::Timestamp;

use super::Context;
use crate::{
    arguments::{Format, Grouping, History},
    client::HistoryScope,
    device_name::DeviceName,
    failure::{Failure, Result, warn},
    history::{Review, csv, page, summary},
    view,
};

const DEFAULT_PERIOD: Duration = Duration::from_hours(30 * 24);
/// A host's file is far smaller, so a larger one is something else.
const MAX_FILE_BYTES: u64 = 256 << 20;

pub fn run(context: &Context, query: &History) -> Result {
    let now = if query.from.is_empty() { context.client()?.now()? } else { clock::now() };
    let period = if query.device.is_some() { query.since } else { query.since.or(Some(DEFAULT_PERIOD)) };
    let since = period.and_then(|period| now.checked_sub(period).ok());
    let mut records = match (&query.from[..], since) {
        ([], None) => context.client()?.history(HistoryScope::All)?,
        ([], Some(since)) => context.client()?.history(HistoryScope::Since(since.min(repeat_window_start(now))))?,
        (files, _) => read_files(files)?,
    };
    let mut offenders = on_chosen_node(context, history::repeat_offenders(&records, now));
    let is_on_node = |record: &HistoryRecord| record.node_name.is_empty() || is_chosen_node(context, &record.node_name);
    if let Some(name) = &query.device {
        let serial = find_card(name, records.iter().filter(|record| is_on_node(record)))?;
        let is_there = |record: &HistoryRecord| {
            is_on_node(record) && record.device.map(DeviceName::Address).as_ref() == Some(name)
        };
        records
            .retain(|record| if serial.is_some() { record.card_key() == serial.as_deref() } else { is_there(record) });
        let is_the_card = |offender: &RepeatOffender| {
            records.iter().any(|record| record.card == offender.card && record.device == offender.device)
        };
        offenders.retain(|offender| offender.device.is_some() && is_the_card(offender));
    } else {
        records.retain(is_on_node);
    }
    records.retain(|record| Some(record.finished_at) >= since);
    records.sort_by_key(|record| record.finished_at);
    for record in &mut records {
        record.evidence.clear();
    }

    let start = since.or(records.iter().map(|record| record.started_at).min()).unwrap_or(now);
    let review = Review { records: &records, offenders: &offenders, start, end: now };
    if let Some(path) = &query.html {
        let cannot_write =
            |error| Failure::Failed(format!("cannot write {}: {error}; name another file", path.display()));
        fs::write(path, page::render(&review)).map_err(cannot_write)?;
        warn(&format!("wrote {}", path.display()));
    }
    let is_csv = context.format == Format::Csv;
    if query.device.is_some() || query.by == Grouping::Record {
        return context
            .print(&records, || if is_csv { csv::records(&records) } else { view::history_records(&review) });
    }
    let rows = summary::rows(&records, query.by);
    context.print(&rows, || if is_csv { csv::sums(&rows) } else { view::history_sums(&review, query.by, &rows) })
}

fn repeat_window_start(now: Timestamp) -> Timestamp {
    now.checked_sub(REPEAT_WINDOW).unwrap_or(now)
}

fn is_chosen_node(context: &Context, name: &str) -> bool {
    context.target.node.as_ref().is_none_or(|chosen| chosen.eq_ignore_ascii_case(name))
}

fn on_chosen_node(context: &Context, mut offenders: Vec<RepeatOffender>) -> Vec<RepeatOffender> {
    offenders.retain(|offender| is_chosen_node(context, &offender.node_name));
    offenders
}

/// The repeat offenders, with the snapshot's open faults counted too. This is for commands that must work without a
/// history, which an older agent or an older installation does not have.
pub fn repeat_offenders(context: &Context, snapshot: &Snapshot) -> Vec<RepeatOffender> {
    let now = clock::now();
    let scope = HistoryScope::FaultsSince(repeat_window_start(now));
    let mut records = context.client().and_then(|client| client.history(scope)).unwrap_or_default();
    for event in snapshot.status.open_events().filter(|event| event.reason.is_fault()) {
        // The event may have ended since the snapshot.
        if records.iter().all(|record| record.id != event.id.as_str()) {
            records.push(open_fault(event, snapshot));
        }
    }
    on_chosen_node(context, history::repeat_offenders(&records, now))
}

fn open_fault(event: &RecoveryEvent, snapshot: &Snapshot) -> HistoryRecord {
    let devices = view::devices_on(snapshot, &event.node_name);
    let card = devices.iter().find(|device| Some(device.address) == event.device).map(|device| {
        let is_shared = devices.iter().filter(|other| other.serial == device.serial).count() > 1;
        CardIdentity {
            model: device.model.clone(),
            serial: if is_shared { None } else { device.serial.clone() },
            board_serial: device.board_serial.clone(),
            uuid: device.uuid.clone(),
        }
    });
    let record =
        HistoryRecord::new(event.id.to_string(), RecordKind::Fault, &event.node_name, "open", event.detected_at);
    HistoryRecord { device: event.device, card, reason: Some(event.reason.to_string()), ..record }
}

/// The serial number under which the named card's history is kept. An address stands for the card that was last there.
/// Absent if that card has no serial number.
fn find_card<'a>(name: &DeviceName, records: impl Iterator<Item = &'a HistoryRecord>) -> Result<Option<String>> {
    let is_named = |record: &&HistoryRecord| match name {
        DeviceName::Address(address) => record.device == Some(*address),
        DeviceName::Other(name) => record.card.as_ref().is_some_and(|card| card.is_called(name)),
    };
    let named: Vec<_> = records.filter(is_named).collect();
    let Some(last) = named.iter().max_by_key(|record| (record.finished_at, record.outcome == "installed")) else {
        return Ok(None);
    };
    if let DeviceName::Address(address) = name
        && let Some(other) = named.iter().find(|record| record.node_name != last.node_name)
    {
        let nodes = listed([&last.node_name, &other.node_name]);
        return Err(Failure::BadInput(format!(
            "several nodes have a history at {address}, such as {nodes}; say which with --node"
        )));
    }
    Ok(last.card_key().map(String::from))
}

fn read_files(paths: &[PathBuf]) -> Result<Vec<HistoryRecord>> {
    let mut all = Vec::new();
    for path in paths {
        let refusal = |why: &dyn std::fmt::Display| {
            Failure::BadInput(format!("{}: {why}; name a copy of an agent's {}", path.display(), history::FILE_NAME))
        };
        if fs::metadata(path).map_err(|error| refusal(&error))?.len() > MAX_FILE_BYTES {
            return Err(refusal(&"it is larger than 256 MiB"));
        }
        let bytes = fs::read(path).map_err(|error| refusal(&error))?;
        let (records, unreadable) =
            history::parse_lines(&text::decode(&bytes).ok_or_else(|| refusal(&"it is not text"))?);
        match unreadable[..] {
            [] => {}
            [first, ..] if records.is_empty() => return Err(refusal(&format!("line {first} is no record"))),
            [first, ..] => warn(&format!(
                "{}: {} lines are no records and are left out, such as line {first}",
                path.display(),
                unreadable.len()
            )),
        }
        all.extend(records);
    }
    Ok(history::compact(all))
}
