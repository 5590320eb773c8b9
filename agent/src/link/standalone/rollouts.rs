//! Rollouts on a host that stands alone: each has one node, and its status is kept in the ledger.

use std::path::Path;

use defib_common::{
    document::Problem,
    gate::rollout::{self, Controls, Member, Steering, summary::Rollout},
    resources::{
        FROZEN_ADVICE, FROZEN_FIELDS, GPUFirmwareUpdate, NodeStatus, RolloutKind, UpdateOrder, UpdateSpec, UpdateStatus,
    },
    socket::{Receipt, Refusal},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::LocalGate;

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

fn name_of(update: &GPUFirmwareUpdate) -> String {
    update.metadata.name.clone().unwrap_or_default()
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
    pub(super) fn adopt_updates(&mut self, updates: &[GPUFirmwareUpdate], folder: &Path) -> Result<(), Vec<Problem>> {
        let breaks_freeze = |update: &&GPUFirmwareUpdate| {
            let status = self.ledger.updates.get(&name_of(update)).and_then(|kept| kept.status.as_ref());
            status.is_some_and(|status| status.is_running() && status.revision != update.spec.revision())
        };
        let error = |update| format!("update {}: {} {FROZEN_ADVICE}", name_of(update), FROZEN_FIELDS.join(", "));
        let problems: Vec<_> =
            updates.iter().filter(breaks_freeze).map(|update| Problem::with_file(folder, error(update))).collect();
        if !problems.is_empty() {
            return Err(problems);
        }
        self.ledger.updates.retain(|name, _| updates.iter().any(|update| name_of(update) == *name));
        for update in updates {
            self.ledger
                .updates
                .entry(name_of(update))
                .or_default()
                .rewrite(Controls::of(&update.spec), update.spec.revision());
        }
        Ok(())
    }

    /// As an API server would have them.
    pub(super) fn updates(&self) -> Vec<GPUFirmwareUpdate> {
        let complete = |written: &GPUFirmwareUpdate| {
            let (kept, mut update) = (self.ledger.updates.get(&name_of(written))?, written.clone());
            let Controls { suspend, hold_after_canary, retry } = kept.steered;
            update.spec = UpdateSpec { suspend, hold_after_canary, retry, ..update.spec };
            (update.metadata.uid, update.status) = (Some(kept.uid.clone()), kept.status.clone());
            Some(update)
        };
        self.config.documents.updates.iter().filter_map(complete).collect()
    }

    pub(super) fn is_rolling(&self) -> bool {
        self.ledger.updates.values().any(|kept| kept.status.as_ref().is_some_and(UpdateStatus::is_running))
            || self
                .ledger
                .dpu_sets
                .values()
                .any(|kept| kept.status.as_ref().is_some_and(|status| !status.rollout.turns.is_empty()))
    }

    pub(super) fn member<'a>(&self, status: &'a NodeStatus) -> Member<'a> {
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

    pub(super) fn advance_updates(&mut self, status: &NodeStatus, now: Timestamp) -> Vec<UpdateOrder> {
        let mut orders = Vec::new();
        for mut update in self.updates() {
            let member = self.node.has_labels(&update.spec.node_selector).then(|| self.member(status));
            update.status = Some(rollout::firmware::advance(&update, member.as_slice(), now));
            self.ledger.updates.entry(name_of(&update)).and_modify(|kept| kept.status = update.status.clone());
            orders.extend(rollout::firmware::order(&update, &self.node));
        }
        orders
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
            RolloutKind::DPUSet => self.ledger.dpu_sets.get_mut(name).map(|kept| &mut kept.steered),
            _ => self.ledger.updates.get_mut(name).map(|kept| &mut kept.steered),
        };
        let (rollout, controls) = rollout.zip(controls).ok_or_else(|| Refusal::no_such_rollout(name))?;
        let message = steering.apply(&rollout, controls)?;
        tracing::info!("by {caller}: {message}");
        self.save_restriction(message)
    }
}
