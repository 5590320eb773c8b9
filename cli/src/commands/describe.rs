//! `defib describe`: one event, node or device in full.

use defib_common::{
    resources::EventId,
    socket::{Coverage, Refusal, Snapshot},
};

use super::{Context, follow, history};
use crate::{
    arguments::event_id,
    device_name::{self, DeviceName},
    failure::{Failure, Result},
    view,
};

pub fn run(context: &Context, subject: &str, wait: bool) -> Result {
    let subject = subject.trim();
    let as_node = context.for_node(subject);
    let is_node = !wait && context.client()?.has_node(subject)?;
    if is_node {
        let snapshot = as_node.status()?;
        return context.print(&[&snapshot], || view::describe_node(&snapshot, context.width()));
    }
    let snapshot = context.client()?.snapshot()?;
    // An event's id may be given without its prefix, and then looks like a serial number.
    if let Ok(id) = event_id(subject)
        && (wait || snapshot.status.event(&id).is_some() || subject.parse::<EventId>().is_ok())
    {
        return event(context, snapshot, &id, wait);
    }
    if wait {
        return Err(Failure::BadInput("--wait follows an event; `defib events` lists them".into()));
    }
    let name = match subject.parse() {
        Ok(DeviceName::Other(name)) if !snapshot.status.devices.iter().any(|device| device.is_called(&name)) => None,
        name => name.ok(),
    };
    let name = name.ok_or_else(|| {
        Failure::BadInput(format!(
            "there is no event, node or device {subject}; `defib events` and `defib devices` list them"
        ))
    })?;
    let device = device_name::resolve(&name, &snapshot.status.devices)?;
    context.print(&[device], || view::describe_device(device, &snapshot, context.width()))
}

fn event(context: &Context, mut snapshot: Snapshot, id: &EventId, wait: bool) -> Result {
    let find = |snapshot: &Snapshot| snapshot.status.event(id).cloned().ok_or_else(|| Refusal::no_such_event(id));
    let mut verdict = Ok(());
    if wait {
        let covered = [Coverage::of(&find(&snapshot)?)];
        (snapshot, verdict) = follow::until_ended(context, &covered, follow::WaitFor::ApprovalAndRepair)?;
    }
    let event = find(&snapshot)?;
    context
        .print(&[&event], || view::describe(&event, &snapshot, &history::repeat_offenders(context, &snapshot)))
        .and(verdict)
}
