//! The engine's side of a driver upgrade: what it would take down, and healing a node on which it has failed.

use defib_common::{PciAddress, resources::*};

use super::{Engine, errands::Errand};
use crate::{
    events::Case,
    repair::{DriverCheck, DriverState, DriverWork, Target},
};

impl Engine {
    fn is_faulty(&self, address: PciAddress) -> bool {
        self.state.open_case(address).is_some_and(|case| case.need.is_some() || case.event.unproven)
            || self.state.devices.get(&address).is_some_and(|tracked| tracked.dismissed.is_some())
    }

    pub(super) fn driver_work(
        &self,
        case: &Case,
        assignment: &Assignment,
        task: &DriverTask,
    ) -> (Vec<PciAddress>, Target) {
        let (host, earlier) = (&*self.setup.host, case.mandate.as_ref().and_then(|mandate| mandate.before.clone()));
        let before = earlier
            .map(|before| before.carried_over(host, task))
            .unwrap_or_else(|| DriverState::gather(host, &self.tree, task, |address| self.is_faulty(address)));
        let mut affected = DriverState::affected(host, &self.tree, task);
        affected.extend(before.devices.iter().map(|(device, _)| device.address()));
        (affected, Target::Driver(DriverWork { run: assignment.run.clone(), task: task.clone(), before }.into()))
    }

    /// Present once a node that is not proven has a good pod, and none of its devices a fault of its own.
    fn check_of(&self, case: &Case) -> Option<Errand> {
        let (assignment, before) = (self.assignment_for(&case.event)?, case.mandate.as_ref()?.before.clone()?);
        let task = assignment.driver.clone().filter(|task| task.good_pod().is_some())?;
        let is_quiet =
            self.state.repair.is_none() && !before.devices.iter().any(|(device, _)| self.is_faulty(device.address()));
        // A check looks at no service, so it cannot make up for one that did not start again.
        let is_resumed = !case.mandate.as_ref()?.has_failed_to_resume
            && case.event.final_failure().is_none_or(|failure| failure.reason != Some(StateReason::ResumeFailed));
        (case.is_open() && case.event.unproven && is_resumed && is_quiet && self.listener.hearing().is_ok()).then(
            || {
                let (work, timeouts) =
                    (DriverWork { run: assignment.run.clone(), task, before }, self.policy_for(&case.event).timeouts);
                Errand::CheckDriver(
                    DriverCheck { work, saved: case.owed.clone(), timeouts, event: case.event.clone() }.into(),
                )
            },
        )
    }

    pub(super) fn errands_of_drivers(&self) -> impl Iterator<Item = Errand> {
        self.state.cases.iter().filter_map(|case| self.check_of(case))
    }

    pub(super) fn healing(&self, case: &Case) -> Option<Cause> {
        let evidence = &self.stock(&self.check_of(case)?).ok()?.evidence;
        Some(StateReason::Recovered.because(format!("a good pod has healed the node: {evidence}")))
    }
}
