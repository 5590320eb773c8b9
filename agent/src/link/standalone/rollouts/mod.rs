//! Rollouts on a host that stands alone: each has one node, and its status is kept in the ledger.

mod dpu;
mod firmware;

use std::{collections::BTreeMap, path::Path};

use defib_common::{
    document::{Documents, Problem},
    gate::rollout::{Controls, Member, Steering, summary::Rollout},
    resources::{Assignment, DpuRecord, DpuSetStatus, NodeStatus, RolloutKind, UpdateOrder, UpdateStatus},
    socket::{Receipt, Refusal},
};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::LocalGate;

/// The ledger's part for rollouts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredRollouts {
    /// The firmware updates, by name.
    #[serde(default)]
    updates: BTreeMap<String, StoredRollout<UpdateStatus>>,
    /// The DPU sets, by name.
    #[serde(default)]
    dpu_sets: BTreeMap<String, StoredRollout<DpuSetStatus>>,
    /// By `KIND/NAME`, a fingerprint of each resource that cannot change.
    #[serde(default)]
    immutables: BTreeMap<String, String>,
    /// By the BFB's name, the checksum of what its URL first gave.
    #[serde(default)]
    bfb_checksums: BTreeMap<String, defib_common::Sha256Digest>,
    /// A second record of what each BlueField has installed, so that a lost journal causes no card to be erased.
    #[serde(default)]
    dpus: BTreeMap<defib_common::PciAddress, DpuRecord>,
}

/// What an API server would keep of a rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredRollout<S> {
    pub uid: String,
    pub status: Option<S>,
    /// The controls as the rollout's file last had them.
    #[serde(rename = "written")]
    in_file: Controls,
    /// The controls that apply. defib never writes to the file, so `defib rollout` overrides a field of the file until
    /// someone edits that field or the content.
    #[serde(rename = "steered")]
    pub effective: Controls,
    /// Identifies what the file rolls out: an update's revision, or the names of a set's BFB and flavor.
    #[serde(default)]
    content: String,
}

impl<S> Default for StoredRollout<S> {
    fn default() -> Self {
        Self {
            uid: format!("{:016x}", fastrand::u64(..)),
            status: None,
            in_file: Controls::default(),
            effective: Controls::default(),
            content: String::new(),
        }
    }
}

impl<S> StoredRollout<S> {
    /// Takes in the controls and the content that the rollout's file has now.
    pub fn adopt_file(&mut self, new: Controls, content: String) {
        let old = std::mem::replace(&mut self.in_file, new);
        // A `defib rollout resume` of one content is no consent to another.
        let has_new_content = content != self.content;
        self.content = content;
        if has_new_content || new.suspend != old.suspend {
            self.effective.suspend = new.suspend;
        }
        if has_new_content || new.hold_after_canary != old.hold_after_canary {
            self.effective.hold_after_canary = new.hold_after_canary;
        }
        self.effective.retry += new.retry.abs_diff(old.retry);
    }
}

impl LocalGate {
    /// Takes in the config folder's rollouts. If one has changed in a way that a cluster would refuse, nothing changes.
    pub(super) fn adopt_rollouts(&mut self, documents: &Documents, folder: &Path) -> Result<(), Vec<Problem>> {
        self.check_immutables(documents)?;
        self.adopt_updates(&documents.updates, folder)?;
        self.adopt_sets(documents);
        Ok(())
    }

    /// Brings every rollout's status up to date, and returns what they ask of the agent.
    pub(super) fn advance_rollouts(
        &mut self,
        status: &NodeStatus,
        now: Timestamp,
    ) -> (Vec<UpdateOrder>, Vec<Assignment>) {
        (self.advance_updates(status, now), self.advance_sets(status, now))
    }

    /// Says which of the config folder's rollouts have no effect on this host.
    pub(super) fn notes_on_rollouts(&self) -> impl Iterator<Item = String> {
        let upgrades = self.config.documents.upgrades.iter();
        let upgrades =
            upgrades.map(|upgrade| format!("DriverUpgrade {} has no effect without a cluster", upgrade.name_any()));
        self.notes_on_sets().chain(upgrades)
    }

    /// Whether a rollout's status can change with time alone, so that the gate must wake every second.
    pub(super) fn has_rollout_to_poll(&self) -> bool {
        let rollouts = &self.ledger.rollouts;
        let mut updates = rollouts.updates.values().filter_map(|stored| stored.status.as_ref());
        let mut sets = rollouts.dpu_sets.values().filter_map(|stored| stored.status.as_ref());
        updates.any(UpdateStatus::is_running) || sets.any(|status| status.rollout.is_under_way())
    }

    /// This host as the one member of a rollout.
    fn member<'a>(&self, status: &'a NodeStatus) -> Member<'a> {
        Member {
            name: self.node.name.clone(),
            status: Some(status),
            absence: self.dry_run.then(|| "its agent runs with --dry-run".into()),
            // The fence lasts until the release hook has run. With no such hook, there is nothing to wait for.
            is_fenced: self.config.hooks.has(crate::hooks::Hook::Release) && !self.ledger.marks.is_empty(),
            is_cordoned: false,
        }
    }

    pub(super) fn rollouts(&self, status: &NodeStatus) -> Vec<Rollout> {
        self.updates().iter().map(Rollout::of_update).chain(self.dpu_set_summaries(status)).collect()
    }

    /// Carries out `defib rollout pause`, `resume`, `promote` or `retry`.
    pub(super) fn steer(
        &mut self,
        kind: RolloutKind,
        name: &str,
        steering: Steering,
        caller: &str,
    ) -> Result<Receipt, Refusal> {
        let rollout = self
            .rollouts(&NodeStatus::default())
            .into_iter()
            .find(|rollout| rollout.kind == kind && rollout.name == name);
        let controls = match kind {
            RolloutKind::DPUSet => self.ledger.rollouts.dpu_sets.get_mut(name).map(|stored| &mut stored.effective),
            _ => self.ledger.rollouts.updates.get_mut(name).map(|stored| &mut stored.effective),
        };
        let (rollout, controls) = rollout.zip(controls).ok_or_else(|| Refusal::no_such_rollout(name))?;
        let message = steering.apply(&rollout, controls)?;
        tracing::info!("by {caller}: {message}");
        self.save_restriction(message)
    }
}
