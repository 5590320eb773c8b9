//! `defib rma`: has the agent mark a card for return, and writes the vendor's bundle from the card's history.

use std::{path::PathBuf, time::Duration};

use defib_common::{
    resources::{Device, EventId, RequestAction, RequestSpec},
    socket::{Command, Refusal, Snapshot},
    text::printable,
};
use jiff::Timestamp;
use serde_json::json;

use super::Context;
use crate::{
    archive,
    client::{self, HistoryScope},
    device_name::{self, DeviceName},
    failure::{Failure, Result},
    history::bundle,
    view,
};

/// An agent writes a record within a second or two, unless the history cannot be written at all.
const RECORD_LIMIT: Duration = Duration::from_secs(30);

pub fn run(context: &Context, subject: DeviceName, ticket: String, path: Option<PathBuf>) -> Result {
    let client = context.client()?;
    let device = find_card(&client.snapshot()?, &subject)?;
    let path = path.unwrap_or_else(|| {
        let ticket = ticket.chars().take(40).map(|sign| if sign.is_ascii_alphanumeric() { sign } else { '-' });
        format!("defib-rma-{}-{}.tar.gz", ticket.collect::<String>(), Timestamp::now().strftime("%Y%m%d-%H%M%S")).into()
    });
    if path.exists() {
        return Err(Failure::BadInput(format!("{} exists; name another file with --write", path.display())));
    }
    // This fails before the card is marked, if there is no history to make the bundle from.
    let started = client.now()?;
    client.history(HistoryScope::FaultsSince(started))?;

    let request = RequestSpec {
        node_name: device.node_name.clone(),
        device: Some(device.address),
        ticket: Some(ticket),
        ..RequestSpec::new(RequestAction::Rma)
    };
    let receipt = client.send(Command::Request(request))?;
    let recent = HistoryScope::Since(started.checked_sub(Duration::from_secs(3600)).unwrap_or(started));
    let marked = client::poll(RECORD_LIMIT, || {
        Ok(client.history(recent)?.into_iter().find(|record| receipt.message.ends_with(&format!(" {}", record.id))))
    })?;
    let again = "the card is marked all the same, and the command can be run again";
    let marked = marked
        .ok_or_else(|| Failure::Failed(format!("the agent has not written its history; see its log: {again}")))?;
    let files = bundle::files(&marked, &device, &client.history(HistoryScope::All)?);
    archive::write(&path, "defib-rma", &files).map_err(|error| Failure::Failed(format!("{error}: {again}")))?;

    let verdict = bundle::verdict(&marked, &device);
    let event = receipt.events.first().map(|covered| &covered.event_id);
    let address = device.address;
    let message = format!(
        "wrote {}\n{address} stays fenced until a new card is verified",
        printable(&path.to_string_lossy(), 2000)
    );
    let answer = json!({ "message": message, "file": path.to_string_lossy(), "verdict": verdict, "eventId": event });
    context.print(&[answer], || format!("{verdict}\n{message}"))
}

fn find_card(snapshot: &Snapshot, subject: &DeviceName) -> Result<Device> {
    let id = if let DeviceName::Other(name) = subject { name.parse::<EventId>().ok() } else { None };
    let Some(id) = id else { return device_name::resolve(subject, &snapshot.status.devices).cloned() };
    let event = snapshot.status.event(&id).ok_or_else(|| Refusal::no_such_event(&id))?;
    let address = event.device.ok_or_else(|| Failure::BadInput(format!("{id} is not about a card")))?;
    let device =
        device_name::resolve(&DeviceName::Address(address), &view::devices_on(snapshot, &event.node_name))?.clone();
    if event.serial.is_some() && event.serial != device.serial {
        return Err(Failure::BadInput(format!("the card of {id} is no longer at {address}")));
    }
    Ok(device)
}
