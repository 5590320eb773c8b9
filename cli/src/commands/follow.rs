//! `--wait`: shows a repair's progress until it ends.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use defib_common::{
    resources::{Attempt, EventId, EventState, RecoveryEvent, StateReason},
    socket::{Area, Coverage, Snapshot},
    text::printable,
};

use super::Context;
use crate::{
    client::Watch,
    failure::{Failure, Result, warn},
};

/// A repair outlives a restart of its agent, and so does the wait for it.
const RESTART_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum WaitFor {
    /// The repair is approved, so the wait ends if the event goes back to waiting for an approval.
    Repair,
    /// Someone else has yet to approve the repair, so the wait goes on until it has been tried.
    ApprovalAndRepair,
}

/// Prints the progress of the covered events until all have ended. Returns the last snapshot, and whether every event
/// ended well.
pub fn until_ended(context: &Context, covered: &[Coverage], wait_for: WaitFor) -> Result<(Snapshot, Result)> {
    let started = Instant::now();
    let mut nodes: Vec<_> = covered.iter().map(|covered| covered.node_name.clone()).collect();
    nodes.sort();
    nodes.dedup();
    let mut watch = context.client()?.watch(&nodes)?;
    let mut snapshot = watch.next()?;
    let mut last_printed: BTreeMap<EventId, RecoveryEvent> = BTreeMap::new();
    let mut warned_of = BTreeSet::new();
    loop {
        let mut outcomes = Vec::new();
        for Coverage { event_id, attempt, .. } in covered {
            let Some(event) = snapshot.status.event(event_id) else {
                outcomes.push(Some(Err(format!("{event_id} has been replaced by another event; see `defib events`"))));
                continue;
            };
            let name = if covered.len() > 1 { format!("{event_id}  ") } else { String::new() };
            for (state, message) in progress_lines(last_printed.get(event_id), event, *attempt) {
                let seconds = started.elapsed().as_secs_f32();
                context.progress(&format!("{seconds:6.1}s  {name}{state:<12} {}", printable(&message, 2000)))?;
            }
            last_printed.insert(event_id.clone(), event.clone());
            outcomes.push(outcome(event, *attempt, wait_for));
            if let Some(silence) = snapshot.silent_nodes.get(&event.node_name)
                && warned_of.insert(event.node_name.clone())
            {
                warn(&printable(&format!("{}: {}", event.node_name, silence.message), 2000));
            }
        }
        if let Some(outcomes) = outcomes.into_iter().collect::<Option<Vec<_>>>()
            && !snapshot.releasing
        {
            for problem in snapshot.problems.iter().filter(|problem| problem.area == Area::Hook) {
                warn(&printable(&problem.message, 2000));
            }
            let failures: Vec<_> = outcomes.into_iter().filter_map(std::result::Result::err).collect();
            let verdict = if failures.is_empty() { Ok(()) } else { Err(Failure::Failed(failures.join("\n"))) };
            return Ok((snapshot, verdict));
        }
        match watch.next() {
            Ok(next) => snapshot = next,
            Err(_) => (snapshot, watch) = reconnect(context, &nodes)?,
        }
    }
}

fn reconnect<'a>(context: &'a Context, nodes: &[String]) -> Result<(Snapshot, Box<dyn Watch + 'a>)> {
    context.progress("the connection was lost; waiting for it to come back")?;
    let since = Instant::now();
    loop {
        match context.client()?.watch(nodes).and_then(|mut watch| Ok((watch.next()?, watch))) {
            Err(_) if since.elapsed() < RESTART_LIMIT => std::thread::sleep(Duration::from_millis(200)),
            result => return result,
        }
    }
}

/// The state and message of each line to print for what has changed since `before`. A quick step may come and go
/// between two snapshots, but the end of an attempt is always printed.
fn progress_lines(before: Option<&RecoveryEvent>, event: &RecoveryEvent, first_attempt: u32) -> Vec<(String, String)> {
    let was_printed = |attempt: &Attempt| before.is_some_and(|before| before.attempts.contains(attempt));
    let ended = event.attempts.iter().filter(|attempt| attempt.number >= first_attempt && !was_printed(attempt));
    let ended = ended.filter(|attempt| attempt.message.as_ref() != Some(&event.state_message));
    let mut lines: Vec<_> = ended
        .filter_map(|attempt| Some((format!("{} {}", attempt.r#type, attempt.result?), attempt.message.clone()?)))
        .collect();
    if before.is_none_or(|before| (before.state, &before.state_message) != (event.state, &event.state_message)) {
        lines.push((event.state.to_string(), event.state_message.clone()));
    }
    lines
}

/// How the event ended, or `None` while there is more to wait for.
fn outcome(event: &RecoveryEvent, first_attempt: u32, wait_for: WaitFor) -> Option<std::result::Result<(), String>> {
    let was_tried = event
        .attempt_to_retry()
        .or(event.last_concluded_attempt())
        .is_some_and(|attempt| attempt.number >= first_attempt);
    let is_over = match (event.state, event.state_reason) {
        (EventState::Succeeded, _) | (_, StateReason::Recovered | StateReason::Replaced) => return Some(Ok(())),
        // The rest is up to whatever replaces nodes, and the event will go with this one.
        _ if event.handover().is_some() => return Some(Ok(())),
        (EventState::Cancelled, _)
        | (_, StateReason::Overdue | StateReason::DryRun | StateReason::AwaitingPart | StateReason::Refused) => true,
        (EventState::Failed | EventState::WaitingApproval | EventState::MissingFirmware, _) => {
            was_tried || wait_for == WaitFor::Repair
        }
        _ => false,
    };
    is_over.then(|| Err(format!("{0} was not repaired ({1}); see `defib describe {0}`", event.id, event.state_reason)))
}
