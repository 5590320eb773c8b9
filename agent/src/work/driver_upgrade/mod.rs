//! This node's part in a driver upgrade: planning what the upgrade would take down, and proving a node that a good pod
//! has healed after the upgrade failed.

mod modules;
mod scope;
mod task;

use std::{sync::atomic::AtomicBool, time::Duration};

use defib_common::{
    PciAddress,
    resources::{Assignment, Cause, DriverTask, RecoveryEvent, RecoveryType, StateReason, Timeouts},
};
use jiff::Timestamp;

use super::kind::{AttemptPlan, FinishedAttempt, WorkKind};
use crate::{
    attempt::run_hook_until_done,
    detect::FaultDetector,
    events::EventChange,
    hooks::Hook,
    node_state::NodeState,
    pci::Function,
    preflight::{Preflight, Wanted},
    setup::Setup,
    state::{DriverState, DriverWork, Saved, Target, TrackedEvent},
    vendor::VerifyError,
};

pub struct DriverUpgrades;

/// The physical functions whose driver is in one of the upgrades' modules.
pub fn devices(node: &NodeState) -> Vec<PciAddress> {
    let tasks = node.spec.assignments.iter().filter_map(|assignment| assignment.driver.as_ref());
    let affected = tasks.flat_map(|task| scope::affected(&*node.setup.host, &node.devices, task));
    affected.filter(|function| function.physical.is_none()).map(|function| function.address).collect()
}

/// Whether an affected function can show that the new driver works. A VF is checked with its physical function.
fn can_prove_driver(node: &NodeState, function: &Function) -> bool {
    function.physical.is_none() && !has_own_fault(node, function.address)
}

impl WorkKind for DriverUpgrades {
    fn preflights(&self, node: &NodeState, detector: &FaultDetector, wanted: &mut Wanted) {
        for check in node.events.open().filter_map(|tracked| DriverCheck::of(node, detector, tracked)) {
            wanted.add(check);
        }
    }

    fn plan(&self, node: &NodeState, tracked: &TrackedEvent, _: RecoveryType) -> Option<Result<AttemptPlan, Cause>> {
        let assignment = node.spec.assignment_for(&tracked.event)?;
        let task = assignment.driver.as_ref()?;
        let host = &*node.setup.host;
        let functions = scope::affected(host, &node.devices, task);
        let to_prove = functions.iter().copied().filter(|function| can_prove_driver(node, function));
        let current = DriverState::gather(host, node.devices.tree(), task, to_prove);
        let before = match tracked.node_work.as_ref()?.before.clone() {
            Some(before) => before.carried_over(current, task),
            None => current,
        };
        let mut affected: Vec<_> = functions.iter().map(|function| function.address).collect();
        affected.extend(before.devices.iter().map(|(device, _)| device.address()));
        let description = match task.pod.as_ref().filter(|pod| pod.revision != task.revision) {
            Some(pod) => format!("replace pod {}/{}, and prove its driver", task.namespace, pod.name),
            None => "let the driver's pod load, and prove its driver".into(),
        };
        let target = Target::Driver(DriverWork { run: assignment.run.clone(), task: task.clone(), before }.into());
        Some(Ok(AttemptPlan::for_node(assignment, affected, target, description)))
    }

    fn is_due(&self, _: &NodeState, assignment: &Assignment) -> bool {
        assignment.driver.as_ref().is_some_and(DriverTask::is_due)
    }

    /// After a rollback the node may have the right pod already, and still be unproven.
    fn takes_over(&self, assignment: &Assignment) -> bool {
        assignment.driver.is_some()
    }

    fn recovered(&self, node: &NodeState, detector: &FaultDetector, tracked: &TrackedEvent) -> Option<Cause> {
        // Only an attempt runs the plan's tests, so a node that must pass them needs another.
        if node.policy_for(&tracked.event).tests.is_some_and(|tests| !tests.after_update.is_empty()) {
            return None;
        }
        let evidence = node.preflights.output(&DriverCheck::of(node, detector, tracked)?).ok()?;
        Some(StateReason::Recovered.because(format!("a good pod has healed the node: {evidence}")))
    }

