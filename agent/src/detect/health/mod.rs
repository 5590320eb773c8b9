//! Turns the samples of the health sources into findings, and findings into events.
//!
//! `sampling` runs the sources in the background, and `monitor` judges their samples. `events` raises and closes events
//! as the plan's `health.actions` say, and `proof` shows whether a repair has cured a finding.

mod events;
mod monitor;
mod proof;
mod sampling;
#[cfg(test)]
mod tests;

use defib_common::{
    PciAddress,
    resources::{HealthAction, NamedPolicy},
};
use defib_signatures::health::{CardHealth, FindingKey, Part};

pub use self::{
    monitor::HealthMonitor,
    proof::{confirm_cured, read_names},
    sampling::Samplers,
};
use super::{FaultDetector, Phase, Role, Signal, sources::SourceId};
use crate::{node_state::NodeState, pci::Function};

/// The plan that the host's own parts come under: the first that covers one of its accelerators, or else the first.
pub fn host_plan<'a, 'b>(
    policies: &'a [NamedPolicy],
    functions: impl Iterator<Item = &'b Function>,
) -> Option<&'a NamedPolicy> {
    let accelerators: Vec<_> = functions.filter(|function| function.is_accelerator()).collect();
    let covers_one = |named: &&NamedPolicy| accelerators.iter().any(|function| function.is_covered_by(&named.policy));
    policies.iter().find(covers_one).or(policies.first())
}

/// The plan that the part comes under.
pub fn plan_of<'a>(node: &'a NodeState, part: &Part) -> Option<&'a NamedPolicy> {
    match part {
        Part::Card(address) => node.policy_of(*address),
        Part::Host(_) => host_plan(&node.spec.policies, node.devices.iter().map(|device| &device.info.function)),
    }
}

/// What the part's plan does about the finding.
pub fn action_for(node: &NodeState, key: &FindingKey) -> HealthAction {
    plan_of(node, &key.part).map_or(key.cause.default_action(), |named| named.policy.health.action_for(key.cause))
}

impl FaultDetector {
    /// Applies a kernel message that gives the device a finding or clears one. Returns whether a finding has changed.
    pub(super) fn apply_to_health(&mut self, node: &NodeState, address: PciAddress, signal: &Signal) -> bool {
        let clock = node.clock();
        // A message from before the agent started may be of any age, and a repair causes errors of its own.
        let is_fresh = !self.is_catching_up && !node.is_taken_down(address);
        let starts_broken = self.monitor(address).starts_broken;
        let card = self.health.card(address);
        match (signal.flags.role, signal.phase) {
            (Some(Role::HostFailure(problem)), _) => card.note_host_failure(problem, signal.phase, clock),
            (Some(Role::UnrecoveredNonFatalPciError), _) if is_fresh => card.note_non_fatal_error(clock),
            (_, Some(Phase::DriverStarted)) if !starts_broken => card.note_driver_start(),
            _ => return false,
        }
        let verdicts = card.judge_messages(address, &node.policy_or_default(address).health, clock);
        self.health.add_verdicts(verdicts, clock)
    }

    /// Forgets the findings of a card that has been reset or proven again, and samples it anew.
    pub fn forget_findings(&mut self, address: PciAddress) {
        self.health.forget_findings_of(address);
        self.samplers.restart(SourceId::Card(address));
        self.samplers.restart(SourceId::NvidiaSmi);
    }

    /// Forgets the findings and the counters at an address where one card has taken another's place.
    pub fn forget_card(&mut self, address: PciAddress) {
        *self.health.card(address) = CardHealth::default();
        self.health.findings.forget(|key| key.part == Part::Card(address));
        self.forget_findings(address);
    }

    /// Every card's counters and sensors, if a sample has come since the last call.
    pub fn take_card_readings(&mut self) -> Option<Vec<(PciAddress, CardHealth)>> {
        std::mem::take(&mut self.has_new_readings).then(|| self.health.cards())
    }
}
