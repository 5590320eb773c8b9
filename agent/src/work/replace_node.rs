//! The last step of an escalation hands the node over to whatever replaces the site's machines: in a cluster by a Node
//! condition, which the reconciler sets, and on a standalone host by a hook. No hardware is written to. The attempt
//! never succeeds here, since the agent goes with its machine.

use std::time::Duration;

use defib_common::{
    clock,
    resources::{Cause, RecoveryType, StateReason, Step},
};

use super::kind::{AttemptPlan, WorkKind, refused};
use crate::{
    attempt::{Halt, Repair, Task},
    detect::FaultDetector,
    hooks::Hook,
    node_state::NodeState,
    pci::{Method, Scope},
    preflight::Wanted,
    state::{Target, TrackedEvent},
    vendor::VerifyError,
};

/// How often the attempt asks whether it has been called off.
const POLL: Duration = Duration::from_secs(1);

pub struct ReplaceNode;

impl WorkKind for ReplaceNode {
    fn preflights(&self, _: &NodeState, _: &FaultDetector, _: &mut Wanted) {}

    fn plan(
        &self,
        node: &NodeState,
        tracked: &TrackedEvent,
        r#type: RecoveryType,
    ) -> Option<Result<AttemptPlan, Cause>> {
        if r#type != RecoveryType::ReplaceNode {
            return None;
        }
        Some(describe(node, tracked).map(|description| AttemptPlan {
            scope: Scope::new(Method::Keep, node.devices.addresses()),
            target: Target::Machine,
            description,
            digest: None,
            image: None,
        }))
    }
}

/// How the node would be handed over, or why it cannot be.
fn describe(node: &NodeState, tracked: &TrackedEvent) -> Result<String, Cause> {
    if !node.setup.standalone {
        let condition = node.policy_for(&tracked.event).replace_condition;
        let condition = condition.ok_or_else(|| refused("the plan has no replaceCondition"))?;
        Ok(format!("hand the node over for replacement, by the condition {}={}", condition.r#type, condition.status))
    } else if node.setup.hooks.has(Hook::ReplaceNode) {
        Ok("hand the host over for replacement, by the replace-node hook".into())
    } else {
        Err(refused("there is no replace-node hook"))
    }
}

pub struct HandOver;

impl Task for HandOver {
    fn carry_out(repair: &mut Repair<'_, Self>) -> Result<String, Halt> {
        if let Some(cause) = &repair.record.progress.failure {
            return Err(Halt::Failed(cause.clone()));
        }
        let is_standalone = repair.record.standalone == Some(true);
        let is_new = repair.record.progress.waiting_since.is_none();
        let since = *repair.record.progress.waiting_since.get_or_insert_with(clock::now);
        if is_new && is_standalone {
            // The time is journalled first, so that a restarted agent does not ask for a second machine.
            repair.report(Step::Pause, "about to hand the host over");
            repair.stop_if_asked()?;
            repair.run_hook(Hook::ReplaceNode, Step::Pause).map_err(Halt::failed(StateReason::ReplaceFailed))?;
        }
        let allowed_seconds = repair.record.policy.timeouts.replace_seconds;
        let deadline = repair.deadline_from(since, allowed_seconds);
        while repair.host.elapsed() < deadline {
            repair.report_wait(
                Step::HandOver,
                "handed over; waiting for the node to be replaced",
                repair.step_limit() + POLL,
            );
            if let Some(cause) = repair.acknowledgement.stop.take()
                && calls_off(cause.reason, is_standalone)
            {
                return Err(Halt::Withdrawn(cause));
            }
            repair.host.sleep(POLL);
        }
        let why =
            format!("the node was still there {allowed_seconds} s after it was handed over; see what replaces nodes");
        Err(Halt::Failed(StateReason::ReplaceFailed.because(why)))
    }

    fn inspect(_: &Repair<'_, Self>) -> Result<String, VerifyError> {
        Err(VerifyError::Defect("the node was handed over for replacement".into()))
    }
}

/// Whether a reason to stop ends a hand-over. A condition can be taken back, and what a hook has done cannot.
fn calls_off(reason: StateReason, is_standalone: bool) -> bool {
    match reason {
        StateReason::Dismissed => true,
        // These say only that no reset could start now.
        StateReason::DriverRecovering | StateReason::Rechecking | StateReason::JournalUnwritable => false,
        _ => !is_standalone,
    }
}