    fn finished(&mut self, node: &mut NodeState, finished: &FinishedAttempt<'_>, now: Timestamp) {
        if let Some(Target::Driver(work)) = finished.record.map(|record| &record.target)
            && finished.outcome.touched_hardware
            && let Some(mut state) = node.events.get(finished.event_id).and_then(|tracked| tracked.node_work.clone())
        {
            state.before = Some(work.before.clone());
            state.has_failed_to_resume = finished.outcome.cause.reason == StateReason::ResumeFailed;
            node.events.apply(finished.event_id, EventChange::SetNodeWork(state), now);
        }
    }
}

/// Whether the device has an open or dismissed fault. Such a device cannot show whether a driver works.
fn has_own_fault(node: &NodeState, address: PciAddress) -> bool {
    node.is_faulty(address) || node.devices.get(address).is_some_and(|device| device.dismissed.is_some())
}

/// Proves a node whose upgrade has failed, once the node has a good pod. The check writes nothing to hardware.
struct DriverCheck {
    work: DriverWork,
    saved: Vec<Saved>,
    timeouts: Timeouts,
    event: RecoveryEvent,
}

/// Only the event's id is compared: the event changes as it waits, and that is no reason to begin the check again.
impl PartialEq for DriverCheck {
    fn eq(&self, other: &Self) -> bool {
        self.work == other.work && self.event.id == other.event.id
    }
}

impl DriverCheck {
    /// The check to run, if the node is unproven, has a good pod, and has no device that has a fault of its
    /// own or is being recovered.
    fn of(node: &NodeState, detector: &FaultDetector, tracked: &TrackedEvent) -> Option<Self> {
        let assignment = node.spec.assignment_for(&tracked.event)?;
        let state = tracked.node_work.as_ref()?;
        let before = state.before.clone()?;
        let task = assignment.driver.clone().filter(|task| task.ready_current_pod().is_some())?;
        let is_in_doubt = |address| has_own_fault(node, address) || detector.is_recovering(address);
        let is_quiet = node.repair.is_none() && !before.devices.iter().any(|(device, _)| is_in_doubt(device.address()));
        // The check looks at no service, so it cannot clear an event whose paused services did not start again.
        let is_resumed = !state.has_failed_to_resume
            && tracked.event.final_failure().is_none_or(|failure| failure.reason != Some(StateReason::ResumeFailed));
        if !tracked.event.unproven || !is_resumed || !is_quiet || detector.listener().overruns().is_err() {
            return None;
        }
        // A device that has been repaired since the attempt has no state to compare with, so it needs another attempt.
        let is_unrecorded =
            |function: &Function| can_prove_driver(node, function) && !before.has_device(function.address);
        if scope::affected(&*node.setup.host, &node.devices, &task).into_iter().any(is_unrecorded) {
            return None;
        }
        Some(Self {
            work: DriverWork { run: assignment.run.clone(), task, before },
            saved: tracked.to_restore.clone(),
            timeouts: node.policy_for(&tracked.event).timeouts,
            event: tracked.event.clone(),
        })
    }
}

impl Preflight for DriverCheck {
    /// The evidence that the driver works.
    type Output = String;
    const WAITING_MESSAGE: &str = "looking at the cards";

    fn run(&self, setup: &Setup, _: &dyn Fn(String), _: &AtomicBool) -> Result<String, String> {
        let host = &*setup.host;
        let inspect_driver =
            || self.work.before.inspect(host, &self.work.task, &self.saved).map_err(VerifyError::into_text);
        inspect_driver()?;
        host.sleep(Duration::from_secs(self.timeouts.settle_seconds.into()));
        run_hook_until_done(
            host,
            &setup.hooks,
            Hook::Validate,
            &self.event,
            Duration::from_secs(self.timeouts.reset_seconds.into()),
        )?;
        inspect_driver()
    }
}

#[cfg(test)]
mod tests {
    use defib_common::clock;
    use serde_json::json;

    use super::*;
    use crate::events::Outcome;
    use crate::{
        simulator::{Injection, Platform},
        test_node::{TestNode, grant_for},
    };
    use defib_common::resources::AttemptResult;

