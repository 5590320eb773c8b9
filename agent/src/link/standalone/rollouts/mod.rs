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
pub struct KeptRollouts {
    /// By the update's name.
    #[serde(default)]
    updates: BTreeMap<String, Kept<UpdateStatus>>,
    #[serde(default)]
    dpu_sets: BTreeMap<String, Kept<DpuSetStatus>>,
    /// By `KIND/NAME`, a fingerprint of each resource that cannot change.
    #[serde(default)]
    immutables: BTreeMap<String, String>,
    /// By the BFB's name, what its URL first gave.
    #[serde(default)]
    bfb_checksums: BTreeMap<String, defib_common::Sha256Digest>,
    /// A second record of what each BlueField has, so that a lost journal erases none.
    #[serde(default)]
    dpus: BTreeMap<defib_common::PciAddress, DpuRecord>,
}

/// What an API server would keep of a rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kept<S> {
    pub uid: String,
    pub status: Option<S>,
    /// The file is never written to, so what `defib rollout` says stands until that field is changed in it.
    written: Controls,
    pub steered: Controls,
    /// Of what the file rolls out.
    #[serde(default)]
    content: String,
}

impl<S> Default for Kept<S> {
    fn default() -> Self {
        let (written, steered, content) = Default::default();
        Self { uid: format!("{:016x}", fastrand::u64(..)), status: None, written, steered, content }
    }
}

impl<S> Kept<S> {
    pub fn rewrite(&mut self, new: Controls, content: String) {
        let old = std::mem::replace(&mut self.written, new);
        // A `resume` of one content is no consent to another.
        let is_another = std::mem::replace(&mut self.content, content) != self.content;
        let pick = |was: bool, is: bool, steered: bool| if is_another || was != is { is } else { steered };
        self.steered = Controls {
            suspend: pick(old.suspend, new.suspend, self.steered.suspend),
            hold_after_canary: pick(old.hold_after_canary, new.hold_after_canary, self.steered.hold_after_canary),
            retry: self.steered.retry + new.retry.abs_diff(old.retry),
        };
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

    pub(super) fn is_rolling(&self) -> bool {
        self.ledger.rollouts.updates.values().any(|kept| kept.status.as_ref().is_some_and(UpdateStatus::is_running))
            || self
                .ledger
                .rollouts
                .dpu_sets
                .values()
                .any(|kept| kept.status.as_ref().is_some_and(|status| status.rollout.is_under_way()))
    }

    fn member<'a>(&self, status: &'a NodeStatus) -> Member<'a> {
        Member {
            name: self.node.name.clone(),
            status: Some(status),
            absence: self.dry_run.then(|| "its agent runs with --dry-run".into()),
            is_fenced: self.config.hooks.has(crate::hooks::Hook::Release) && !self.ledger.marks.is_empty(),
            is_cordoned: false,
        }
    }

    pub(super) fn rollouts(&self, status: &NodeStatus) -> Vec<Rollout> {
        self.updates().iter().map(Rollout::of_update).chain(self.set_rollouts(status)).collect()
    }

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
            .find(|rollout| (rollout.kind, &*rollout.name) == (kind, name));
        let controls = match kind {
            RolloutKind::DPUSet => self.ledger.rollouts.dpu_sets.get_mut(name).map(|kept| &mut kept.steered),
            _ => self.ledger.rollouts.updates.get_mut(name).map(|kept| &mut kept.steered),
        };
        let (rollout, controls) = rollout.zip(controls).ok_or_else(|| Refusal::no_such_rollout(name))?;
        let message = steering.apply(&rollout, controls)?;
        tracing::info!("by {caller}: {message}");
        self.save_restriction(message)
    }
}
