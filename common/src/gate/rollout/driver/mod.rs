//! A driver upgrade, as assignments for its nodes and a status that gives out their turns.

use crate::gate::rollout::Overrides;
use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    Member, event_of,
    whole_node::{Candidate, NodeRollout, share_rounded_up},
};
use crate::{
    gate::Node,
    resources::{
        Assignment, AssignmentStage, Drain, DrainScope, DriverPod, DriverPodState, DriverTask, DriverUpgrade, Eviction,
        Labels, NodeStatus, PodDeletion, RolloutKind, RolloutStatus, WaitForCompletion,
    },
    text::fingerprint,
};

/// The most seconds that the schema of a drain allows.
const LONGEST_WAIT: u32 = 2_592_000;

/// A `DriverUpgrade`, with what has been seen of its DaemonSet.
pub struct Upgrade<'a> {
    pub resource: &'a DriverUpgrade,
    /// The hash of the newest template, or why the DaemonSet cannot be upgraded.
    pub revision: Result<String, String>,
}

/// A node that has one of the DaemonSet's pods, or has had one.
pub struct DriverNode<'a> {
    pub member: Member<'a>,
    pub labels: &'a Labels,
    pub pod: Option<DriverPod>,
}

impl Upgrade<'_> {
    pub fn id(&self) -> String {
        RolloutKind::DriverUpgrade.id(&self.resource.name_any())
    }

    /// A fingerprint of what the upgrade rolls out.
    fn run(&self) -> String {
        let content = (self.resource.uid(), self.revision.as_ref().ok(), &self.resource.spec.modules);
        fingerprint(&serde_json::json!(content).to_string(), 6)
    }

    /// The task for a node that has this pod. Absent if the DaemonSet cannot be upgraded.
    fn task(&self, pod: Option<DriverPod>) -> Option<DriverTask> {
        let spec = &self.resource.spec;
        Some(DriverTask {
            namespace: spec.daemon_set.namespace.clone(),
            revision: self.revision.clone().ok()?,
            modules: spec.modules.clone(),
            timeout_seconds: spec.timeout_seconds,
            safe_load_annotation: spec.safe_load_annotation(),
            pod,
        })
    }

    /// Why a node with these labels is left out, if it is.
    fn exclusion(&self, labels: &Labels) -> Option<String> {
        let label = self.resource.spec.skip_label();
        labels.get(&label).filter(|value| *value == "true").map(|_| format!("it has the label {label}"))
    }

    /// The node's assignment. A node that is up to date has none, so that an idle upgrade is in no node's spec.
    pub fn assignment(&self, node: &Node, status: Option<&NodeStatus>, pod: Option<DriverPod>) -> Option<Assignment> {
        let spec = &self.resource.spec;
        let id = self.id();
        let task = self.task(pod).filter(|task| task.is_due() || event_of(status, &id).is_some())?;
        let has_turn = self
            .resource
            .status
            .as_ref()
            .is_some_and(|status| status.gives_turn(&node.name, &self.run(), &spec.safeguards));
        let stage = if spec.suspend || self.exclusion(&node.labels).is_some() {
            AssignmentStage::Report
        } else if has_turn {
            AssignmentStage::Act
        } else if spec.auto_upgrade {
            AssignmentStage::Report
        } else {
            AssignmentStage::Ask
        };
        let evictions = self.evictions();
        Some(Assignment {
            needs_approval: !spec.auto_upgrade,
            drain: self.drain(&evictions),
            evictions,
            driver: Some(task),
            ..Assignment::new(id, self.run(), spec.retry, stage)
        })
    }

    /// The stages of a node's drain: `podDeletion` for the pods that use devices, and then `drain` for the whole node.
    fn evictions(&self) -> Vec<Eviction> {
        let spec = &self.resource.spec;
        let eviction = |scope, pod_selector, limits: &PodDeletion| Eviction {
            scope,
            pod_selector,
            sparing_label: Some(format!("{}-drain.skip", spec.key_prefix)),
            limits: limits.clone(),
        };
        let mut evictions = Vec::new();
        if let Some(limits) = &spec.pod_deletion {
            evictions.push(eviction(DrainScope::Accelerators, None, limits));
        }
        if spec.drain.enable {
            evictions.push(eviction(DrainScope::Node, spec.drain.pod_selector.clone(), &spec.drain.limits));
        }
        evictions
    }

    /// The settings of a drain that has time for each of `evictions` in turn.
    fn drain(&self, evictions: &[Eviction]) -> Drain {
        let spec = &self.resource.spec;
        let total_seconds = evictions.iter().map(|stage| stage.limits.timeout_seconds).reduce(u32::saturating_add);
        Drain {
            enable: !evictions.is_empty(),
            timeout_seconds: total_seconds.unwrap_or(spec.drain.limits.timeout_seconds).min(LONGEST_WAIT),
            // With no timeout NVIDIA's operator waits for ever, and `LONGEST_WAIT` is the nearest to that.
            wait_for_completion: spec
                .wait_for_completion
                .clone()
                .map(|wait| WaitForCompletion { timeout_seconds: wait.timeout_seconds.or(Some(LONGEST_WAIT)), ..wait }),
            ..Drain::default()
        }
    }

    /// The upgrade's next status.
    pub fn advance(&self, nodes: &[DriverNode<'_>], now: Timestamp) -> RolloutStatus {
        let spec = &self.resource.spec;
        let earlier = self.resource.status.clone().unwrap_or_default();
        let candidates = nodes.iter().map(|DriverNode { member, labels, pod }| Candidate {
            member,
            is_due: self.task(pod.clone()).map(|task| task.is_due()),
            exclusion: self.exclusion(labels),
            weight: 1,
            malfunction: pod
                .as_ref()
                .filter(|pod| pod.state != DriverPodState::Ready)
                .map(|pod| format!("its driver's pod {} is not ready", pod.name)),
            // A pod of the newest revision is due only for a safe load, and its node has no driver until it gets one.
            skips_canary: pod.as_ref().is_some_and(|pod| self.revision.as_ref() == Ok(&pod.revision)),
            is_unavailable: member.is_cordoned
                || member.is_fenced
                || (member.absence.is_some() && member.status.is_some()),
        });
        let rollout = NodeRollout {
            id: self.id(),
            name: self.resource.name_any(),
            run: self.run(),
            retry: spec.retry,
            suspend: spec.suspend,
            safeguards: &spec.safeguards,
            problem: self.revision.clone().err(),
            max_parallel: if spec.max_parallel_upgrades == 0 {
                usize::MAX
            } else {
                spec.max_parallel_upgrades as usize
            },
            max_unavailable: share_rounded_up(&spec.max_unavailable, nodes.len()),
            asks_first: !spec.auto_upgrade,
            earlier: &earlier,
            generation: self.resource.metadata.generation,
            overrides: Overrides::of(&self.resource.metadata),
            now,
        };
        rollout.advance(&candidates.collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests;
