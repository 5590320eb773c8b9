//! `defib rollout`: shows, follows and steers a rollout.

use std::time::{Duration, Instant};

use defib_common::{
    gate::rollout::{Steering, summary::Rollout},
    resources::{RolloutKind, UpdateState, UpdateStatus},
    socket::{Command, Refusal},
    text::{listed, printable},
};

use super::Context;
use crate::{
    arguments::{RolloutCommand, RolloutName},
    failure::{Failure, Result},
    view,
};

const POLL: Duration = Duration::from_millis(250);
/// How long to wait for an up-to-date status. A change of the reconciler's leader takes 15 s, and an agent's restart
/// less.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

pub fn run(context: &Context, command: RolloutCommand) -> Result {
    let (steering, RolloutName { name, wait }) = match command {
        RolloutCommand::Status(target) => (None, target),
        RolloutCommand::Pause(target) => (Some(Steering::Pause), target),
        RolloutCommand::Resume(target) => (Some(Steering::Resume), target),
        RolloutCommand::Promote(target) => (Some(Steering::Promote), target),
        RolloutCommand::Retry(target) => (Some(Steering::Retry), target),
    };
    let client = context.client()?;
    let name = name.to_lowercase();
    if client.cluster().is_some() && context.target.node.is_some() {
        return Err(Failure::BadInput("a rollout spans its nodes, and takes no --node".into()));
    }
    if let Some(steering) = steering {
        let Rollout { kind, name, .. } = find(context, &name)?;
        let receipt = client.send(Command::Steer { kind, name, steering })?;
        context.progress(&printable(&receipt.message, 2000))?;
    }
    let rollout = if wait { follow(context, &name)? } else { wait_until_current(context, &name)? };
    if steering.is_none() || wait || context.format.is_structured() {
        context.print(&[&rollout], || view::rollout(&rollout, context.node_column()))?;
    }
    if rollout.status.is_stopped() && wait { Err(Failure::NeedsAction) } else { Ok(()) }
}

/// Finds a rollout by name. Where two kinds share a name, an id such as `driver:NAME` says which.
fn find(context: &Context, name: &str) -> Result<Rollout> {
    let (kind, name) = RolloutKind::parse_id(name).map_or((None, name), |(kind, name)| (Some(kind), name));
    let mut found = context.client()?.rollouts(name)?;
    found.retain(|rollout| kind.is_none_or(|kind| kind == rollout.kind));
    if found.len() > 1 {
        let ids = listed(found.iter().map(|rollout| rollout.kind.id(name)));
        return Err(Failure::BadInput(format!("several rollouts are named {name}; name one of {ids}")));
    }
    Ok(found.pop().ok_or_else(|| Refusal::no_such_rollout(name))?)
}

/// Waits until the rollout's status reflects its latest spec, and returns the rollout.
fn wait_until_current(context: &Context, name: &str) -> Result<Rollout> {
    let since = Instant::now();
    loop {
        let rollout = find(context, name)?;
        if rollout.is_current {
            return Ok(rollout);
        }
        if since.elapsed() >= SILENCE_LIMIT {
            let hint = "is it running, with the controller of that kind switched on?";
            return Err(Failure::Failed(format!("the reconciler has not taken up {name}; {hint}")));
        }
        std::thread::sleep(POLL);
    }
}

/// Prints each change of the rollout's state until it comes to rest.
fn follow(context: &Context, name: &str) -> Result<Rollout> {
    let started = Instant::now();
    let mut rollout = wait_until_current(context, name)?;
    let mut last_answer_at = started;
    let mut last_printed = String::new();
    loop {
        let line = printable(&view::state_line(&rollout.status), 2000);
        if line != last_printed {
            context.progress(&format!("{:6.1}s  {line}", started.elapsed().as_secs_f32()))?;
            last_printed = line;
        }
        if is_at_rest(&rollout.status) {
            context.progress("")?;
            return Ok(rollout);
        }
        std::thread::sleep(POLL);
        match wait_until_current(context, name) {
            Ok(next) => {
                rollout = next;
                last_answer_at = Instant::now();
            }
            // A rollout outlives a restart of its agent or of the API server.
            Err(Failure::Failed(_)) if last_answer_at.elapsed() < SILENCE_LIMIT => {}
            Err(failure) => return Err(failure),
        }
    }
}

/// Whether the rollout has ended, or will go no further until a person acts.
fn is_at_rest(status: &UpdateStatus) -> bool {
    match status.state {
        Some(UpdateState::Completed | UpdateState::Error) => true,
        Some(UpdateState::Suspended) => status.is_quiet(),
        _ => status.held,
    }
}
