//! `defib devices` and `defib events`, narrowed to what was asked for.

use std::collections::{BTreeMap, BTreeSet};

use defib_common::resources::{EventId, EventState, Health, RecoveryEvent};

use super::Context;
use crate::{
    arguments::{Events, NodeSelector},
    failure::{Failure, Result},
    view,
};

/// The nodes that `-l` selects. Absent if it was not given.
fn selected_nodes(context: &Context, nodes: &NodeSelector) -> Result<Option<BTreeSet<String>>> {
    let Some(selector) = &nodes.selector else { return Ok(None) };
    let cluster = context.client()?.cluster();
    let cluster =
        cluster.ok_or_else(|| Failure::BadInput("-l selects among a cluster's nodes, and this is one host".into()))?;
    cluster.nodes_matching(selector).map(Some)
}

pub fn devices(context: &Context, only_unhealthy: bool, nodes: &NodeSelector) -> Result {
    let selected = selected_nodes(context, nodes)?;
    let mut devices = context.client()?.snapshot()?.status.devices;
    let has_devices = !devices.is_empty();
    devices.retain(|device| {
        let is_selected =
            selected.as_ref().zip(device.node_name.as_ref()).is_none_or(|(nodes, name)| nodes.contains(name));
        is_selected && !(only_unhealthy && device.health == Health::Healthy)
    });
    context.print(&devices, || {
        if has_devices && devices.is_empty() {
            "No such devices.".into()
        } else {
            view::devices(&devices, context.width())
        }
    })
}

pub fn events(context: &Context, query: &Events) -> Result {
    let mut selected = selected_nodes(context, &query.nodes)?;
    let mut events = context.client()?.events()?;
    let shown_of = |event: &RecoveryEvent| (event.state, event.state_message.clone());
    let mut seen: BTreeMap<EventId, (EventState, String)> = BTreeMap::new();
    if query.watch {
        seen.extend(events.iter().map(|event| (event.id.clone(), shown_of(event))));
    }
    let is_selected = |selected: &Option<BTreeSet<String>>, event: &RecoveryEvent| {
        selected.as_ref().is_none_or(|nodes| nodes.contains(&event.node_name))
    };
    events.retain(|event| {
        let is_recent = query.since.is_none_or(|since| view::is_within(event.last_updated, since));
        is_recent && is_selected(&selected, event) && (event.state.is_open() || !query.open)
    });
    context.print(&events, || view::events(&events, context.node_column(), context.width()))?;
    if !query.watch {
        return Ok(());
    }
    // An event's end is a change too, so neither `--open` nor `--since` narrows what follows.
    context.client()?.follow_events(&mut |mut events| {
        let has_new_event = events.iter().any(|event| !seen.contains_key(&event.id));
        events.retain(|event| seen.insert(event.id.clone(), shown_of(event)) != Some(shown_of(event)));
        if has_new_event {
            selected = selected_nodes(context, &query.nodes)?;
        }
        events.retain(|event| is_selected(&selected, event));
        if events.is_empty() {
            return Ok(());
        }
        context.print(&events, || view::event_changes(&events, context.node_column(), context.width()))
    })
}
