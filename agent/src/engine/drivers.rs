//! The engine's side of a driver upgrade: what it would take down, and healing a node on which it has failed.

use defib_common::{PciAddress, resources::*};

use super::{Engine, preflights::Preflight};
use crate::{
    attempt::{DriverCheck, DriverState, DriverWork, Target},
    events::TrackedEvent,
};

impl Engine {
    fn is_faulty(&self, address: PciAddress) -> bool {
        self.state.open_event(address).is_some_and(|tracked| tracked.remedy.is_some() || tracked.event.unproven)
            || self.state.devices.get(&address).is_some_and(|device| device.dismissed.is_some())
    }

    pub(super) fn driver_work(
        &self,
        tracked: &TrackedEvent,
        assignment: &Assignment,
        task: &DriverTask,
    ) -> (Vec<PciAddress>, Target) {
        let (host, earlier) =
            (&*self.setup.host, tracked.node_work.as_ref().and_then(|node_work| node_work.before.clone()));
        let before = earlier
            .map(|before| before.carried_over(host, task))
            .unwrap_or_else(|| DriverState::gather(host, &self.tree, task, |address| self.is_faulty(address)));
        let mut affected = DriverState::affected(host, &self.tree, task);
        affected.extend(before.devices.iter().map(|(device, _)| device.address()));
        (affected, Target::Driver(DriverWork { run: assignment.run.clone(), task: task.clone(), before }.into()))
    }

    /// Present once a node that is not proven has a good pod, and none of its devices a fault of its own.
    fn check_of(&self, tracked: &TrackedEvent) -> Option<Preflight> {
        let (assignment, before) = (self.assignment_for(&tracked.event)?, tracked.node_work.as_ref()?.before.clone()?);
        let task = assignment.driver.clone().filter(|task| task.good_pod().is_some())?;
        let is_quiet =
            self.state.repair.is_none() && !before.devices.iter().any(|(device, _)| self.is_faulty(device.address()));
        // A check looks at no service, so it cannot make up for one that did not start again.
        let is_resumed = !tracked.node_work.as_ref()?.has_failed_to_resume
            && tracked.event.final_failure().is_none_or(|failure| failure.reason != Some(StateReason::ResumeFailed));
        (tracked.is_open() && tracked.event.unproven && is_resumed && is_quiet && self.listener.overruns().is_ok())
            .then(|| {
                let (work, timeouts) = (
                    DriverWork { run: assignment.run.clone(), task, before },
                    self.policy_for(&tracked.event).timeouts,
                );
                Preflight::CheckDriver(
                    DriverCheck { work, saved: tracked.to_restore.clone(), timeouts, event: tracked.event.clone() }
                        .into(),
                )
            })
    }

    pub(super) fn preflights_of_drivers(&self) -> impl Iterator<Item = Preflight> {
        self.state.events.iter().filter_map(|tracked| self.check_of(tracked))
    }

    pub(super) fn healing(&self, tracked: &TrackedEvent) -> Option<Cause> {
        let evidence = &self.preflight_output(&self.check_of(tracked)?).ok()?.evidence;
        Some(StateReason::Recovered.because(format!("a good pod has healed the node: {evidence}")))
    }
}
