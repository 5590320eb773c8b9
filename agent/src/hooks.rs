//! Runs the site's hooks.

use std::{io, process::Command, sync::atomic::AtomicBool, time::Duration};

pub use defib_common::hooks::{Hook, Hooks};
use defib_common::{
    hooks::check_program,
    resources::{RecoveryEvent, StateReason},
};

use crate::{event_log, process};

/// How soon a hook that answered "later" is asked again.
pub const ASK_AGAIN: Duration = Duration::from_secs(1);
/// The exit code, from sysexits.h, with which a hook answers "later".
const EX_TEMPFAIL: i32 = 75;

/// How one run of a hook ended. Each string is a message for the operator.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Done,
    /// The hook exited with `EX_TEMPFAIL`, or was cancelled.
    Later(String),
    /// The hook was still running at its deadline, and was ended.
    TimedOut(String),
    Failed(String),
}

/// Runs the hook once. A hook that the site does not have counts as done.
pub fn ask(hooks: &Hooks, hook: Hook, event: &RecoveryEvent, limit: Duration, cancel: &AtomicBool) -> Answer {
    let Some(program) = hooks.program(hook) else { return Answer::Done };
    let mut command = Command::new(program);
    command
        .env("DEFIB_EVENT", event.id.as_str())
        .env("DEFIB_NODE", &event.node_name)
        .env("DEFIB_DEVICE", event.device.map(|address| address.to_string()).unwrap_or_default())
        .env("DEFIB_REASON", event.reason.to_string())
        .env("DEFIB_TYPE", event.recovery_type.r#type.map(|kind| kind.to_string()).unwrap_or_default())
        .env("DEFIB_STATE", event.state.to_string());
    if hook == Hook::Drain {
        command.env("DEFIB_DRAIN_WHEN", if event.state_reason == StateReason::AwaitingIdle { "idle" } else { "now" });
    }
    let input = format!("{}\n", serde_json::json!(event));
    let answer = match process::run(&mut command, input.as_bytes(), limit, cancel) {
        Ok(exit) if exit.code == Some(0) => Answer::Done,
        Ok(exit) if exit.code == Some(EX_TEMPFAIL) => match exit.last_line.as_str() {
            "" => Answer::Later(format!("the {hook} hook is not done yet")),
            line => Answer::Later(format!("the {hook} hook says: {line}")),
        },
        Ok(exit) => Answer::Failed(format!("the {hook} hook {exit}")),
        Err(error) if error.kind() == io::ErrorKind::TimedOut => Answer::TimedOut(format!("the {hook} hook {error}")),
        Err(error) if error.kind() == io::ErrorKind::Interrupted => {
            Answer::Later(format!("the {hook} hook was stopped"))
        }
        Err(error) => match check_program(program) {
            Err(problem) => Answer::Failed(format!("the {hook} hook {problem}")),
            Ok(()) => Answer::Failed(format!("the {hook} hook could not be run: {error}")),
        },
    };
    match &answer {
        Answer::Done if hook != Hook::Notify => event_log::note(event, &format!("the {hook} hook is done")),
        Answer::TimedOut(why) | Answer::Failed(why) => event_log::warn(event, why),
        _ => {}
    }
    answer
}