    fn upgrade(run: &str) -> serde_json::Value {
        json!({ "assignments": [{
        "id": "driver:xe", "run": run, "retry": 0, "stage": "act", "needsApproval": true, "drain": {},
        "driver": {
            "namespace": "gpu", "revision": "new", "modules": [{ "name": "xe" }], "timeoutSeconds": 60,
            "pod": { "name": "driver", "uid": "1", "revision": "old", "state": "ready" },
        },
    }] })
    }

    #[test]
    fn a_changed_upgrade_gets_a_new_event_that_no_earlier_grant_covers() {
        let mut test = TestNode::new(Platform::Intel);
        test.set_rollouts(upgrade("1"));
        let first = test.only_open_event().event.clone();
        test.set_rollouts(upgrade("2"));
        let second = &test.only_open_event().event.id;
        assert_ne!(*second, first.id);
        assert!(test.kinds.record_for(&test.node, second, &grant_for(&first, RecoveryType::DriverUpgrade)).is_none());
    }

    #[test]
    fn a_failure_that_changed_nothing_is_not_counted_against_the_next_run() {
        let mut test = TestNode::new(Platform::Intel);
        test.set_rollouts(upgrade("1"));
        let event = test.only_open_event().event.clone();
        let failure = Outcome::untouched(AttemptResult::Failed, StateReason::DrainFailed.because("a job holds a card"));
        let work = grant_for(&event, RecoveryType::DriverUpgrade);
        test.node.events.apply(&event.id, EventChange::BeginAttempt(&work), clock::now());
        test.node.events.apply(&event.id, EventChange::EndAttempt(&failure, &Default::default()), clock::now());
        let without_turn = |run| {
            let mut spec = upgrade(run);
            spec["assignments"][0]["stage"] = "report".into();
            spec
        };
        test.set_rollouts(without_turn("1"));
        assert!(test.only_open_event().event.final_failure().is_some());
        test.set_rollouts(without_turn("2"));
        assert_eq!(test.node.events.open().count(), 0);
    }

    #[test]
    fn a_dismissed_upgrade_is_not_raised_again_until_it_changes() {
        let mut test = TestNode::new(Platform::Intel);
        test.set_rollouts(upgrade("1"));
        let (tracked, cause) = (test.only_open_event().clone(), StateReason::Dismissed.because("not here"));
        test.kinds.note_dismissal(&tracked, &cause);
        test.node.events.apply(&tracked.event.id, EventChange::Cancel(cause), clock::now());
        test.review();
        assert_eq!(test.node.events.open().count(), 0);
        assert_eq!(test.status().assignments[0].declined.as_deref(), Some("not here"));
        test.set_rollouts(upgrade("2"));
        assert_eq!(test.node.events.open().count(), 1);
    }

    #[test]
    fn a_card_that_has_lost_its_driver_must_prove_the_new_one_unless_an_override_keeps_it_unbound() {
        let mut test = TestNode::new(Platform::Intel);
        let (unbound, overridden) = (test.gpu(0), test.gpu(1));
        test.host.change(|machine| {
            machine.update(overridden, |gpu| gpu.driver_override = Some("none".into()));
            machine.unbind(overridden);
            machine.unbind(unbound);
        });
        test.set_rollouts(upgrade("1"));
        assert_eq!(test.node.devices.tree().get(unbound).unwrap().driver, None);
        let proving = devices(&test.node);
        assert!(proving.len() == 7 && proving.contains(&unbound) && !proving.contains(&overridden), "{proving:?}");
    }

    #[test]
    fn a_card_that_was_faulty_before_is_not_asked_to_prove_the_new_driver() {
        let mut test = TestNode::new(Platform::Intel);
        let faulty = test.gpu(0);
        test.inject(faulty, Injection::Wedged);
        test.set_rollouts(upgrade("1"));
        let tracked = test.node.events.open_under(&test.node.spec.assignments[0]).unwrap();
        let plan = DriverUpgrades.plan(&test.node, tracked, RecoveryType::DriverUpgrade).unwrap().unwrap();
        let Target::Driver(work) = plan.target else { panic!("it is no driver upgrade") };
        assert!(plan.scope.affected.contains(&faulty));
        assert_eq!(work.before.devices.len(), 7);
    }
}
