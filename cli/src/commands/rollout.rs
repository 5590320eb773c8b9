//! `defib rollout`.

use std::time::{Duration, Instant};

use defib_common::{
    gate::rollout::{Steering, summary::Rollout},
    resources::{RolloutKind, UpdateState, UpdateStatus},
    socket::{Command, Refusal},
    text::{listed, printable},
};

use super::Context;
use crate::{
    arguments::{Format, RolloutCommand, RolloutName},
    failure::{Failure, Result},
    view,
};

const POLL: Duration = Duration::from_millis(250);
/// A change of leader takes 15 s, and an agent's restart less.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

pub fn run(context: &Context, command: RolloutCommand) -> Result {
    let (steering, RolloutName { name, wait }) = match command {
        RolloutCommand::Status(which) => (None, which),
        RolloutCommand::Pause(which) => (Some(Steering::Pause), which),
        RolloutCommand::Resume(which) => (Some(Steering::Resume), which),
        RolloutCommand::Promote(which) => (Some(Steering::Promote), which),
        RolloutCommand::Retry(which) => (Some(Steering::Retry), which),
    };
    let (client, name) = (context.client()?, name.to_lowercase());
    if client.cluster().is_some() && context.target.node.is_some() {
        return Err(Failure::BadInput("a rollout spans its nodes, and takes no --node".into()));
    }
    if let Some(steering) = steering {
        let Rollout { kind, name, .. } = find(context, &name)?;
        context.progress(&client.send(Command::Steer { kind, name, steering })?.message)?;
    }
    let rollout = if wait { follow(context, &name)? } else { current(context, &name)? };
    if steering.is_none() || wait || context.format == Format::Json {
        context.print(&[&rollout], || view::rollout(&rollout, context.is_cluster()))?;
    }
    if rollout.status.is_stopped() && wait { Err(Failure::Found) } else { Ok(()) }
}

/// Where two kinds share a name, an id such as `driver:NAME` says which.
fn find(context: &Context, name: &str) -> Result<Rollout> {
    let (kind, name) = RolloutKind::split(name).map_or((None, name), |(kind, name)| (Some(kind), name));
    let mut found = context.client()?.rollouts(name)?;
    found.retain(|rollout| kind.is_none_or(|kind| kind == rollout.kind));
    if found.len() > 1 {
        let ids = listed(found.iter().map(|rollout| rollout.kind.id(name)));
        return Err(Failure::BadInput(format!("several rollouts are named {name}; name one of {ids}")));
    }
    Ok(found.pop().ok_or_else(|| Refusal::no_such_rollout(name))?)
}

fn current(context: &Context, name: &str) -> Result<Rollout> {
    let since = Instant::now();
    loop {
        match Some(find(context, name)?).filter(|rollout| rollout.is_current) {
            Some(rollout) => return Ok(rollout),
            None if since.elapsed() < SILENCE_LIMIT => std::thread::sleep(POLL),
            None => {
                let hint = "is it running, with the controller of that kind switched on?";
                return Err(Failure::Failed(format!("the reconciler has not taken up {name}; {hint}")));
            }
        }
    }
}

fn follow(context: &Context, name: &str) -> Result<Rollout> {
    let started = Instant::now();
    let (mut rollout, mut heard, mut told) = (current(context, name)?, started, String::new());
    loop {
        let line = printable(&view::state_line(&rollout.status), 2000);
        if line != told {
            context.progress(&format!("{:6.1}s  {line}", started.elapsed().as_secs_f32()))?;
            told = line;
        }
        if is_at_rest(&rollout.status) {
            return context.progress("").map(|()| rollout);
        }
        std::thread::sleep(POLL);
        match current(context, name) {
            Ok(next) => (rollout, heard) = (next, Instant::now()),
            // A rollout outlives a restart of its agent or of the API server.
            Err(Failure::Failed(_)) if heard.elapsed() < SILENCE_LIMIT => {}
            Err(failure) => return Err(failure),
        }
    }
}

fn is_at_rest(status: &UpdateStatus) -> bool {
    match status.state {
        Some(UpdateState::Completed | UpdateState::Error) => true,
        Some(UpdateState::Suspended) => status.is_quiet(),
        _ => status.held,
    }
}
